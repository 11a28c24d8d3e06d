// Package procsd is the helper's side of the process driver. It starts generations, pauses them to save their
// processes, and restores saved processes as new generations.
package procsd

import (
	"sync"

	"deltabox/golib/driver"
	"deltabox/golib/fault"
	"deltabox/golib/procs/cgroup"
	"deltabox/golib/procs/criu"
	"deltabox/golib/procs/parked"
	"deltabox/golib/procs/procsrpc"
	"deltabox/golib/procs/seccomp"
	"deltabox/golib/procs/task"
	"deltabox/golib/sys/procfs"
	"deltabox/golib/sys/quota"
	"deltabox/golib/vault/blocks"
	"deltabox/golib/wire"
)

// Service serves every sandbox of one store.
type Service struct {
	zygote   *parked.Zygote
	defaults *task.Defaults
	files    Files
	vault    *blocks.Vault
	listener seccomp.Listener
	// oomAdjustment is the host program's, which inits and templates keep.
	oomAdjustment string

	sandboxes registry[procsrpc.ID, *sandbox]
	saved     registry[procsrpc.ID, *savedProcesses]
	stored    registry[procsrpc.ID, *storedProcesses]
	// byNamespace finds, by the inode of its PID namespace, the generation that a seccomp request came from.
	byNamespace registry[uint64, *generation]

	// restoring has the PID namespaces in which CRIU's own code runs.
	restoring registry[uint64, bool]
	// tracking has the stopped tasks in which the helper itself is calling userfaultfd.
	tracking registry[int, bool]

	criu                  *criu.Tool
	criuWorks, pagerWorks func() error

	cgroupHome func() (*cgroup.Home, error)

	pool       pool
	background workGroup
	lazy       lazyRestores
}

// NewService takes over the process that parked.StartZygote started.
func NewService(zygotePID int, shares quota.Shares, files Files, vault *blocks.Vault, launcher *wire.Client) (*Service, error) {
	zygote, err := parked.NewZygote(zygotePID, files.EmptyNamespace())
	if err != nil {
		return nil, err
	}
	s := &Service{zygote: zygote, files: files, vault: vault, listener: seccomp.Listener(zygote.Listener)}
	if s.defaults, err = task.DefaultsOf(zygotePID, shares); err != nil {
		return nil, err
	}
	if _, err := quota.LowerTasks(zygotePID, shares.Tasks.Restores); err != nil {
		return nil, err
	}
	if s.oomAdjustment, err = procfs.Read(zygotePID, "oom_score_adj"); err != nil {
		return nil, err
	}
	s.lazy.launcher, s.criu = launcher, criu.New(launcher, zygote)
	s.cgroupHome = sync.OnceValues(func() (*cgroup.Home, error) { return cgroup.Claim(launcher) })
	s.criuWorks = sync.OnceValue(func() error { return s.tryCRIU(false) })
	s.pagerWorks = sync.OnceValue(func() error { return s.tryCRIU(true) })
	s.background.changed.L, s.lazy.filling.changed.L = &s.background.mu, &s.lazy.filling.mu
	s.listener.Serve(s.answer)
	return s, nil
}

// Register adds the process driver's calls to a server.
func (s *Service) Register(server *wire.Server) {
	procsrpc.Probe.Handle(server, s.probe)
	procsrpc.Boot.HandleWithFiles(server, s.boot)
	procsrpc.Spawn.HandleWithFiles(server, s.spawn)
	procsrpc.Rebuild.Handle(server, s.rebuildForHost)
	procsrpc.Signal.Handle(server, s.signal)
	procsrpc.Dial.HandleWithFiles(server, s.dial)
	procsrpc.OpenNetwork.HandleWithFiles(server, s.openNetwork)
	procsrpc.CloseNetwork.Handle(server, s.closeNetwork)
	procsrpc.Served.Handle(server, s.served)
	procsrpc.Accept.HandleWithFiles(server, s.accept)
	procsrpc.List.Handle(server, s.list)
	procsrpc.Exceeded.Handle(server, s.exceeded)
	procsrpc.Holding.Handle(server, s.holding)
	procsrpc.Footprint.Handle(server, s.footprint)
	procsrpc.RunDir.Handle(server, func(wire.None) (string, error) { return s.files.RunDir(), nil })
	procsrpc.Pause.HandleWithContext(server, s.pause)
	procsrpc.Commit.HandleWithContext(server, s.commit)
	procsrpc.Abort.Handle(server, s.abort)
	procsrpc.Restore.HandleWithFiles(server, s.restore)
	procsrpc.Free.Handle(server, func(id procsrpc.ID) (wire.None, error) {
		if saved, known := s.saved.take(id); known {
			saved.release()
		}
		return true, nil
	})
	procsrpc.Measure.Handle(server, s.measure)
	procsrpc.Write.HandleWithContext(server, s.write)
	procsrpc.Read.HandleWithContext(server, s.read)
	procsrpc.Retire.Handle(server, s.retire)
	procsrpc.Close.HandleInOrder(server, func(id procsrpc.ID) {
		if box, known := s.sandboxes.take(id); known {
			s.background.start(box.close)
			s.noteClosed()
		}
	})
	procsrpc.Release.HandleInOrder(server, func(id procsrpc.ID) {
		if saved, known := s.saved.take(id); known {
			s.background.start(saved.release)
		} else if stored, known := s.stored.take(id); known {
			stored.release() // before any later GC
		}
	})
	procsrpc.Settle.Handle(server, func(wire.None) (wire.None, error) {
		s.background.wait()
		return true, nil
	})
}

var errClosed = fault.New(fault.SandboxClosed, "the sandbox's processes have ended")

// registry is a map for many goroutines.
type registry[K comparable, V any] struct{ entries sync.Map }

func (r *registry[K, V]) put(key K, value V) { r.entries.Store(key, value) }

func (r *registry[K, V]) get(key K) (V, bool) {
	entry, _ := r.entries.Load(key)
	value, known := entry.(V)
	return value, known
}

func (r *registry[K, V]) take(key K) (V, bool) {
	entry, _ := r.entries.LoadAndDelete(key)
	value, known := entry.(V)
	return value, known
}

func (r *registry[K, V]) all(yield func(K, V) bool) {
	r.entries.Range(func(key, value any) bool {
		k, _ := key.(K)
		v, _ := value.(V)
		return yield(k, v)
	})
}

// workGroup is background work that Settle waits for.
type workGroup struct {
	mu      sync.Mutex
	changed sync.Cond
	running int
}

func (c *workGroup) start(work func()) {
	c.add(1)
	fault.Go(func() {
		defer c.add(-1)
		work()
	}, nil)
}

func (c *workGroup) add(count int) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.running += count
	c.changed.Broadcast()
}

func (c *workGroup) wait() {
	c.mu.Lock()
	defer c.mu.Unlock()
	for c.running > 0 {
		c.changed.Wait()
	}
}

// hostEnds is channel ends on their way to the engine.
type hostEnds struct {
	procsrpc.Channels
	fds []int
}

func (h *hostEnds) add(id driver.ChannelID, fd int) {
	h.IDs, h.fds = append(h.IDs, id), append(h.fds, fd)
}

func (h *hostEnds) close() {
	closeAll(h.fds)
	*h = hostEnds{}
}
