package procsd

import (
	"context"
	"errors"
	"runtime"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sync/errgroup"
	"golang.org/x/sys/unix"

	"deltabox/golib/fault"
	"deltabox/golib/fault/failpoint"
	"deltabox/golib/files/shim"
	"deltabox/golib/log"
	"deltabox/golib/procs/memory"
	"deltabox/golib/procs/task"
	"deltabox/golib/sys/ptrace"
	"deltabox/golib/sys/threads"
)

const (
	fillingMemory = "filling their memory"
	mostCopiers   = 8
)

// filling is the memory that a generation runs without. The zero value has none.
type filling struct {
	pending sync.WaitGroup
	// These are set by the restore, before anybody can wait.
	service *Service
	taken   []*loan
	urgent  context.Context // it ends once something waits
	hurry   context.CancelFunc

	running atomic.Bool
}

// Wait returns once every page has arrived, or never will. It accepts nil.
func (f *filling) Wait() {
	if f == nil {
		return
	}
	if f.hurry != nil {
		f.hurry()
	}
	f.pending.Wait()
}

// prepare must come before anybody else can see it.
func (f *filling) prepare(s *Service) {
	if f.service == nil {
		f.service = s
		f.urgent, f.hurry = context.WithCancel(context.Background())
	}
}

func (f *filling) take(m *loan) {
	if f.taken == nil {
		f.pending.Add(1)
		f.service.background.add(1)
	}
	f.taken = append(f.taken, m)
}

// end gives back what was taken, however the restore has gone. It may be repeated.
func (f *filling) end(ctx context.Context) {
	if f.taken == nil {
		return
	}
	for _, m := range f.taken {
		close(m.ended)
		f.service.background.start(func() {
			defer m.template.release()
			m.discard()
			if m.loan.Store(nil); m.seed.Load() != nil {
				_ = m.template.prepare(ctx) // its next user will try again, and get the error
			}
			if unused := m.seed.Swap(nil); unused != nil {
				unused.Kill()
			}
		})
	}
	f.taken = nil
	f.pending.Done()
	f.service.background.add(-1)
}

// runWhileFilling runs a started restore that has lazy memory, and lets it go once that has become ordinary memory.
// The caller must not hold the sandbox: closing that is what cancels this.
func (r *restore) runWhileFilling() {
	if r.filling.taken == nil {
		return
	}
	r.filling.running.Store(true)
	defer threads.Occupy()()
	err := step(r.ctx, "restore.fill", func() (err error) {
		defer fault.Recover(&err)
		if err := r.watch(); err != nil {
			return err
		}
		return r.land()
	})
	if err != nil { // no process may be let go with the vault's files in its memory
		r.generation.killUnfilled(err)
		r.kill()
		return
	}
	r.resume()
}

// killUnfilled ends a generation whose memory will never arrive. Whoever waits for that may have its init grabbed.
func (g *generation) killUnfilled(err error) {
	if g.warnKilled(fillingMemory, err); !g.ended.Load() {
		_ = unix.Kill(g.init.PID, unix.SIGKILL)
	}
}

// watch runs the processes until the twins of their regions are full, and stops them.
func (r *restore) watch() error {
	var tasks []*ptrace.Task
	memoryOf := map[int]*memory.Lazy{} // by task
	for _, p := range slices.Backward(r.processes) {
		tasks = append(tasks, p.Tasks...)
	}
	var copiers []func() error
	var stop atomic.Bool
	for _, m := range r.filling.taken {
		threads := r.processes[r.indexOf(m.pid)].Tasks
		for _, t := range threads {
			memoryOf[t.ID] = m.Lazy
		}
		copiers = append(copiers, m.Copier(threads[0].ID, &stop))
	}
	done := make(chan struct{})
	copied := soon(func() (bool, error) {
		defer close(done)
		return true, r.filling.copy(copiers, &stop)
	})
	err := r.tracer.Watch(tasks, ptrace.Watcher{Done: done, Held: r.filling.hurry, Allows: func(call *ptrace.Entry) bool {
		// The shim's question about a file of /proc is not among these.
		harmless := call.Number == shim.CopyUpCall || call.Number == shim.EarlierCPUCall || call.Number == unix.SYS_GETRLIMIT ||
			memoryOf[call.Task].Allows(call)
		return harmless && !slices.ContainsFunc(r.filling.taken, func(m *loan) bool { return !m.IsSound() })
	}})
	stop.Store(true)
	r.filling.hurry()
	_, copyErr := copied()
	return errors.Join(err, copyErr)
}

func (r *restore) indexOf(pid int) int {
	return slices.IndexFunc(r.saved.processes, func(p *process) bool { return p.PID == pid })
}

// copy lets the first answer pass, and then leaves the sandbox one processor, until something waits for it.
func (f *filling) copy(copiers []func() error, stop *atomic.Bool) error {
	work := func() (err error) {
		defer fault.Recover(&err)
		for _, copier := range copiers {
			if err := copier(); err != nil && !errors.Is(err, unix.ESRCH) {
				stop.Store(true)
				return err
			}
		}
		return nil
	}
	select {
	case <-f.urgent.Done():
	case <-time.After(quietTime):
	}
	var group errgroup.Group
	for range min(max(runtime.NumCPU()-1, 1), mostCopiers) {
		group.Go(func() error {
			defer f.hurry()
			return work()
		})
	}
	<-f.urgent.Done()
	return errors.Join(work(), group.Wait(), failpoint.Check("restore-fill"))
}

// land does for the stopped processes what a pause would, and then gives them their own memory.
func (r *restore) land() (err error) {
	defer log.Step(r.ctx, "restore.land")(&err)
	g := r.generation
	g.serving.Lock()
	defer g.serving.Unlock()
	for i, p := range r.processes {
		if p.Tasks[0].Gone() {
			continue
		}
		for _, t := range p.Tasks {
			g.waits.Settle(t, p.Tasks[0])
		}
		at := slices.IndexFunc(r.filling.taken, func(m *loan) bool { return m.pid == r.saved.processes[i].PID })
		if at < 0 {
			continue
		}
		m, live := r.filling.taken[at], task.Live{Subject: r.saved.processes[i].Subject, Tasks: p.Tasks}
		err := errors.Join(m.Recheck(g.service.vault), live.LeaveCriticalSections(), p.Tasks[0].NeedStub())
		if err == nil {
			if !r.saved.processes[i].state.RestrictsMemory() {
				_ = r.forkSeed(m, p.Tasks[0]) // it only saves time and memory
			}
			err = m.Land(p.Tasks[0])
		}
		if err != nil && !p.Tasks[0].IsKilled() {
			return err
		}
	}
	return nil
}
