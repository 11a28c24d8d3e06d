package procsd

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"golang.org/x/sys/unix"

	"deltabox/golib/fault/failpoint"
	"deltabox/golib/log"
	"deltabox/golib/procs/memory"
	"deltabox/golib/procs/object"
	"deltabox/golib/procs/parked"
	"deltabox/golib/procs/refusal"
	"deltabox/golib/procs/task"
	"deltabox/golib/procs/tree"
	"deltabox/golib/sys/procfs"
	"deltabox/golib/sys/ptrace"
	"deltabox/golib/sys/userfault"
)

// capture is the recording of one paused generation.
type capture struct {
	ctx        context.Context // for the log
	tracer     *ptrace.Tracer
	generation *generation
	paused     *tree.Paused
	saved      *savedProcesses
	// sources and scope.Processes are in the order of saved.processes.
	sources []*source
	scope   object.Scope

	keepings []*keeping // in the order of saved.subtrees
	forks    []*templateFork
	// forked says that an anchor has been forked.
	forked bool
	// newlyMapped says that the saved processes need mounts that never change again.
	newlyMapped bool
	// staying says that the processes are tied to their mounts.
	staying bool
}

// source is a process being recorded.
type source struct {
	*tree.Stopped
	record *process
	maps   []procfs.Mapping
	// hasFlags says that maps are as from smaps.
	hasFlags bool
	anchor   *anchor
	// last is its memory at its last checkpoint, unless that is lost.
	last *memory.Space
}

func newCapture(ctx context.Context, tracer *ptrace.Tracer, g *generation, paused *tree.Paused, forkAdvice bool) *capture {
	tree := g.mounts.Tree()
	if g.seen == nil {
		g.seen = object.SeenQueues{}
	}
	c := &capture{
		ctx: ctx, tracer: tracer, generation: g, paused: paused,
		saved: &savedProcesses{files: memory.NewFiles(g.files, tree), forkAdvice: forkAdvice, inherited: g.inherited, ipcOwners: g.ipcOwners.list()},
		scope: object.Scope{Tree: tree, Init: paused.Init, Channels: g.channels, Seen: g.seen, Tracker: g.objectTracker(), Shared: g.network.Shared()},
	}
	c.scope.HostTerminals = g.terminals
	c.saved.users.Store(1)
	return c
}

// run records everything, and leaves the templates forking. On failure, call discard.
func (c *capture) run() error {
	if err := c.addProcesses(); err != nil {
		return err
	}
	if err := errors.Join(c.paused.Inspect(), failpoint.Check("checkpoint-processes")); err != nil {
		return err
	}
	if err := c.planSubtrees(); err != nil {
		return err
	}
	if err := c.addObjects(); err != nil {
		return err
	}
	if err := errors.Join(c.recordTimes(), c.readLastPID(), failpoint.Check("checkpoint-objects")); err != nil {
		return err
	}
	// The fork is about to erase what has been written since the last one. Looking costs time, so only sometimes.
	if c.generation.workingSets.IsDue() {
		c.generation.learnWorkingSets()
	}
	// Memory comes last: the other steps run batches, and a fork locks the address space.
	return c.addMemory()
}

func (c *capture) addProcesses() (err error) {
	defer log.Step(c.ctx, "checkpoint.record.processes")(&err)
	var sources []*source
	var mapped []func() (bool, error)
	c.generation.shareOutAdvice(c.paused)
	for _, stopped := range c.paused.Processes {
		if !stopped.Zombie {
			s := &source{Stopped: stopped, anchor: c.generation.anchorOf(stopped.Host)}
			t := *c.generation.trackedOf(s.Host)
			sources, mapped = append(sources, s), append(mapped, soon(func() (bool, error) { return true, c.readMaps(s, &t) }))
		}
	}
	for i, s := range sources {
		if _, failure := mapped[i](); err == nil {
			err = failure
		}
		if err == nil {
			err = c.addProcess(s)
		}
	}
	return err
}

func (c *capture) readMaps(s *source, t *tracked) (err error) {
	if s.anchor != nil && !userfault.CanTrack() && !c.saved.forkAdvice { // it is likely to be forked whole
		s.maps, err = procfs.ReadMaps(s.Host)
		return err
	}
	s.maps, err = t.tracker.ReadMaps(s.Host, t.space, t.advised)
	s.hasFlags = true
	return err
}

func (s *source) readFlags() (err error) {
	if !s.hasFlags {
		s.maps, err = procfs.ReadSmaps(s.Host)
		s.hasFlags = true
	}
	return err
}

func (c *capture) addObjects() (err error) {
	defer log.Step(c.ctx, "checkpoint.record.objects")(&err)
	if c.saved.objects, err = object.Capture(&c.scope); err != nil {
		return err
	}
	return c.keepHostFiles()
}

func (c *capture) addMemory() (err error) {
	defer log.Step(c.ctx, "checkpoint.record.memory")(&err)
	if err := c.reviewMappings(); err != nil {
		return err
	}
	c.generation.forgetTracked(c.sources)
	for _, k := range c.keepings {
		if err := k.start(); err != nil {
			return err
		}
	}
	c.newlyMapped = c.saved.files.HasNew()
	c.saved.files.Finish()
	return failpoint.Check("checkpoint-memory")
}

func (c *capture) addProcess(s *source) (err error) {
	g := c.generation
	if err := s.Leader().EnsureStub(s.maps); errors.Is(err, ptrace.ErrStubTaken) {
		return s.Refuse("%v", err)
	} else if err != nil {
		return fmt.Errorf("%s: %w", s.Subject, err)
	}
	s.record = &process{Subject: s.Subject, advice: memory.ForkAdviceOf(s.maps), resident: int64(s.Statuses[0].Number("RssAnon", 10)) << 10}
	if s.record.state, err = task.Capture(&s.Live, g.waits, g.service.zygote.Filters); err != nil {
		return err
	}
	g.forgetProcessors(s.record.state)
	c.sources, c.saved.processes = append(c.sources, s), append(c.saved.processes, s.record)
	c.scope.Processes = append(c.scope.Processes, &object.Process{
		Subject: s.Subject, Task: s.Leader(), Maps: s.maps, UID: s.record.state.UID(), FileLimit: s.record.state.FileLimit(),
	})
	return nil
}

func (c *capture) planSubtrees() error {
	c.saved.members = c.paused.Members()
	subtrees, err := tree.Plan(c.saved.members)
	if relation := (*tree.RelationError)(nil); errors.As(err, &relation) {
		at := slices.IndexFunc(c.saved.members, func(m tree.Member) bool { return m.PID == relation.PID })
		return refusal.Transient(c.paused.Processes[at].Refuse("a place in session %d that forking cannot reach again", relation.Session))
	}
	byPID := map[int]*source{}
	for _, s := range c.sources {
		byPID[s.PID] = s
	}
	for _, planned := range subtrees {
		k := &keeping{capture: c, subtree: &subtree{Subtree: planned}}
		for _, pid := range planned.Members {
			if s := byPID[pid]; s != nil {
				k.members = append(k.members, s)
			}
		}
		c.keepings, c.saved.subtrees = append(c.keepings, k), append(c.saved.subtrees, k.subtree)
	}
	return err
}

func (c *capture) readLastPID() error {
	const size = 16
	var b ptrace.Batch
	text := b.Reserve(size)
	b.Call("read the last PID", unix.SYS_PREAD64, parked.LastPIDFD, text, size, 0)
	err := c.paused.Init.Run(&b)
	c.saved.lastPID = procfs.CString(b.Bytes(text, size))
	return err
}

// reviewMappings settles whether the processes stay on their mounts.
func (c *capture) reviewMappings() error {
	files, objects := c.saved.files, c.saved.objects
	for _, s := range c.sources {
		if err := files.Review(s.Host, s.maps, objects.OpenFiles()); err != nil {
			return fmt.Errorf("keep the memory of %s: %w", s.Subject, err)
		}
		s.record.live = files.Live(s.maps)
	}
	if c.staying = files.IsTied() || !objects.CanFollow(); c.staying {
		files.Stay()
	}
	return nil
}

// discard frees a capture that will not be committed.
func (c *capture) discard() {
	_ = c.finishForks() // the templates are about to be released
	for _, k := range c.keepings {
		k.abandon()
	}
	if c.forked { // until those templates have gone, written pages look shared
		c.generation.earlier = nil
	}
	c.generation.service.background.start(c.saved.release)
}
