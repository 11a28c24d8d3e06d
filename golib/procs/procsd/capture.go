package procsd

import (
	"errors"
	"fmt"
	"slices"

	"golang.org/x/sys/unix"

	"deltabox/golib/fault/failpoint"
	"deltabox/golib/procs/holder"
	"deltabox/golib/procs/memory"
	"deltabox/golib/procs/object"
	"deltabox/golib/procs/refusal"
	"deltabox/golib/procs/task"
	"deltabox/golib/procs/tree"
	"deltabox/golib/sys/procfs"
	"deltabox/golib/sys/ptrace"
)

// anchorFrom is the size at which a process is worth a template, so that its clones are forks, and anchored.
const anchorFrom = 8 << 20

// capture is the recording of one frozen generation.
type capture struct {
	tracer     *ptrace.Tracer
	generation *generation
	frozen     *tree.Frozen
	image      *image
	// sources and scene.Processes are in the order of image.processes.
	sources []*source
	scene   object.Scene

	forks  []*templateFork
	drafts map[int]*draft // by host PID
	// forked and shared say that some process got a new template, and that some process kept its last.
	forked, shared bool
	// newlyMapped says that the image needs mounts that never change again.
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

func newCapture(tracer *ptrace.Tracer, g *generation, frozen *tree.Frozen, forkAdvice bool) *capture {
	tree := g.mounts.Tree()
	if g.seen == nil {
		g.seen = object.SeenQueues{}
	}
	c := &capture{
		tracer: tracer, generation: g, frozen: frozen, drafts: map[int]*draft{},
		image: &image{files: memory.NewFiles(g.files, tree), forkAdvice: forkAdvice, lineage: g.lineage},
		scene: object.Scene{Tree: tree, Init: frozen.Init, Channels: g.channels, Seen: g.seen},
	}
	c.image.users.Store(1)
	return c
}

// run records everything, and leaves the templates forking. On failure, call discard.
func (c *capture) run() error {
	for _, stopped := range c.frozen.Processes {
		if !stopped.Zombie {
			if err := c.addProcess(stopped); err != nil {
				return err
			}
		}
	}
	if err := errors.Join(c.frozen.Inspect(), failpoint.Check("checkpoint-processes")); err != nil {
		return err
	}
	if err := c.planFamilies(); err != nil {
		return err
	}
	var err error
	if c.image.objects, err = object.Capture(&c.scene); err != nil {
		return err
	}
	if err := errors.Join(c.recordPast(), c.readLastPID(), failpoint.Check("checkpoint-objects")); err != nil {
		return err
	}
	// The fork is about to erase what has been written since the last one. Looking costs time, so only sometimes.
	if c.generation.habits.IsDue() {
		c.generation.learnHabits()
	}
	if err := c.reviewMappings(); err != nil {
		return err
	}
	// Memory comes last: the other steps run batches, and a fork locks the address space.
	for _, s := range c.sources {
		if err := c.keepMemory(s); err != nil {
			return fmt.Errorf("keep the memory of %s: %w", s.Subject, err)
		}
	}
	c.generation.forgetCopied(c.sources)
	c.newlyMapped = c.image.files.HasNew()
	c.image.files.Finish()
	return failpoint.Check("checkpoint-memory")
}

func (c *capture) addProcess(stopped *tree.Stopped) error {
	g := c.generation
	s := &source{Stopped: stopped, anchor: g.anchorOf(stopped.Host)}
	if d := g.startDraft(s.Host); d != nil {
		c.drafts[s.Host] = d
	}
	read := procfs.ReadMaps
	if s.anchor == nil || c.image.forkAdvice {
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
	if s.record.state, err = task.Capture(&s.Live, g.waits, g.service.seed.Filters); err != nil {
		return err
	}
	c.sources, c.image.processes = append(c.sources, s), append(c.image.processes, s.record)
	c.scene.Processes = append(c.scene.Processes, &object.Process{
		Subject: s.Subject, Task: s.Leader(), Maps: s.maps, UID: s.record.state.UID(), FileLimit: s.record.state.FileLimit(),
	})
	return nil
}

func (c *capture) planFamilies() error {
	c.image.members = c.frozen.Members()
	families, err := tree.Plan(c.image.members)
	if relation := (*tree.RelationError)(nil); errors.As(err, &relation) {
		at := slices.IndexFunc(c.image.members, func(m tree.Member) bool { return m.PID == relation.PID })
		return refusal.Passing(c.frozen.Processes[at].Refuse("a place in session %d that forking cannot reach again", relation.Session))
	}
	byPID := map[int]*source{}
	for _, s := range c.sources {
		byPID[s.PID] = s
	}
	for _, planned := range families {
		var heaviest *source
		for _, pid := range planned.Members {
			if s := byPID[pid]; s != nil && (heaviest == nil || s.weight() > heaviest.weight()) {
				heaviest = s
			}
		}
		f := family{Family: planned}
		if heaviest != nil {
			f.heaviest = heaviest.record
		}
		c.image.families = append(c.image.families, f)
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
	b.Call("read the last PID", unix.SYS_PREAD64, holder.LastPIDFD, text, size, 0)
	err := c.frozen.Init.Run(&b)
	c.image.lastPID = procfs.CString(b.Bytes(text, size))
	return err
}

// reviewMappings settles whether the processes stay on their mounts.
func (c *capture) reviewMappings() error {
	files, objects := c.image.files, c.image.objects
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
	heaviest := slices.ContainsFunc(c.image.families, func(f family) bool { return f.heaviest == s.record })
	if heaviest {
		defer func() { s.record.layout = memory.LayoutOf(s.maps) }()
	}
	if heaviest && s.anchor != nil {
		return c.keepAnchored(s)
	}
	var err error
	if len(s.maps) > 0 && s.maps[0].Flags == "" {
		if s.maps, err = procfs.ReadSmaps(s.Host); err != nil {
			return err
		}
	}
	space, err := memory.Survey(s.Subject, s.Leader(), s.maps, c.image.files)
	if err != nil {
		return err
	}
	if heaviest && s.record.resident >= anchorFrom {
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

// discard frees a capture that will not become an image.
func (c *capture) discard() {
	_ = c.finishForks()
	c.dropDrafts()
	if c.forked { // until those templates have gone, written pages look shared
		c.generation.earlier = nil
	}
	c.generation.service.chores.start(c.image.release)
}
