package procsd

import (
	"context"
	"errors"
	"fmt"
	"os"
	"sync"
	"sync/atomic"

	"golang.org/x/sys/unix"

	"deltabox/golib/driver"
	"deltabox/golib/fault"
	"deltabox/golib/files/identity"
	"deltabox/golib/procs/clock"
	"deltabox/golib/procs/limits"
	"deltabox/golib/procs/memory"
	"deltabox/golib/procs/netns"
	"deltabox/golib/procs/object"
	"deltabox/golib/procs/parked"
	"deltabox/golib/procs/procsrpc"
	"deltabox/golib/procs/task"
	"deltabox/golib/sys/cpus"
	"deltabox/golib/sys/procfs"
	"deltabox/golib/sys/ptrace"
)

// generation is one set of namespaces, and what the helper remembers of the processes in it.
type generation struct {
	// unmoved are outdated files that a debugged process held at the last pause.
	unmoved []identity.Outdated
	pauses  int // so far

	service   *Service
	box       *sandbox // once it has been adopted
	init      *parked.Process
	mounts    Mounts
	network   *netns.Namespace
	namespace uint64 // the inode of its PID namespace
	limits    *limits.Enforcer
	unsent    hostEnds // init's reports and the proxy, until the engine has them
	// processors is empty unless it is held to some. It is set before any process runs.
	processors cpus.Set

	// serving is read-locked by work for a seccomp request, which needs no tracer and so does not wait for one.
	serving sync.RWMutex

	channels map[uint64]object.Channel // by inode
	anchors  registry[int, *anchor]    // by the host PID of the process
	waits    task.Waits
	seen     object.SeenQueues
	objects  *object.Tracker
	// terminals are the channels that are no pipes.
	terminals object.HostTerminals
	// ipcOwners are emulated, like ids.
	ipcOwners ipcOwners
	// files and earlier are from the last checkpoint that the processes went through. earlier is by PID.
	files   *memory.Files
	earlier map[int]*process
	tracked map[int]*tracked // by host PID
	advice  advice
	// filling is the memory that is still arriving. It is nil unless the generation was restored.
	filling *filling
	inherited
	clocks clock.Offsets
	// times is from the checkpoint that it was restored from, or nil. builtBy is the tick by which its tasks had been rebuilt.
	times   *times
	builtBy int
	// setBack passes from that checkpoint to its own, whose restores are likely to be as slow.
	setBack int64
	// ran says that it has been let go at all.
	ran bool
	// ended says that it is being killed on purpose, so that whatever fails in it from now on is no news.
	ended      atomic.Bool
	logContext atomic.Pointer[context.Context]
	warned     sync.Map // has each work that has been warned of
}

// inherited passes from a generation to its checkpoints, and from a checkpoint to its restores.
type inherited struct {
	workingSets *memory.WorkingSets
	depth       int // how many templates its memory descends from
}

// sandbox is what the engine calls a generation.
type sandbox struct {
	// mu is held by whoever traces the generation, and guards it.
	mu      sync.Mutex
	current *generation // nil once closed
	limits  driver.Limits
	refusal error // why a spare could not be held to them

	network  *netns.Namespace // the generation's
	exceeded limits.Exceeded
	paused   atomic.Pointer[pause]
	// forkAdvice says that some process may have used MADV_DONTFORK or MADV_WIPEONFORK.
	forkAdvice atomic.Bool
}

// adopt makes a generation the sandbox's. The caller holds mu, or is alone with the sandbox.
func (box *sandbox) adopt(g *generation) {
	box.current, box.network, g.box = g, g.network, box
	g.mounts.SetUsers(g)
	g.service.byNamespace.put(g.namespace, g)
}

func (box *sandbox) close() {
	box.mu.Lock()
	g := box.current
	box.current = nil
	box.mu.Unlock()
	if g != nil {
		g.end()
	}
}

// end kills the generation and frees it. No tracer may hold any of its tasks.
func (g *generation) end() {
	g.ended.Store(true)
	g.service.byNamespace.take(g.namespace)
	if g.ran {
		g.learnWorkingSets()
	}
	g.limits.Stop()
	g.network.Release()
	g.init.Kill()
	g.terminals.Close()
	g.objects.Close(g.ran)
	for host := range g.anchors.all {
		g.dropAnchor(host)
	}
	if g.mounts != nil {
		g.mounts.Close()
	}
	g.unsent.close()
	g.forgetTracked(nil)
	g.files.Release()
}

func (g *generation) learnWorkingSets() {
	for _, a := range g.anchors.all {
		g.workingSets.Learn(a.pid, a.PID)
	}
}

// takeOwnEnds hands over the channels that every generation has.
func (g *generation) takeOwnEnds() (ends hostEnds) {
	ends, g.unsent = g.unsent, ends
	return ends
}

// with runs work with the sandbox's init stopped, and lets everything go afterwards.
func (box *sandbox) with(work func(*ptrace.Tracer, *generation, *ptrace.Task) error) error {
	box.mu.Lock()
	defer box.mu.Unlock()
	return ptrace.With(func(tracer *ptrace.Tracer) error {
		g := box.current
		if g == nil {
			return errClosed
		}
		init, err := g.init.Grab(tracer)
		if errors.Is(err, ptrace.ErrGone) {
			return errClosed
		} else if err != nil {
			return err
		}
		defer g.releaseInit(init)
		return work(tracer, g, init)
	})
}

func (g *generation) releaseInit(init *ptrace.Task) {
	_ = init.BecomeInit() // it fails only if init has been killed
	g.init.Unlock()
}

func (s *Service) with(id procsrpc.ID, work func(*ptrace.Tracer, *generation, *ptrace.Task) error) error {
	box, known := s.sandboxes.get(id)
	if !known {
		return errClosed
	}
	defer s.pool.busy()()
	return box.with(work)
}

// enter puts a generation that has no view yet on one.
func (g *generation) enter(id driver.ViewID) error {
	entered, err := g.mounts.Enter(id)
	if err != nil {
		return err
	}
	return entered.Commit()
}

// anchor is a parked process that shares the memory of one process.
type anchor struct {
	*parked.Process
	pid     int      // the process's, inside
	process *os.File // a pidfd
}

// addAnchor takes over a parked process. It is freed when the process ends, or at the first checkpoint after an exec.
func (g *generation) addAnchor(host, pid int, held *parked.Process) error {
	pidfd, err := unix.PidfdOpen(host, unix.PIDFD_NONBLOCK)
	if err != nil {
		held.Kill()
		return fmt.Errorf("watch a process: %w", err)
	}
	a := &anchor{held, pid, os.NewFile(uintptr(pidfd), "process")}
	g.anchors.put(host, a)
	raw, err := a.process.SyscallConn()
	if err = errors.Join(err, g.limits.Add(host, held.PID), g.admitToProcessors(host)); err != nil {
		return err
	}
	fault.Go(func() {
		ended := func(fd uintptr) bool {
			ready, _ := unix.Poll([]unix.PollFd{{Fd: int32(fd), Events: unix.POLLIN}}, 0)
			return ready > 0
		}
		if raw.Read(ended) == nil && g.anchors.entries.CompareAndDelete(host, a) {
			g.service.background.start(a.free)
		}
	}, nil)
	return nil
}

func (a *anchor) free() {
	a.process.Close()
	a.Kill()
}

func (g *generation) dropAnchor(pid int) {
	if a, known := g.anchors.take(pid); known {
		g.service.background.start(a.free)
	}
}

// anchorOf gives the anchor of a stopped process, if it has one that still shares its memory.
func (g *generation) anchorOf(pid int) *anchor {
	a, known := g.anchors.get(pid)
	if !known {
		return nil
	}
	if shared, _ := procfs.Memory.Shared(pid, a.PID); !shared {
		g.dropAnchor(pid)
		return nil
	}
	return a
}

func closeAll(fds []int) {
	for _, fd := range fds {
		unix.Close(fd)
	}
}
