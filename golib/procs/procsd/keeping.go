package procsd

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"sync/atomic"

	"deltabox/golib/log"
	"deltabox/golib/procs/memory"
	"deltabox/golib/procs/parked"
	"deltabox/golib/sys/fsops"
	"deltabox/golib/sys/ptrace"
	"deltabox/golib/sys/userfault"
)

const (
	// templateFrom is the size from which memory is worth copying into a template, so that its restores are forks.
	templateFrom = 8 << 20
	// A restore copies the pages that differ from the template. A new one is made once they have grown by
	// roomPerProcess, and by one for each residentPerRoom of all: copying those costs about as much as a fork.
	roomPerProcess, residentPerRoom = 3 << 19, 128
)

// keeping saves the memory of one subtree: each process as the pages in which it differs from a template that they share.
type keeping struct {
	*capture
	subtree *subtree
	members []*source // parents first

	// forked is the process whose anchor makes the template, and move what that must map again at once.
	forked *source
	move   *memory.Move
	// compared waits for the pages that are being read meanwhile.
	compared func() (bool, error)
	// isNew says that the template is this checkpoint's own.
	isNew bool
}

// start does what may refuse the checkpoint, and sets off the work that goes on while the files are sealed.
func (k *keeping) start() error {
	if len(k.members) == 0 {
		return nil
	}
	host := largestOf(slices.DeleteFunc(slices.Clone(k.members), func(s *source) bool { return s.anchor == nil }))
	k.subtree.largest = largestOf(k.members).record
	whole, err := k.survey(host)
	if err != nil {
		return err
	}
	if whole {
		k.subtree.largest, k.members = host.record, slices.DeleteFunc(k.members, func(s *source) bool { return s == host })
		err = k.forkAnchor(host)
	} else {
		k.holdLastTemplate()
	}
	if err = cmp.Or(err, k.scan()); err != nil {
		return err
	}
	if !whole && k.isForkCheaper(host) {
		k.setTemplate(nil)
		return k.forkAnchor(host)
	}
	k.compare()
	return nil
}

// largestOf gives nil if there are none.
func largestOf(sources []*source) *source {
	if len(sources) == 0 {
		return nil
	}
	return slices.MaxFunc(sources, func(a, b *source) int { return cmp.Compare(a.weight(), b.weight()) })
}

// weight favours the process that has an anchor, so that the same one has it after a restore.
func (s *source) weight() int64 {
	if s.anchor != nil {
		return s.record.resident + max(s.record.resident/2, templateFrom)
	}
	return s.record.resident
}

// survey gives each process a space, but for a host whose memory is better forked whole.
func (k *keeping) survey(host *source) (whole bool, err error) {
	alone := !slices.ContainsFunc(k.members, func(s *source) bool { return s != host && s.record.resident >= templateFrom })
	for _, s := range k.members {
		if s.record.layout = memory.LayoutOf(s.maps); s == host && alone && (!userfault.CanTrack() || s.record.state.RestrictsMemory()) {
			whole = true
			continue
		}
		if err := s.readFlags(); err != nil {
			return false, s.failedToKeep(err)
		}
		if s == host && !memory.CanSurvey(s.maps) {
			whole = true
			continue
		}
		if s.record.space, err = memory.Survey(s.Subject, s.Leader(), s.maps, k.saved.files); err != nil {
			return false, s.failedToKeep(err)
		}
		if s == host && alone && s.record.space.HasOrphans() {
			whole, s.record.space = true, nil
		}
	}
	return whole, nil
}

func (s *source) failedToKeep(err error) error {
	if err == nil {
		return nil
	}
	return fmt.Errorf("keep the memory of %s: %w", s.Subject, err)
}

// setTemplate takes over a hold of a template, which may be nil.
func (k *keeping) setTemplate(t *template) {
	if old := k.subtree.template(); old != nil {
		k.generation.service.background.start(old.release)
	}
	k.subtree.largest.template = t
}

// holdLastTemplate takes up the template that the largest process had, if that is still there.
func (k *keeping) holdLastTemplate() {
	had := largestOf(slices.DeleteFunc(slices.Clone(k.members), func(s *source) bool { return k.generation.trackedOf(s.Host).template == nil }))
	if had == nil {
		return
	}
	if t := k.generation.trackedOf(had.Host).template; t.users.hold() {
		k.setTemplate(t)
		if _, err := t.ready(k.ctx, k.tracer, &k.generation.service.background); err != nil || !t.parked.Load().IsAlive() {
			k.setTemplate(nil)
		}
	}
}

func (k *keeping) image() *memory.Image {
	if t := k.subtree.template(); t != nil {
		return t.image
	}
	return nil
}

// each works on all the members at once.
func (k *keeping) each(work func(*source) error) (err error) {
	if len(k.members) == 0 {
		return nil
	}
	var others []func() (bool, error)
	for _, s := range k.members[1:] {
		others = append(others, soon(func() (bool, error) { return true, s.failedToKeep(work(s)) }))
	}
	err = k.members[0].failedToKeep(work(k.members[0]))
	for _, wait := range others {
		_, failure := wait()
		err = cmp.Or(err, failure)
	}
	return err
}

// scan finds what each process has written.
func (k *keeping) scan() error {
	g := k.generation
	for _, s := range k.members {
		t := g.trackedOf(s.Host)
		if s.last, t.space = t.space, nil; t.tracker == nil || !s.record.space.IsTracked() {
			g.renewTracker(s.Leader(), s.record.resident)
		}
	}
	return k.each(func(s *source) error {
		if err := g.tracked[s.Host].tracker.Scan(s.Host, s.record.space, s.last); err != nil {
			return err
		}
		s.record.space.Inherit(k.image(), s.last)
		return nil
	})
}

// room is how many bytes the helper may keep before a new template is due.
func (k *keeping) room() (room int64) {
	if k.image() == nil {
		return templateFrom
	}
	var inherited int64
	for _, s := range k.members {
		room += min(s.record.resident, roomPerProcess) + s.record.resident/residentPerRoom
		inherited += s.record.space.Inherited()
	}
	if k.image().Bytes() > 2*inherited+templateFrom { // most of it has been freed
		return -1
	}
	return room + k.subtree.template().settled
}

// isForkCheaper weighs reading what the host has changed against copying the others into a fork of it.
func (k *keeping) isForkCheaper(host *source) bool {
	if host == nil || host.record.state.RestrictsMemory() {
		return false
	}
	var others int64
	for _, s := range k.members {
		if s != host {
			others += s.record.space.Inherited()
		}
	}
	pending, room := host.record.space.Pending(), k.room()
	if k.image() == nil {
		room = roomPerProcess
	}
	return pending > room && pending >= others && !k.isMostlyRewritten(host, room)
}

// isMostlyRewritten is true if so much of what a step wrote was there already that the rest fits. A fork would hold it all.
func (k *keeping) isMostlyRewritten(s *source, room int64) bool {
	if k.image() == nil || room < 0 || s.last == nil || !s.record.space.IsTracked() {
		return false
	}
	template, err := k.subtree.template().openMemory(k.ctx, k.tracer, &k.generation.service.background)
	defer fsops.Close(template)
	return err == nil && s.record.space.LikelyKept(s.Host, template) < room*3/4
}

// forkAnchor starts the fork that makes the template, unless a whole one from the last checkpoint will do.
func (k *keeping) forkAnchor(host *source) error {
	files := k.saved.files
	if err := files.Note(host.Host, host.maps); err != nil {
		return host.failedToKeep(err)
	}
	now, later, err := files.Moves(host.Host, host.maps)
	if err != nil {
		return host.failedToKeep(err)
	}
	var image *memory.Image
	if host.record.space != nil {
		image = memory.ImageOf(host.record.space)
	} else if k.generation.untrack(host.Host); !files.HasNew() && now.IsStill() && k.shareTemplate(host) {
		return nil
	}
	k.forked, k.move, k.isNew = host, now, true
	return host.failedToKeep(k.startFork(host, func(held *parked.Process) {
		t := k.newTemplate(held, k.generation.depth)
		t.image, t.move = image, later
		k.setTemplate(t)
	}))
}

// compare starts to read the pages that differ from the template's.
func (k *keeping) compare() {
	basis, t := memory.Basis{Template: -1}, k.subtree.template()
	if k.subtree.largest.space != nil { // or else the template is whole, and has no room for others
		basis.Room = new(atomic.Int64)
		basis.Room.Store(k.room())
	}
	var err error
	if k.image() != nil && slices.ContainsFunc(k.members, func(s *source) bool { return s != k.forked }) {
		basis.Template, err = t.openMemory(k.ctx, k.tracer, &k.generation.service.background)
	}
	done := log.Step(k.ctx, "checkpoint.pages")
	k.compared = soon(func() (bool, error) {
		defer done(nil)
		defer fsops.Close(basis.Template)
		if err != nil {
			return false, err
		}
		return true, k.each(func(s *source) error {
			own := basis
			own.Last = s.last
			return s.record.space.Keep(s.Host, &own)
		})
	})
}

// finish follows finishForks, and needs the checkpoint's own mounts if the processes stay on theirs.
func (k *keeping) finish() error {
	if k.subtree.largest == nil {
		return nil
	}
	if k.forked != nil {
		if err := k.subtree.template().apply(k.tracer, k.move); err != nil {
			return k.forked.failedToKeep(err)
		}
	}
	if k.compared == nil {
		k.inherit()
		k.compare()
	}
	_, err := k.compared()
	if errors.Is(err, memory.ErrTooMuch) {
		err = k.gather()
	}
	if err != nil {
		return err
	}
	var kept int64
	for _, s := range k.members {
		t := k.generation.trackedOf(s.Host)
		if t.space, t.template, t.advised = s.record.space, nil, 0; k.image() != nil {
			t.template = k.subtree.template()
		}
		kept += t.space.KeptBytes()
	}
	if k.isNew {
		k.subtree.template().settled = kept
	}
	return nil
}

// inherit sets the spaces back to what is known without reading a page.
func (k *keeping) inherit() {
	for _, s := range k.members {
		if s != k.forked {
			s.record.space.Inherit(k.image(), s.last)
		}
	}
}

// gather makes a new template, out of a fork of the last.
func (k *keeping) gather() (err error) {
	defer log.Step(k.ctx, "checkpoint.gather")(&err)
	k.inherit()
	source, depth := k.generation.service.zygote.Process, 0
	if t := k.subtree.template(); t != nil {
		source, depth = t.parked.Load(), t.depth+1
	}
	var members []memory.Member
	for _, s := range k.members {
		members = append(members, memory.Member{PID: s.Host, Space: s.record.space, Last: s.last})
	}
	held, task, err := source.Fork(k.tracer, 0)
	if errors.Is(err, ptrace.ErrGone) {
		return errTemplateKilled
	} else if err != nil {
		return err
	}
	image, err := memory.Gather(task, k.image(), members)
	if err != nil {
		held.Abandon(task)
		return fmt.Errorf("keep the processes' memory: %w", err)
	}
	t := k.newTemplate(held, depth)
	t.image, k.isNew = image, true
	k.setTemplate(t)
	return held.Park(task)
}

// abandon waits until nothing reads the processes.
func (k *keeping) abandon() {
	if k.compared != nil {
		_, _ = k.compared()
	}
}

// foundNoChange reports that the checkpoint has the last one's templates, and that their processes have not changed.
func (c *capture) foundNoChange() (shared bool) {
	for _, k := range c.keepings {
		if k.isNew {
			return false
		}
		shared = shared || k.subtree.template() != nil
		for _, s := range k.members {
			if space := s.record.space; space.HasSlots() && !space.IsSameAs(s.last, s.kernelWritten()) {
				return false
			}
		}
	}
	return shared
}
