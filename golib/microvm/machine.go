package microvm

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"net"
	"os"
	"sync"
	"syscall"
	"time"

	"deltabox/golib/engine/backend"
	"deltabox/golib/fault"
	"deltabox/golib/log"
	"deltabox/golib/microvm/control"
	"deltabox/golib/microvm/link"
	"deltabox/golib/microvm/protocol"
	"deltabox/golib/proxy"
	"deltabox/golib/sys/child"
	"deltabox/golib/sys/hostenv"
	"deltabox/golib/wire"
)

// machine is one microVM. It lasts while it has users: sandboxes, the checkpoints that they took, and calls.
type machine struct {
	backend *Backend
	spec    control.Machine
	// network has the rules of all its sandboxes, since a guest could pass one of them off as another.
	network *proxy.Proxy
	monitor *child.Child
	link    *link.Link
	// life ends with the machine; its cause is what calls then fail with. gone is closed once nothing is left.
	life context.Context
	end  context.CancelCauseFunc
	gone chan struct{}

	users int // the backend's lock guards it

	saving         sync.Mutex // guards the rest
	origin, latest *snapshot  // what its memory is served from, and what its next diff lies on
}

// origin is what a machine is restored from, and the checkpoints in it that the machine is to keep.
type origin struct {
	snapshot    *snapshot
	checkpoints []string
}

// start gives a machine that has one user. With no snapshot, it boots.
func (v *Backend) start(ctx context.Context, spec control.Machine, network *proxy.Proxy, from origin) (_ *machine, err error) {
	defer log.Step(ctx, "start a microVM")(&err)
	m, err := v.launch(spec, network, from.snapshot)
	if err != nil {
		return nil, err
	}
	stop := context.AfterFunc(ctx, func() { m.end(ctx.Err()) })
	if _, err = control.Start.Call(m.monitor.Client, m.spec); err == nil {
		err = m.connect(protocol.Hello{Keep: from.checkpoints, Budget: m.budget()})
	}
	if err == nil {
		fault.Go(m.serveProxy, m.end)
		fault.Go(func() { m.stopped(m.whyStopped()) }, m.end)
		err = m.setClock()
	}
	if !stop() {
		err = ctx.Err()
	}
	if err != nil {
		m.end(err)
		<-m.gone
		return nil, cannotStart(m.spec, err)
	}
	return m, nil
}

func (v *Backend) launch(spec control.Machine, network *proxy.Proxy, from *snapshot) (m *machine, err error) {
	if spec.Dir, err = v.makeDir("vm-"); err != nil {
		return nil, err
	}
	var attributes syscall.SysProcAttr
	if spec.Jailer != "" {
		attributes = syscall.SysProcAttr{Cloneflags: syscall.CLONE_NEWPID, Unshareflags: syscall.CLONE_NEWNS}
	}
	monitor, err := child.Start(v.program, []string{"deltabox-vm", "monitor"}, []string{"PATH=" + hostenv.Get("PATH")}, attributes)
	if err != nil {
		_ = os.Remove(spec.Dir)
		return nil, fault.New(fault.HostUnsupported, "start a microVM's monitor: %w", err)
	}
	if spec.From = (control.Snapshot{}); from != nil {
		spec.From = from.Snapshot
	}
	m = &machine{
		backend: v, spec: spec, network: network, monitor: monitor, link: link.New(link.Host, 2*proxy.MaxRelayed),
		gone: make(chan struct{}), users: 1, origin: from.share(), latest: from.share(),
	}
	m.life, m.end = context.WithCancelCause(context.Background())
	v.mu.Lock()
	defer v.mu.Unlock()
	v.machines[m] = struct{}{}
	if fault.Go(m.clearAway, nil); v.closed {
		m.end(backend.ErrStoreClosed)
	}
	return m, nil
}

func (m *machine) clearAway() {
	defer close(m.gone)
	<-m.life.Done()
	m.link.Fail(context.Cause(m.life))
	m.monitor.Stop()
	_ = os.RemoveAll(m.spec.Dir) // if the monitor was killed
	m.saving.Lock()
	m.origin.drop()
	m.latest.drop()
	m.origin, m.latest = nil, nil
	m.saving.Unlock()
	m.backend.mu.Lock()
	defer m.backend.mu.Unlock()
	delete(m.backend.machines, m)
}

// connect greets the agent, and gives the link a new connection.
func (m *machine) connect(hello protocol.Hello) error {
	_, files, err := control.Dial.CallForFiles(m.monitor.Client, false)
	if err != nil {
		return err
	}
	defer wire.CloseFiles(files)
	conn, err := net.FileConn(files[0])
	if err != nil {
		return err
	}
	hello.Entropy = make([]byte, 64)
	_, _ = rand.Read(hello.Entropy) // it never fails
	var reply protocol.Reply
	if err = errors.Join(conn.SetDeadline(time.Now().Add(m.spec.Patience)), protocol.Write(conn, hello)); err == nil {
		err = protocol.Read(conn, protocol.Small, &reply)
	}
	if err == nil && reply.Error != nil {
		err = believed(reply.Error)
	}
	if err = errors.Join(err, conn.SetDeadline(time.Time{})); err != nil {
		conn.Close()
		return fmt.Errorf("greet its agent: %w", err)
	}
	return m.link.Attach(conn)
}

// setClock does so twice. A clock is as late as its message, and a restored machine's first waits for its pages.
func (m *machine) setClock() (err error) {
	for round := 0; round < 2 && err == nil; round++ {
		_, err = begin(m, protocol.SetClock, "", time.Now().UnixNano()).within(m.spec.Patience)
	}
	return err
}

func (m *machine) whyStopped() string {
	reason, err := control.Await.Call(m.monitor.Client, false)
	if err != nil {
		return "its monitor, which is also its page server, has died"
	}
	return reason
}

func (m *machine) stopped(reason string) {
	err := fault.New(fault.SandboxClosed, "the microVM has stopped, and its sandboxes with it: %s", reason)
	if m.life.Err() == nil {
		log.Failure(context.Background(), "a microVM", err)
	}
	m.end(err)
}

// serveProxy answers the streams that the guest opens, until the link fails.
func (m *machine) serveProxy() {
	var gate proxy.Gate
	for {
		stream, err := m.link.Accept()
		if err == nil {
			gate.Admit(m.life, m.network, stream)
			continue
		}
		select { // the monitor may be about to give a better reason
		case <-m.life.Done():
		case <-time.After(time.Second):
			m.stopped("its agent has broken off: " + err.Error())
		}
		return
	}
}

// leave takes a user away.
func (m *machine) leave() {
	m.backend.mu.Lock()
	defer m.backend.mu.Unlock()
	if m.users--; m.users == 0 {
		m.end(backend.ErrClosed)
	}
}

// budget is the store's, unless that is beyond what the guest could ever meet.
func (m *machine) budget() protocol.Budget {
	m.backend.mu.Lock()
	defer m.backend.mu.Unlock()
	return protocol.Budget{Memory: min(m.backend.budget.Memory, m.spec.MemoryMiB<<20/4), NoSpares: m.backend.budget.NoSpares}
}

// capacity is the most that a guest can have to send.
func (m *machine) capacity() int64 { return control.DiskBytes + m.spec.MemoryMiB<<20 }
