package object

import (
	"slices"
	"unsafe"

	"golang.org/x/sys/unix"
)

var messageClass = ipcClass{name: "message queue", prefix: "msg", get: unix.SYS_MSGGET, ctl: unix.SYS_MSGCTL, statusByIndex: 11}

const messageTypeSize = 8

// messageQueueStatus is struct msqid64_ds.
type messageQueueStatus struct {
	perm  unix.SysvIpcPerm `stored:"perm"`
	_     [3]int64         `stored:"1"`
	bytes uint64           `stored:"bytes"`
	count uint64           `stored:"count"`
	_     [4]uint64        `stored:"4"` // with the capacity, which IPC_SET reads
}

// messageQueue is a System V message queue.
type messageQueue struct {
	id       int                `stored:"id"`
	status   messageQueueStatus `stored:"status"`
	messages [][]byte           `stored:"messages"` // each a struct msgbuf
}

func captureMessageQueues(*capturer) (ipcObjects, error) {
	return listIPC(messageClass, func(id int, status messageQueueStatus) (ipcObject, error) {
		const peek = 0o40000 // MSG_COPY
		q := &messageQueue{id: id, status: status}
		buffer := make([]byte, messageTypeSize+status.bytes)
		for index := range uintptr(status.count) {
			size, _, errno := unix.Syscall6(unix.SYS_MSGRCV, uintptr(id), uintptr(unsafe.Pointer(&buffer[0])),
				uintptr(status.bytes), index, peek|unix.IPC_NOWAIT, 0)
			if errno != 0 {
				return nil, errno
			}
			q.messages = append(q.messages, slices.Clone(buffer[:messageTypeSize+size]))
		}
		return q, nil
	})
}

func (q *messageQueue) create(*rebuilder) error {
	return messageClass.make(q.id, unsafe.Pointer(&q.status), 0, func() error {
		for _, message := range q.messages {
			_, _, errno := unix.Syscall6(unix.SYS_MSGSND, uintptr(q.id), uintptr(unsafe.Pointer(&message[0])),
				uintptr(len(message)-messageTypeSize), unix.IPC_NOWAIT, 0, 0)
			if errno != 0 {
				return errno
			}
		}
		return nil
	})
}
