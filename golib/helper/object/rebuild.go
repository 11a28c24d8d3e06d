package object

import (
	"fmt"

	"golang.org/x/sys/unix"

	"deltabox/golib/driver"
	"deltabox/golib/failpoint"
	"deltabox/golib/helper/ptrace"
)

// HostEnd is the host's end of a rebuilt channel.
type HostEnd struct {
	Channel
	FD int
}

// rebuilder is the state of one Restore or Follow.
type rebuilder struct {
	outside map[*socket]int
	scene   *Scene
	// inPlace is true in Follow, where the processes have no capability and only mounted objects are rebuilt.
	inPlace bool
	// irrevocable is true in Repoint, where the old directories are gone already.
	irrevocable bool
	// aroundCRIU is true where the processes have what CRIU keeps already.
	aroundCRIU bool

	made       map[*description]int
	onlyMapped map[int]bool // of made
	shared     map[any]any
	locals     []int
	hostEnds   []HostEnd
	steps      steps
	late       [stages]steps
	// Only Follow has these: steps before the old descriptions go, and descriptors of those that are slow to close.
	beforehand steps
	lingering  []int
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
	err := r.steps.run()
	// A mapping does not keep an overlay's file open, so inotify would see these being closed.
	r.locals = closeSome(r.locals, func(fd int) bool { return r.onlyMapped[fd] })
	for stage := 0; stage < stages && err == nil; stage++ {
		err = r.late[stage].run()
	}
	return err
}

// replaces reports whether a description is made again, rather than left as it is.
func (r *rebuilder) replaces(d *description) bool { return !r.inPlace || d.onMount() }

// afterwards runs a step once every descriptor table is in place. The helper's descriptors are still
// open then, and the processes can run batches. In Follow a step that fails cannot be undone.
func (r *rebuilder) afterwards(step func() error) { r.steps = append(r.steps, step) }

// atWake runs a step just before the clone's tasks first run, on a descriptor of the helper that is
// kept open until then. The step cannot run batches. Follow has no such steps.
func (r *rebuilder) atWake(fd int, step func(fd int) error) error {
	kept, err := duplicate(fd)
	if err == nil {
		r.restored.kept = append(r.restored.kept, kept)
		r.restored.steps = append(r.restored.steps, func() error { return step(kept) })
	}
	return err
}

// task is the leading thread of the process at an index of the scene.
func (r *rebuilder) task(process int) *ptrace.Task { return r.scene.Processes[process].Task }

func (r *rebuilder) restoreStates(states []sceneState) error {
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

func newRebuilder(scene *Scene, inPlace bool) *rebuilder {
	return &rebuilder{scene: scene, inPlace: inPlace, made: map[*description]int{}, onlyMapped: map[int]bool{}, shared: map[any]any{}}
}

// own has a descriptor closed when the rebuilding ends.
func (r *rebuilder) own(fds ...int) { r.locals = append(r.locals, fds...) }

func (r *rebuilder) close() {
	closeAll(r.locals)
	if len(r.lingering) > 0 {
		go closeAll(r.lingering)
	}
	r.locals, r.lingering = nil, nil
}

// local gives the helper's descriptor for the new copy of a description, making it the first time.
func (r *rebuilder) local(d *description) (int, error) {
	if fd, made := r.made[d]; made {
		return fd, nil
	}
	fd, err := d.rebuild(r)
	if err != nil {
		return -1, err
	}
	r.own(fd)
	r.made[d] = fd
	if d.flags&unix.O_PATH == 0 {
		if _, err := unix.FcntlInt(uintptr(fd), unix.F_SETFL, d.flags&^unix.O_ASYNC); err != nil {
			return -1, fmt.Errorf("set the flags of an open file: %w", err)
		}
	}
	return fd, nil
}

// delivery is a process that has been given its new descriptions, at numbers of the kernel's choice.
type delivery struct {
	task  *ptrace.Task
	held  *holdings
	given []int
	at    map[*description]int // indexes given
}

func (r *rebuilder) deliver(process *Process, held *holdings) (*delivery, error) {
	d := &delivery{task: process.Task, held: held, at: map[*description]int{}}
	var wanted []*description
	if held.cwd != nil {
		wanted = append(wanted, held.cwd)
	}
	for _, s := range held.slots {
		wanted = append(wanted, s.description)
	}
	for _, m := range held.mappings {
		wanted = append(wanted, m.description)
	}
	var locals []int
	for _, description := range wanted {
		if _, listed := d.at[description]; listed || !r.replaces(description) || r.aroundCRIU && description.byCRIU {
			continue
		}
		fd, err := r.local(description)
		if err != nil {
			return nil, fmt.Errorf("%s: %w", process, err)
		}
		d.at[description] = len(locals)
		locals = append(locals, fd)
	}
	for _, m := range held.mappings {
		if fd, made := r.made[m.description]; made {
			r.onlyMapped[fd] = true
		}
	}
	var err error
	d.given, err = process.Task.Give(locals)
	return d, err
}

// install moves what was given to where the process had it.
func (d *delivery) install() error {
	var b ptrace.Batch
	d.clearTargets(&b)
	if i, rebuilt := d.at[d.held.cwd]; rebuilt {
		b.Call("enter the working directory", unix.SYS_FCHDIR, d.given[i])
	}
	for _, m := range d.held.mappings {
		if i, rebuilt := d.at[m.description]; rebuilt {
			b.Call("map shared memory", unix.SYS_MMAP, m.start, m.size, m.prot, unix.MAP_SHARED|unix.MAP_FIXED, d.given[i], m.offset)
		}
	}
	for _, s := range d.held.slots {
		if i, rebuilt := d.at[s.description]; rebuilt {
			flags := 0
			if s.closeOnExec {
				flags = unix.O_CLOEXEC
			}
			b.Call("place a descriptor", unix.SYS_DUP3, d.given[i], s.fd, flags)
		}
	}
	for _, fd := range d.given {
		b.Try(unix.SYS_CLOSE, fd)
	}
	return d.task.Run(&b)
}

// clearTargets moves the given descriptors off the numbers that the table needs.
func (d *delivery) clearTargets(b *ptrace.Batch) {
	target, used := map[int]bool{}, map[int]bool{}
	for _, s := range d.held.slots {
		target[s.fd] = true
	}
	for _, fd := range d.given {
		used[fd] = true
	}
	free := 0
	for i, fd := range d.given {
		if !target[fd] {
			continue
		}
		for target[free] || used[free] {
			free++
		}
		b.Call("move a descriptor", unix.SYS_DUP3, fd, free, 0)
		d.given[i], used[free] = free, true
	}
}

// Restored is the objects of a clone that has not run yet.
type Restored struct {
	// HostEnds are the caller's to close.
	HostEnds []HostEnd

	steps steps
	kept  []int
}

// Start sets off whatever counts time. Call it just before the clone's tasks run, on any thread.
func (r *Restored) Start() error {
	defer r.Close()
	return r.steps.run()
}

// Close frees what was kept for Start, whether or not it was called.
func (r *Restored) Close() {
	closeAll(r.kept)
	r.steps, r.kept = nil, nil
}

// Restore gives new processes their own copy of every object.
func (s *Set) Restore(scene *Scene) (*Restored, error) {
	r := newRebuilder(scene, false)
	r.outside = s.outside
	defer r.close()
	return r.outcome(r.restore(s))
}

func (r *rebuilder) outcome(err error) (*Restored, error) {
	if err != nil {
		for _, end := range r.hostEnds {
			unix.Close(end.FD)
		}
		r.restored.Close()
		return nil, err
	}
	return &Restored{HostEnds: r.hostEnds, steps: r.restored.steps, kept: r.restored.kept}, nil
}

func (r *rebuilder) restore(s *Set) error {
	if err := r.restoreStates(s.states); err != nil {
		return err
	}
	for i, process := range r.scene.Processes {
		d, err := r.deliver(process, &s.processes[i])
		if err == nil {
			err = d.install()
		}
		if err != nil {
			return err
		}
	}
	if err := r.finish(); err != nil {
		return err
	}
	return failpoint.Check("objects-restore")
}

// Follow is a move to new mounts that is ready, and has changed nothing yet. Call Apply or Abort.
type Follow struct {
	rebuilder  *rebuilder
	deliveries []*delivery
}

// PrepareFollow opens, on the scene's new tree, everything that the recorded processes hold on the old one.
func (s *Set) PrepareFollow(scene *Scene) (*Follow, error) {
	f, err := s.prepareFollow(newRebuilder(scene, true))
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
	if err := f.rebuilder.restoreStates(s.states); err != nil {
		f.Abort()
		return nil, err
	}
	for i, process := range r.scene.Processes {
		d, err := f.rebuilder.deliver(process, &s.processes[i])
		if err != nil {
			f.Abort()
			return nil, err
		}
		f.deliveries = append(f.deliveries, d)
	}
	return f, nil
}

// Abort leaves the processes as they were.
func (f *Follow) Abort() {
	for _, d := range f.deliveries {
		_ = d.task.CloseAll(d.given)
	}
	f.rebuilder.close()
}

// Apply replaces the old descriptions. It cannot be undone, and fails only if a process is killed or memory runs out.
func (f *Follow) Apply() error {
	defer f.rebuilder.close()
	if err := f.rebuilder.beforehand.run(); err != nil {
		return err
	}
	for _, d := range f.deliveries {
		if err := d.install(); err != nil {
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
