package object

import (
	"cmp"

	"golang.org/x/sys/unix"

	"deltabox/golib/driver"
	"deltabox/golib/fault/failpoint"
	"deltabox/golib/sys/ptrace"
)

// HostEnd is the host's end of a rebuilt channel.
type HostEnd struct {
	Channel
	FD int
}

// rebuilder is the state of one Restore or Follow.
type rebuilder struct {
	scope *Scope
	// inPlace is true in Follow, where the processes have no capability and only mounted objects are rebuilt.
	inPlace bool
	// irrevocable is true in Repoint, where the old directories are gone already.
	irrevocable bool
	// aroundCRIU is true where the processes have what CRIU keeps already.
	aroundCRIU bool

	newDescriptions
	borrowed
	held     []processObjects // by process
	shared   map[any]any
	locals   []int
	hostEnds []HostEnd
	steps    steps
	late     [stages]steps
	// Only Follow has these.
	deliveries []*delivery
	restored   Restored
}

// The stages that follow the afterwards steps, in order.
const (
	watchStage  = iota // inotify, once nothing more is opened
	pollStage          // epoll, once everything has its contents
	lockStage          // once nothing more is closed, which would drop POSIX locks
	signalStage        // O_ASYNC, once nothing more is written
	stages
)

func (r *rebuilder) inStage(stage int, step func() error) {
	r.late[stage] = append(r.late[stage], step)
}

func (r *rebuilder) finish() error {
	err := r.steps.run(r.makeRoom)
	for stage := 0; stage < stages && err == nil; stage++ {
		err = r.late[stage].run(r.makeRoom)
	}
	return err
}

// replaces reports whether a description is made again, rather than left as it is.
func (r *rebuilder) replaces(d *description) bool { return !r.inPlace || d.onMount() }

// afterwards runs a step once every descriptor table is in place. The processes can run batches then.
// In Follow a step that fails cannot be undone.
func (r *rebuilder) afterwards(step func() error) { r.steps = append(r.steps, step) }

// atWake runs a step on the copy of an object just before the restore's tasks first run.
// The step cannot run batches. Follow has no such steps.
func (r *rebuilder) atWake(o object, step func(fd int) error) {
	r.afterwards(func() error {
		p := r.byObject[o]
		if p.home != nil {
			task, home := r.task(p.home.process), p.home.fd
			r.restored.steps = append(r.restored.steps, func() error {
				fd, err := task.Take(home)
				if err != nil {
					return err
				}
				defer unix.Close(fd)
				return step(fd)
			})
			return nil
		}
		fd, err := r.local(p.description) // it is in flight
		if err == nil {
			fd, err = duplicate(fd)
		}
		if err == nil {
			r.restored.kept = append(r.restored.kept, fd)
			r.restored.steps = append(r.restored.steps, func() error { return step(fd) })
		}
		return err
	})
}

// task is the leading thread of the process at an index of the scope.
func (r *rebuilder) task(process int) *ptrace.Task { return r.scope.Processes[process].Task }

func (r *rebuilder) restoreStates(states []scopeState) error {
	for _, state := range states {
		if _, moves := state.(interface{ livesOnMount() }); r.inPlace && !moves {
			continue
		}
		if err := state.restore(r); err != nil {
			return err
		}
	}
	return nil
}

func newRebuilder(scope *Scope, inPlace bool) *rebuilder {
	return &rebuilder{scope: scope, inPlace: inPlace, shared: map[any]any{}, newDescriptions: newDescriptions{
		of: map[*description]*newDescription{}, byObject: map[object]*newDescription{}, groups: map[any][]*newDescription{},
	}}
}

// own has a descriptor closed when the rebuilding ends.
func (r *rebuilder) own(fds ...int) { r.locals = append(r.locals, fds...) }

func (r *rebuilder) close() {
	closeAll(r.locals)
	r.giveBack()
	for _, p := range r.of {
		if p.fd >= 0 {
			unix.Close(p.fd)
		}
	}
	clear(r.of)
	r.locals = nil
}

// Restored is the objects of a restore that has not run yet.
type Restored struct {
	// HostEnds are the caller's to close.
	HostEnds []HostEnd

	steps steps
	kept  []int
}

// Start sets off whatever counts time. Call it just before the restore's tasks run, on any thread.
func (r *Restored) Start() error {
	defer r.Close()
	return r.steps.run(noPause)
}

// Close frees what was kept for Start, whether or not it was called.
func (r *Restored) Close() {
	closeAll(r.kept)
	r.steps, r.kept = nil, nil
}

// Restore gives new processes their own copy of every object.
func (s *Set) Restore(scope *Scope) (*Restored, error) {
	r := newRebuilder(scope, false)
	defer r.close()
	return r.outcome(r.restore(s))
}

func (r *rebuilder) outcome(err error) (*Restored, error) {
	if err = cmp.Or(r.failure, err); err != nil {
		for _, end := range r.hostEnds {
			unix.Close(end.FD)
		}
		r.restored.Close()
		return nil, err
	}
	return &Restored{HostEnds: r.hostEnds, steps: r.restored.steps, kept: r.restored.kept}, nil
}

func (r *rebuilder) restore(s *Set) error {
	r.plan(s)
	if err := r.restoreStates(s.states); err != nil {
		return err
	}
	if err := r.makeAll(); err != nil {
		return err
	}
	if err := r.finish(); err != nil {
		return err
	}
	r.scope.Tracker.Resume(r.scope.leaders())
	return failpoint.Check("objects-restore")
}

// Follow is a move to new mounts that is ready, and has changed nothing yet. Call Apply or Abort.
type Follow struct{ rebuilder *rebuilder }

// PrepareFollow opens, on the scope's new tree, everything that the recorded processes hold on the old one.
func (s *Set) PrepareFollow(scope *Scope) (*Follow, error) {
	f, err := s.prepareFollow(newRebuilder(scope, true))
	if err != nil {
		return nil, err
	}
	if err := failpoint.Check("objects-follow"); err != nil {
		f.Abort()
		return nil, err
	}
	return f, nil
}

func (s *Set) prepareFollow(r *rebuilder) (*Follow, error) {
	f := &Follow{rebuilder: r}
	r.plan(s)
	err := r.restoreStates(s.states)
	if err == nil {
		err = r.makeAll()
	}
	if err != nil {
		f.Abort()
		return nil, err
	}
	return f, nil
}

// Abort leaves the processes as they were.
func (f *Follow) Abort() {
	for _, d := range f.rebuilder.deliveries {
		_ = d.task.CloseAll(d.given)
	}
	f.rebuilder.close()
}

// Apply replaces the old descriptions. It cannot be undone, and fails only if a process is killed or memory runs out.
func (f *Follow) Apply() error {
	defer f.rebuilder.close()
	for _, d := range f.rebuilder.deliveries {
		if err := d.install(nil); err != nil {
			return err
		}
	}
	return f.rebuilder.finish()
}

func (c *capturer) noteOpenFile(file driver.OpenFile) {
	type key struct{ path string }
	index, _ := once(c.shared, key{file.Path}, func() (int, error) {
		c.set.openFiles = append(c.set.openFiles, file)
		return len(c.set.openFiles) - 1, nil
	})
	noted := &c.set.openFiles[index]
	noted.Writable = noted.Writable || file.Writable
	noted.MappedWritable = noted.MappedWritable || file.MappedWritable
}
