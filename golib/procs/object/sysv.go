package object

import (
	"errors"
	"fmt"
	"os"
	"runtime"
	"strconv"
	"sync"
	"unsafe"

	"golang.org/x/sys/unix"

	"deltabox/golib/fault"
	"deltabox/golib/sys/procfs"
	"deltabox/golib/sys/threads"
)

func init() { scopeKinds = append(scopeKinds, captureSystemV) }

// ipcObject is a System V object. It belongs to the IPC namespace, whether or not any process uses it.
type ipcObject interface {
	// create runs in the new namespace.
	create(r *rebuilder) error
}

type ipcObjects []ipcObject

func captureSystemV(c *capturer) error {
	var all ipcObjects
	err := inIPCNamespace(c.scope.Init.ID, func() error {
		for _, capture := range [...]func(*capturer) (ipcObjects, error){captureSegments, captureSemaphores, captureMessageQueues} {
			found, err := capture(c)
			if err != nil {
				return err
			}
			all = append(all, found...)
		}
		if len(all) == 0 {
			return nil
		}
		if err := unix.Access(segmentClass.nextID(), unix.W_OK); err != nil {
			return fault.New(fault.UnsupportedState, "cannot checkpoint: the sandbox has System V IPC objects, and this host cannot restore their ids: %s: %w",
				segmentClass.nextID(), err)
		}
		return nil
	})
	if len(all) > 0 {
		c.keep(all)
	}
	return err
}

func (all ipcObjects) restore(r *rebuilder) error {
	return inIPCNamespace(r.scope.Init.ID, func() error {
		for _, one := range all {
			if err := one.create(r); err != nil {
				return err
			}
		}
		return nil
	})
}

// restingNamespace is where a thread goes afterwards. Without root it may not go back to the host's.
var restingNamespace = sync.OnceValues(func() (fd int, err error) {
	err = threads.Once(func() (err error) {
		if err = unix.Unshare(unix.CLONE_NEWIPC); err == nil {
			fd, err = unix.Open("/proc/thread-self/ns/ipc", unix.O_RDONLY|unix.O_CLOEXEC, 0)
		}
		return err
	})
	return fd, err
})

// inIPCNamespace runs work on this thread, which costs far less than a batch in init.
func inIPCNamespace(init int, work func() error) error {
	rest, err := restingNamespace()
	if err != nil {
		return fmt.Errorf("make an IPC namespace: %w", err)
	}
	namespace, err := procfs.Open(init, "ns/ipc", unix.O_RDONLY)
	if err != nil {
		return err
	}
	defer unix.Close(namespace)
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	if err := unix.Setns(namespace, unix.CLONE_NEWIPC); err != nil {
		return fmt.Errorf("enter the sandbox's IPC namespace: %w", err)
	}
	err = work()
	if leaving := unix.Setns(rest, unix.CLONE_NEWIPC); err == nil && leaving != nil {
		return fmt.Errorf("leave the sandbox's IPC namespace: %w", leaving)
	}
	return err
}

// ipcClass is shared memory, semaphores or message queues.
type ipcClass struct {
	name, prefix  string
	get, ctl      uintptr // system calls
	statusByIndex int     // a command of ctl
}

// control makes a call of the shmctl family.
func (k ipcClass) control(id, command int, buffer unsafe.Pointer) (int, error) {
	var result uintptr
	var errno unix.Errno
	if k.ctl == unix.SYS_SEMCTL {
		result, _, errno = unix.Syscall6(k.ctl, uintptr(id), 0, uintptr(command), uintptr(buffer), 0, 0)
	} else {
		result, _, errno = unix.Syscall(k.ctl, uintptr(id), uintptr(command), uintptr(buffer))
	}
	if errno != 0 {
		return 0, errno
	}
	return int(result), nil
}

// listIPC records each object of a class, given its id and its status structure.
func listIPC[Status any](k ipcClass, record func(id int, status Status) (ipcObject, error)) (all ipcObjects, err error) {
	const limitsAndLastIndex = 3 // IPC_INFO
	var limits [16]uint64
	last, err := k.control(0, limitsAndLastIndex, unsafe.Pointer(&limits))
	if errors.Is(err, unix.ENOSYS) {
		return nil, nil
	}
	for index := 0; index <= last && err == nil; index++ {
		var status Status
		id, failure := k.control(index, k.statusByIndex, unsafe.Pointer(&status))
		if errors.Is(failure, unix.EINVAL) { // an empty slot
			continue
		}
		if err = failure; err == nil {
			var one ipcObject
			one, err = record(id, status)
			all = append(all, one)
		}
	}
	if err != nil {
		return nil, fmt.Errorf("read System V %s: %w", k.name, err)
	}
	return all, nil
}

// nextID is the file that sets the id of the next object in this thread's namespace.
func (k ipcClass) nextID() string { return "/proc/sys/kernel/" + k.prefix + "_next_id" }

// make makes an object with an id, fills it, and gives it the owner and the mode in its status structure.
func (k ipcClass) make(id int, status unsafe.Pointer, size int, fill func() error) error {
	const flags = unix.IPC_CREAT | unix.IPC_EXCL | 0o600
	key, second, third := (*unix.SysvIpcPerm)(status).Key, size, flags
	if k.get == unix.SYS_MSGGET {
		second = flags
	}
	err := os.WriteFile(k.nextID(), []byte(strconv.Itoa(id)), 0)
	if err == nil {
		if made, _, errno := unix.Syscall(k.get, uintptr(key), uintptr(second), uintptr(third)); errno != 0 {
			err = errno
		} else if int(made) != id {
			err = fmt.Errorf("it got the id %d", made)
		}
	}
	if err == nil {
		err = fill()
	}
	if err == nil {
		_, err = k.control(id, unix.IPC_SET, status)
	}
	if err != nil {
		return fmt.Errorf("make System V %s %d again: %w", k.name, id, err)
	}
	return nil
}
