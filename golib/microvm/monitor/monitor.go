// Package monitor runs one Firecracker, and serves its memory. The machine cannot outlive it.
package monitor

import (
	"context"
	"errors"
	"fmt"
	"net"
	"os"
	"sync"
	"time"

	"github.com/firecracker-microvm/firecracker-go-sdk/vsock"
	"golang.org/x/sys/unix"

	"deltabox/golib/microvm/control"
	"deltabox/golib/microvm/protocol"
	"deltabox/golib/sys/child"
	"deltabox/golib/wire"
)

type monitor struct {
	// life ends when the machine stops, and its cause says why.
	life context.Context
	stop context.CancelCauseFunc

	mu sync.Mutex // held while the machine starts or is saved; guards the rest
	control.Machine
	jail   *jail
	api    *api
	disk   *os.File
	exited chan struct{} // nil until Firecracker runs
}

// Main answers the engine until that ends.
func Main() error {
	unix.CloseOnExec(child.SocketFD)
	unix.CloseOnExec(child.HostFD)
	server, err := wire.NewServer(os.NewFile(child.SocketFD, "engine"))
	if err != nil {
		return err
	}
	m := &monitor{}
	m.life, m.stop = context.WithCancelCause(context.Background())
	control.Start.Handle(server, wire.NoReply(func(machine control.Machine) error {
		m.mu.Lock()
		defer m.mu.Unlock()
		m.Machine = machine
		return m.explain(m.start())
	}))
	control.Save.Handle(server, wire.NoReply(func(request control.SaveRequest) error {
		m.mu.Lock()
		defer m.mu.Unlock()
		return m.explain(m.save(request))
	}))
	control.Dial.HandleWithFiles(server, func(context.Context, wire.None) (wire.None, []int, error) {
		fds, err := m.dial()
		return false, fds, m.explain(err)
	})
	control.Await.Handle(server, func(wire.None) (string, error) {
		<-m.life.Done()
		return context.Cause(m.life).Error(), nil
	})
	server.ForwardLog("monitor")
	ended := make(chan error, 2)
	go func() { ended <- server.Serve() }()
	go func() { ended <- child.AwaitHost() }()
	<-ended
	return m.close()
}

func (m *monitor) close() error {
	m.stop(errors.New("it was closed"))
	m.mu.Lock() // and for good
	if m.exited != nil {
		<-m.exited
	}
	if m.jail != nil {
		m.jail.unmount()
	}
	return os.RemoveAll(m.Dir)
}

// explain prefers the reason why the machine has stopped to a failure that follows from it.
func (m *monitor) explain(err error) error {
	if cause := context.Cause(m.life); err != nil && cause != nil {
		return cause
	}
	return err
}

func (m *monitor) dial() ([]int, error) {
	ctx, cancel := context.WithTimeout(m.life, m.Patience)
	defer cancel()
	conn, err := vsock.DialContext(ctx, vsockName, protocol.Port, vsock.WithRetryInterval(time.Millisecond),
		vsock.WithDialTimeout(m.Patience), vsock.WithConnectionMsgTimeout(m.Patience), vsock.WithAckMsgTimeout(m.Patience))
	if err != nil {
		return nil, fmt.Errorf("its agent did not answer in %v (%w)%s", m.Patience, err, m.jail.console.quote())
	}
	defer conn.Close()
	socket, _ := conn.(*net.UnixConn)
	file, err := socket.File()
	if err != nil {
		return nil, err
	}
	defer file.Close()
	fd, err := unix.FcntlInt(file.Fd(), unix.F_DUPFD_CLOEXEC, 0)
	if err != nil {
		return nil, err
	}
	return []int{fd}, nil
}
