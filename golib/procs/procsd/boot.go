package procsd

import (
	"context"
	"errors"
	"fmt"

	"golang.org/x/sys/unix"

	"deltabox/golib/driver"
	"deltabox/golib/fault/failpoint"
	"deltabox/golib/procs/clock"
	"deltabox/golib/procs/memory"
	"deltabox/golib/procs/netns"
	"deltabox/golib/procs/object"
	"deltabox/golib/procs/procsrpc"
	"deltabox/golib/procs/task"
	"deltabox/golib/procs/tree"
	"deltabox/golib/sys/procfs"
	"deltabox/golib/sys/ptrace"
)

func (s *Service) boot(ctx context.Context, request procsrpc.BootRequest) (procsrpc.Channels, []int, error) {
	defer s.pool.busy()()
	g, err := s.takeEmpty()
	if err != nil {
		return procsrpc.Channels{}, nil, err
	}
	g.logAs(ctx)
	box := &sandbox{limits: request.Limits}
	if err = g.enter(request.View); err == nil {
		err = ptrace.With(func(tracer *ptrace.Tracer) error {
			init, err := g.init.Grab(tracer)
			if err != nil {
				return err
			}
			err = g.startClocks(init, clock.Offsets{})
			if g.releaseInit(init); err != nil {
				return err
			}
			return box.confine(tracer, g)
		})
	}
	if err != nil {
		g.end()
		return procsrpc.Channels{}, nil, err
	}
	g.workingSets, g.ran = &memory.WorkingSets{}, true
	ends := g.takeOwnEnds()
	box.adopt(g)
	s.sandboxes.put(request.Generation, box)
	return ends.Channels, ends.fds, nil
}

// newEmpty makes a generation that has its namespaces and its init, and no view.
func (s *Service) newEmpty() (*generation, error) {
	g := &generation{service: s, channels: map[uint64]object.Channel{}, waits: task.Waits{}}
	err := ptrace.With(func(tracer *ptrace.Tracer) (err error) {
		var init *ptrace.Task
		if g.init, init, err = s.zygote.Fork(tracer, unix.CLONE_NEWPID); err != nil {
			return err
		}
		g.network = netns.New(init.ID)
		defer g.releaseInit(init)
		return errors.Join(g.prepareInit(init), failpoint.Check("generation-namespaces"))
	})
	if err != nil {
		if g.init != nil {
			g.end()
		}
		return nil, fmt.Errorf("make a sandbox's namespaces: %w", err)
	}
	return g, nil
}

func (g *generation) prepareInit(init *ptrace.Task) error {
	// Init starts with no descriptor below parked.LastPIDFD, so these get the lowest numbers in turn.
	const proc, socket, reports = 0, 1, 2
	var b ptrace.Batch
	b.Call("make namespaces", unix.SYS_UNSHARE, unix.CLONE_NEWNS|unix.CLONE_NEWNET|unix.CLONE_NEWIPC|unix.CLONE_NEWUTS)
	b.Call("start a session", unix.SYS_SETSID)
	// A /proc shows the PID namespace of whoever opened its context.
	b.Call("open a /proc", unix.SYS_FSOPEN, b.String("proc"), 0)
	b.Call("make a socket", unix.SYS_SOCKET, unix.AF_INET, unix.SOCK_STREAM|unix.SOCK_NONBLOCK, 0)
	loopback := struct {
		name  [unix.IFNAMSIZ]byte
		flags [12]uint16
	}{[unix.IFNAMSIZ]byte{'l', 'o'}, [12]uint16{unix.IFF_UP}}
	b.Call("bring loopback up", unix.SYS_IOCTL, socket, unix.SIOCSIFFLAGS, ptrace.Put(&b, &loopback))
	b.Call("make a pipe", unix.SYS_PIPE2, b.Reserve(8), 0) // its other end is ptrace.ReportFD
	b.Call("make a pipe", unix.SYS_FCNTL, reports, unix.F_SETFL, unix.O_NONBLOCK)
	if err := init.Run(&b); err != nil {
		return err
	}
	var borrowed []int
	defer func() { closeAll(borrowed) }()
	var failure error
	borrow := func(fd int, err error) int {
		if failure = errors.Join(failure, err); err == nil {
			borrowed = append(borrowed, fd)
		}
		return fd
	}
	open := func(name string) int { return borrow(procfs.Open(init.ID, "ns/"+name, unix.O_RDONLY)) }
	namespaces := Namespaces{Mount: open("mnt"), Net: open("net"), IPC: open("ipc"), ProcContext: borrow(init.Take(proc))}
	for id, fd := range [...]int{driver.Exits: reports, driver.Proxy: socket} {
		taken, err := init.Take(fd)
		if err != nil {
			return err
		}
		g.unsent.add(driver.ChannelID(id), taken)
	}
	proxy := g.unsent.fds[driver.Proxy]
	address := &unix.SockaddrInet4{Addr: driver.ProxyAddress.Addr().As4(), Port: int(driver.ProxyAddress.Port())}
	err := errors.Join(failure, unix.Bind(proxy, address), unix.Listen(proxy, unix.SOMAXCONN))
	if err != nil {
		return err
	}
	if g.namespace, err = pidNamespaceOf(init.ID); err != nil {
		return err
	}
	if g.mounts, err = g.service.files.NewMounts(namespaces); err != nil {
		return err
	}
	// That has stacked a new root on the old. Entering the namespace again lands on the top one.
	b = ptrace.Batch{}
	b.Call("close descriptors", unix.SYS_CLOSE_RANGE, proc, reports)
	b.Call("open itself", unix.SYS_PIDFD_OPEN, tree.InitPID)
	b.Call("enter the new root", unix.SYS_SETNS, 0, unix.CLONE_NEWNS)
	b.Call("close a descriptor", unix.SYS_CLOSE, 0)
	return init.Run(&b)
}

func pidNamespaceOf(pid int) (uint64, error) {
	var stat unix.Stat_t
	if err := unix.Stat(procfs.Path(pid, "ns/pid"), &stat); err != nil {
		return 0, fmt.Errorf("find the PID namespace of process %d: %w", pid, err)
	}
	return stat.Ino, nil
}
