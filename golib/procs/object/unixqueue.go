package object

import (
	"fmt"
	"slices"

	"golang.org/x/sys/unix"

	"deltabox/golib/procs/object/sock"
	"deltabox/golib/sys/ptrace"
)

// unixMessage is an unread datagram, or a stretch of a stream.
type unixMessage struct {
	data   []byte         `stored:"data"`
	from   sock.Address   `stored:"from"`
	rights []*description `stored:"rights"`
	// sender is set if the kernel noted one, for SO_PASSCRED.
	sender *socketCaller `stored:"sender"`
}

func (v *socketSurvey) recordQueue(s *liveSocket) (queue []unixMessage, err error) {
	var messages []sock.Message
	if s.saved.Kind == unix.SOCK_STREAM {
		messages, err = s.handle().PeekStream(s.saved.Type)
		err = s.explain(err)
	} else {
		messages, err = v.datagrams(s)
	}
	for _, m := range messages {
		message := unixMessage{data: m.Data, from: m.From}
		if m.Sender != nil {
			message.sender = v.caller(m.Sender)
		}
		for _, fd := range m.Rights {
			if err != nil {
				v.own(fd)
				continue
			}
			var record *description
			record, err = v.unheld(s.owner, "a descriptor in flight to "+s.role+",", fd)
			message.rights = append(message.rights, record)
		}
		queue = append(queue, message)
	}
	return queue, err
}

func (b *unixBuilder) refill(u *unixSocket) error {
	if b.hungUp[u] {
		return nil
	}
	for _, message := range u.queue {
		from, to, err := b.route(u, message.from)
		if err == nil {
			err = from.Enlarge(unix.SO_SNDBUF)
		}
		if err == nil {
			err = b.send(from, to, message, u.Kind == unix.SOCK_STREAM)
		}
		if err != nil {
			return err
		}
	}
	if u.reset {
		_, err := b.of(u.socket).Send("", []byte{0}, nil)
		return err
	}
	return nil
}

// route gives a socket that has the sender's name, and where it must send unless it is connected.
func (b *unixBuilder) route(receiver *unixSocket, name sock.Address) (from sock.Socket, to unixTarget, err error) {
	if receiver.peer != nil && receiver.peer.peer == receiver && (receiver.Kind != unix.SOCK_DGRAM || receiver.name == "") {
		return b.of(receiver.peer.socket), unixTarget{}, nil
	}
	sender := receiver.peer
	if sender == nil && name.IsAbstract() {
		sender = b.named[unixName{receiver.Kind, name}]
	}
	if sender == nil {
		sender = &unixSocket{socket: &socket{Type: receiver.Type, gone: true}, name: name}
		b.standIns = append(b.standIns, sender)
		err = b.buildNamed(sender)
	}
	from, to = b.of(sender.socket), b.doors[receiver]
	if err == nil && sender.gone && sender == receiver.peer { // only its peer may overfill a queue
		err = from.Connect(to.address(to.file))
	}
	return from, to, err
}

func (b *unixBuilder) send(from sock.Socket, to unixTarget, message unixMessage, stream bool) error {
	var rights []int
	for _, record := range message.rights {
		fd, err := b.local(record)
		if err != nil {
			return err
		}
		rights = append(rights, fd)
	}
	for rest := message.data; ; rights = nil {
		part := rest
		if stream {
			part = rest[:min(len(rest), 256<<10)] // what a batch can carry with ease
		}
		var n int
		var err error
		if message.sender == nil {
			n, err = from.Send(to.address(to.file), part, rightsControl(rights))
		} else {
			n, err = b.sendAs(message.sender, from, to, part, rights)
		}
		if rest = rest[n:]; err != nil || len(rest) == 0 {
			return err
		}
	}
}

func rightsControl(fds []int) []byte {
	if len(fds) == 0 {
		return nil
	}
	return unix.UnixRights(fds...)
}

// sendAs has init send: SCM_CREDENTIALS may name another process only of a PID namespace that the caller rules.
func (b *unixBuilder) sendAs(sender *socketCaller, from sock.Socket, to unixTarget, data []byte, rights []int) (int, error) {
	var call ptrace.Call
	var asInit *socketCaller
	batch, err := asInit.run(b.scope, slices.Concat(rights, to.descriptors(from)), func(batch *ptrace.Batch, fds []int) {
		creds := &unix.Ucred{Pid: int32(sender.pid(b.scope)), Uid: uint32(sender.uid), Gid: uint32(sender.gid)}
		control := append(unix.UnixCredentials(creds), rightsControl(fds[:len(rights)])...)
		vector := [2]int{batch.Data(data), len(data)}
		header := struct{ name, nameSize, vectors, vectorCount, control, controlSize, flags int }{
			vectors: ptrace.Put(batch, &vector), vectorCount: 1, control: batch.Data(control), controlSize: len(control),
		}
		if address := to.address(fds[len(fds)-1]); address != "" {
			header.name, header.nameSize = batch.Data([]byte(address)), len(address)
		}
		call = batch.Call("send", unix.SYS_SENDMSG, fds[len(rights)], ptrace.Put(batch, &header), unix.MSG_DONTWAIT|unix.MSG_NOSIGNAL)
	})
	if err != nil {
		return 0, fmt.Errorf("refill a Unix socket: %w", err)
	}
	return batch.Result(call), nil
}
