package filesd

import (
	"context"
	"errors"

	"golang.org/x/sys/unix"

	"deltabox/golib/driver"
	"deltabox/golib/files/copyout"
	"deltabox/golib/files/filesrpc"
	"deltabox/golib/files/layer"
	"deltabox/golib/sys/fsops"
)

const (
	// moveWeight is about how many bytes can be copied in the time that moving to new mounts takes, and copying the
	// files in use up again afterwards. followWeight is what each open file adds, and more if it is open for writing.
	moveWeight   = 1 << 20
	followWeight = layer.EntryWeight
)

// copyPlan is what a copy of one volume would hold.
type copyPlan struct {
	changes *copyout.Changes // nil if nothing was ever written
	large   *largeSurvey
}

// planCopies gives nothing if the processes had better move to new mounts. That costs the same whatever has been
// written, and leaves them an empty upper directory, whereas a copy must look at all that the upper one has.
func (s *Service) planCopies(m *view, request filesrpc.SealRequest, open [][]driver.OpenFile) (plans []copyPlan, err error) {
	var budget *int64
	if inUse := request.InUse; !inUse.NeedsCopy(s.mounter.Switchable) {
		if inUse.NeedsNewMounts || s.mounter.Switchable {
			return nil, nil
		}
		weight := moveWeight + followWeight*int64(len(inUse.Files)+3*len(writable(inUse.Files)))
		budget = &weight
	}
	plans = make([]copyPlan, len(m.overlays))
	// No event has the name of a file that is in use under one that it has lost.
	located := make([][]string, len(plans))
	for _, name := range m.tree.takeLocated() {
		if index, relative := m.base.volumeOf(name); index >= 0 {
			located[index] = append(located[index], relative)
		}
	}
	for index := 0; index < len(plans) && err == nil; index++ {
		plans[index], err = s.planCopy(m, index, open[index], located[index], request.Copies[index].Layers, budget)
	}
	if left := m.tree.relinked.Load(); left > 0 && err == nil {
		m.tree.relinked.CompareAndSwap(left, left-1)
	}
	if errors.Is(err, copyout.ErrTooMuch) {
		return nil, nil
	}
	return plans, err
}

// planCopy takes the stack that the last copy led to.
func (s *Service) planCopy(m *view, index int, open []driver.OpenFile, located []string, copies []filesrpc.ID, budget *int64) (plan copyPlan, err error) {
	mounted, last := m.overlays[index], m.manifests[index]
	if last == nil {
		if _, _, changed, err := mounted.Changes(); err != nil || !changed {
			return plan, err
		}
	}
	if err := mounted.Flush(); err != nil {
		return plan, err
	}
	plan.large = &largeSurvey{view: m, service: s, index: index, layers: copies, copying: true, open: open, kept: map[string]largeFile{}}
	upper := copyout.Upper{
		FD: mounted.Upper, Overlay: mounted.Root, Last: last, Mapped: map[uint64]bool{}, Times: s.times, Beside: plan.large.keeps, Budget: budget,
		Copies: func() (layer.Dir, error) { return s.openStack(m.base, index, copies) },
	}
	if m.watches[index] == nil && last.IsWorthWatching() {
		m.watches[index] = s.newWatch()
	}
	upper.Watch, upper.Open, upper.Relinked = m.watches[index], append(writable(open), located...), m.tree.relinked.Load() > 0
	for _, file := range open {
		if !file.MappedWritable {
			continue
		}
		if stat, err := fsops.Stat(mounted.Upper, file.Path); err == nil {
			upper.Mapped[stat.Ino] = true
		}
	}
	plan.changes, err = copyout.Scan(upper)
	return plan, err
}

// newWatch may give nil. Only where inodes are reused does the shim ask before it links a file that has been copied out.
func (s *Service) newWatch() *copyout.Watch {
	s.watching.Do(func() {
		if s.reusesInodes() {
			s.watcher = copyout.NewWatcher()
		}
	})
	return s.watcher.NewWatch()
}

// noteRelinking is for a file that is about to get another name, and may lose it again. No event would say which file a
// change under that name was to, so the next two checkpoints look at all of them: the first may come before the link.
func (t *Tree) noteRelinking() { t.relinked.Store(2) }

// copyVolume is sealVolume for processes that stay on their mounts. side is that of the last copy.
func (s *Service) copyVolume(m *view, index int, id, side filesrpc.ID, open []driver.OpenFile, plan copyPlan, work *sealing) (filesrpc.Sealed, error) {
	sealed, changes := filesrpc.Sealed{Copied: true, OpenFiles: filesrpc.OpenFiles{Writable: writable(open)}}, plan.changes
	if changes == nil {
		return sealed, nil
	}
	journal := &work.journals[index]
	m.manifests[index] = changes.Manifest
	journal.Add(func() error {
		m.manifests[index] = changes.Last
		return nil
	})
	if len(plan.large.changed) > 0 {
		changes.Force()
		side = id + 1
		if err := plan.large.save(side, journal); err != nil {
			return sealed, err
		}
	}
	m.large[index].replace(plan.large.kept, journal)
	if sealed.OpenFiles.SideFiles = plan.large.sideFiles(); len(sealed.OpenFiles.SideFiles) > 0 {
		sealed.OpenFiles.SideDir = side
	}
	if !changes.Any() {
		return sealed, nil
	}
	d, err := m.tree.draftLayer(index, changes)
	if err != nil {
		return sealed, err
	}
	journal.Add(func() error {
		s.dropDraft(id)
		s.forget(dirName(id))
		fsops.Discard(context.Background(), s.run.FD, dirName(id))
		return nil
	})
	sealed.Layer, sealed.Weight = id, d.Weight
	return sealed, s.addLayer(id, d)
}

// inUpper gives work the upper directory of the volume that has a path, and the path from there. No volume has
// a path in a read-only host directory.
func (t *Tree) inUpper(path string, work func(index, upper int, relative string) error) error {
	overlays, giveBack, err := t.borrow()
	if err != nil {
		return err
	}
	defer giveBack()
	index, relative := t.base.volumeOf(path)
	if index < 0 {
		return fsops.PathError("find the volume of", path, unix.EROFS)
	}
	return work(index, overlays[index].Upper, relative)
}

// Mutability describes the regular file at an absolute path that has no link in it.
func (t *Tree) Mutability(path string) (mutability copyout.Mutability) {
	s := t.service
	_ = t.inUpper(path, func(index, upper int, relative string) error {
		mutability.Overlaid, mutability.Mutable = true, s.mounter.Switchable // DeltaFS caches the pages itself
		fd, err := fsops.OpenBeneath(upper, relative, unix.O_PATH)
		if err != nil {
			return err
		}
		defer fsops.Close(fd)
		if mutability.Mutable, mutability.Untimed = true, s.times.Untimed; s.mounter.Switchable {
			return nil
		}
		if _, err := unix.Getxattr(fsops.ProcPath(fd), fsops.OverlayPrefix+"origin", nil); err == nil {
			mutability.CopiedUp = true
			return nil
		}
		// The copy of a file with several names has no such mark.
		stack, err := layer.OpenStack(s.run.FD, t.base.lowers(index, t.volumes[index].Layers))
		if err != nil {
			mutability.CopiedUp = true
			return err
		}
		defer stack.Close()
		return stack.InParent(relative, func(parent layer.Dir, name string) error {
			below, err := parent.Visible(name)
			mutability.CopiedUp = err != nil || below != nil && below.Stat.Nlink > 1
			return err
		})
	})
	return mutability
}

// OpenWritten reads a file of an upper directory from under the overlay, where no inotify watch sees it.
func (t *Tree) OpenWritten(path string) (fd int, err error) {
	fd = -1
	err = t.inUpper(path, func(_, upper int, relative string) (err error) {
		fd, err = fsops.OpenBeneath(upper, relative, unix.O_RDONLY|unix.O_NOATIME)
		return err
	})
	return fd, err
}
