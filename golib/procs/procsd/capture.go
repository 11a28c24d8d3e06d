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
)

// anchorFrom is the size at which a process is worth a template, so that its restores are forks, and anchored.
const anchorFrom = 8 << 20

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

	forks      []*templateFork
	earlyForks map[int]*earlyFork // by host PID
	// forked and shared say that some process got a new template, and that some process kept its last.
	forked, shared bool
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
	anchor *anchor
	// These are for its template: what a fork must map again at once, or else the space to copy.
	move  *memory.Move
	space *memory.Space
}

func newCapture(ctx context.Context, tracer *ptrace.Tracer, g *generation, paused *tree.Paused, forkAdvice bool) *capture {
	tree := g.mounts.Tree()
	if g.seen == nil {
		g.seen = object.SeenQueues{}
	}
	c := &capture{
		ctx: ctx, tracer: tracer, generation: g, paused: paused, earlyForks: map[int]*earlyFork{},
		saved: &savedProcesses{files: memory.NewFiles(g.files, tree), forkAdvice: forkAdvice, inherited: g.inherited},
		scope: object.Scope{Tree: tree, Init: paused.Init, Channels: g.channels, Seen: g.seen, Tracker: g.objectTracker()},
	}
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
	for _, stopped := range c.paused.Processes {
		if !stopped.Zombie {
			if err := c.addProcess(stopped); err != nil {
				return err
			}
		}
	}
	return nil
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
	for _, s := range c.sources {
		if err := c.keepMemory(s); err != nil {
			return fmt.Errorf("keep the memory of %s: %w", s.Subject, err)
		}
	}
	c.generation.forgetCopied(c.sources)
	c.newlyMapped = c.saved.files.HasNew()
	c.saved.files.Finish()
	return failpoint.Check("checkpoint-memory")
}

func (c *capture) addProcess(stopped *tree.Stopped) error {
	g := c.generation
	s := &source{Stopped: stopped, anchor: g.anchorOf(stopped.Host)}
	if d := g.startEarlyFork(s.Host); d != nil {
		c.earlyForks[s.Host] = d
	}
	read := procfs.ReadMaps
	if s.anchor == nil || c.saved.forkAdvice {
		read = procfs.ReadSmaps
	}
	var err error
	if s.maps, err = read(s.Host); err != nil {
		return err
	}
	if err := s.Leader().EnsureStub(s.maps); errors.Is(err, ptrace.ErrStubTaken) {
		return s.Refuse("%v", err)
	} else if err != nil {
		return fmt.Errorf("%s: %w", s.Subject, err)
	}
	s.record = &process{Subject: s.Subject, advice: memory.ForkAdviceOf(s.maps), resident: int64(s.Statuses[0].Number("RssAnon", 10)) << 10}
	if s.record.state, err = task.Capture(&s.Live, g.waits, g.service.zygote.Filters); err != nil {
		return err
	}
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
		var largest *source
		for _, pid := range planned.Members {
			if s := byPID[pid]; s != nil && (largest == nil || s.weight() > largest.weight()) {
				largest = s
			}
		}
		sub := subtree{Subtree: planned}
		if largest != nil {
			sub.largest = largest.record
		}
		c.saved.subtrees = append(c.saved.subtrees, sub)
	}
	return err
}

// weight favours the process that has an anchor, since changing to another costs a copy.
func (s *source) weight() int64 {
	if s.anchor != nil {
		return s.record.resident + max(s.record.resident/2, anchorFrom)
	}
	return s.record.resident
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

func (c *capture) keepMemory(s *source) error {
	largest := slices.ContainsFunc(c.saved.subtrees, func(sub subtree) bool { return sub.largest == s.record })
	if largest {
		defer func() { s.record.layout = memory.LayoutOf(s.maps) }()
	}
	if largest && s.anchor != nil {
		return c.keepAnchored(s)
	}
	var err error
	if len(s.maps) > 0 && s.maps[0].Flags == "" {
		if s.maps, err = procfs.ReadSmaps(s.Host); err != nil {
			return err
		}
	}
	space, err := memory.Survey(s.Subject, s.Leader(), s.maps, c.saved.files)
	if err != nil {
		return err
	}
	if largest && s.record.resident >= anchorFrom {
		s.space = space
		return nil
	}
	s.record.space = space
	var earlier *memory.Space
	if before := c.generation.earlier[s.PID]; before != nil {
		earlier = before.space
	}
	return space.Keep(s.Host, earlier)
}

// discard frees a capture that will not be committed.
func (c *capture) discard() {
	_ = c.finishForks() // the templates are about to be released
	c.dropEarlyForks()
	if c.forked { // until those templates have gone, written pages look shared
		c.generation.earlier = nil
	}
	c.generation.service.background.start(c.saved.release)
}
