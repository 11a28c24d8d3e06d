package filesd

import (
	"context"
	"runtime/debug"
	"slices"
	"strconv"
	"sync/atomic"

	"golang.org/x/sys/unix"

	"deltabox/golib/files/filesrpc"
	"deltabox/golib/files/frozen"
	"deltabox/golib/files/installed"
	"deltabox/golib/files/overlay"
	"deltabox/golib/log"
	"deltabox/golib/sys/fsops"
	"deltabox/golib/wire"
)

// frozenDir is a copy of part of the host's Python, as this service's bases use it.
type frozenDir struct {
	*frozen.Copy
	selection *installed.Selection
	name      string // in the run directory
	users     atomic.Int32
}

// frozenDirs knows which copies still show what the host has.
type frozenDirs struct {
	pool atomic.Pointer[frozen.Pool]
	last atomic.Uint64
	// unchanged is what the engine last said of the watches that it has.
	unchanged atomic.Pointer[map[string]string]

	turn    chan struct{}         // held while a copy is looked for or made; guards the rest
	watches []*frozen.Watch       // until the engine takes them
	current map[string]*frozenDir // by series
}

func (s *Service) registerFrozen(server *wire.Server) {
	s.frozen.unchanged.Store(&map[string]string{})
	filesrpc.UseStateDir.HandleInOrder(server, s.useStateDir)
	filesrpc.Unchanged.HandleInOrder(server, func(copies map[string]string) { s.frozen.unchanged.Store(&copies) })
	filesrpc.TakeWatches.HandleWithFiles(server, s.handOverWatches)
}

func (s *Service) handOverWatches(context.Context, wire.None) (all []frozen.Watched, fds []int, _ error) {
	s.frozen.turn <- struct{}{}
	defer func() { <-s.frozen.turn }()
	for _, watch := range s.frozen.watches {
		if fd := watch.HandOver(); fd >= 0 {
			all, fds = append(all, watch.Watched), append(fds, fd)
		}
	}
	s.frozen.watches = nil
	return all, fds, nil
}

// useStateDir comes before any other call.
func (s *Service) useStateDir(dir string) {
	pool := frozen.PoolFor(s.run.Store, dir)
	s.frozen.pool.Store(&pool)
	s.sweepSoon()
}

func (s *Service) pool() frozen.Pool { return *s.frozen.pool.Load() }

func (s *Service) sweepSoon() { s.sweeps.Add(func() { s.pool().Sweep(s.open, false) }) }

// Sweep removes the frozen copies that nothing needs.
func (s *Service) Sweep() {
	s.sweeps.Add(func() { s.pool().Sweep(s.open, true) })
	s.sweeps.Wait()
}

// adopt takes over a copy, and gives it a name in the run directory.
func (s *Service) adopt(opened *frozen.Copy, selection *installed.Selection) (*frozenDir, error) {
	dir := &frozenDir{Copy: opened, selection: selection, name: "frozen." + strconv.FormatUint(s.frozen.last.Add(1), 36)}
	if err := unix.Symlinkat(opened.Tree(), s.run.FD, dir.name); err != nil {
		opened.Close()
		return nil, fsops.PathError("link", opened.Tree(), err)
	}
	dir.users.Store(1)
	return dir, nil
}

func (s *Service) release(dir *frozenDir) {
	if dir.users.Add(-1) > 0 {
		return
	}
	s.mounter.Forget(dir.name)
	s.links.forget(dir.name)
	_ = unix.Unlinkat(s.run.FD, dir.name, 0)
	dir.Unhold()
	dir.Close()
	s.sweepSoon()
}

// copyFor gives the base's copy of a selection. If it has none, it gets one of what the host has now.
func (s *Service) copyFor(ctx context.Context, b *base, selection *installed.Selection) (*frozenDir, error) {
	series := frozen.Series(selection)
	for _, dir := range b.copies {
		if frozen.Series(dir.selection) == series {
			return dir, nil
		}
	}
	select {
	case s.frozen.turn <- struct{}{}:
		defer func() { <-s.frozen.turn }()
	case <-ctx.Done():
		return nil, ctx.Err()
	}
	dir, err := s.currentCopy(ctx, series, selection)
	if err != nil {
		return nil, err
	}
	dir.users.Add(1)
	b.copies = append(b.copies, dir)
	return dir, nil
}

// catchUp puts a base that nothing has used on the present copies, if those have only gained parts.
func (s *Service) catchUp(id filesrpc.ID) (added bool, err error) {
	old, err := s.base(id)
	if err != nil {
		return false, err
	}
	next, present := *old, &base{}
	defer s.closeBase(present)
	next.volumes = slices.Clone(old.volumes)
	for i := range next.volumes {
		v := &next.volumes[i]
		if v.frozen == nil {
			continue
		}
		dir, err := s.copyFor(s.open, present, v.frozen.selection)
		if err != nil || dir != v.frozen && v.frozen.Parts.FirstMissingIn(dir.Parts) != "" {
			return false, err
		}
		if len(dir.Parts) > len(v.frozen.Parts) {
			v.frozen, v.baseDirs, v.reusable = dir, slices.Concat([]string{dir.name}, v.baseDirs[1:]), &overlay.Reusable{}
			added = true
		}
	}
	if !added {
		return false, nil
	}
	for i, v := range old.volumes {
		if v.reusable != next.volumes[i].reusable {
			s.mounter.Discard(v.reusable)
		}
	}
	next.copies, present.copies = slices.Concat(old.copies, present.copies), nil // its first view is still on the old ones
	s.addBase(id, &next)
	return true, nil
}

// currentCopy needs the turn.
func (s *Service) currentCopy(ctx context.Context, series string, selection *installed.Selection) (*frozenDir, error) {
	f := &s.frozen
	name, last := f.unchangedCopy(series), f.current[series]
	if last != nil && last.Name == name && last.IsThere() {
		return last, nil
	}
	taken := s.pool().Reopen(ctx, name)
	if taken == nil {
		var err error
		if taken, err = s.scan(ctx, selection); err != nil {
			return nil, err
		}
	}
	if last != nil && last.Name == taken.Name && last.IsThere() {
		taken.Close()
		return last, nil
	}
	dir, err := s.adopt(taken, selection)
	if err != nil {
		return nil, err
	}
	if f.current[series] = dir; last != nil {
		s.release(last)
	}
	return dir, nil
}

// unchangedCopy gives the name of the copy that is known to show what the host has, or "". It needs the turn.
func (f *frozenDirs) unchangedCopy(series string) string {
	f.watches = slices.DeleteFunc(f.watches, (*frozen.Watch).Changed)
	for _, watch := range f.watches {
		if watch.Series == series {
			return watch.Copy
		}
	}
	return (*f.unchanged.Load())[series]
}

// scan needs the turn.
func (s *Service) scan(ctx context.Context, selection *installed.Selection) (_ *frozen.Copy, err error) {
	defer log.Step(ctx, "scan the host's Python")(&err)
	watch := frozen.NewWatch(selection)
	taken, err := s.pool().Take(ctx, *selection, installed.Observer{Skip: s.isStore, Reading: watch.Reading})
	s.sweeps.Add(debug.FreeOSMemory) // a scan leaves tens of megabytes, and an idle helper collects nothing
	if err != nil {
		watch.Close()
		return nil, err
	}
	watch.Scanned(taken)
	s.frozen.watches = slices.Insert(s.frozen.watches, 0, watch)
	return taken, nil
}

func (s *Service) closeFrozen() {
	s.frozen.turn <- struct{}{}
	defer func() { <-s.frozen.turn }()
	for _, watch := range s.frozen.watches {
		watch.Close()
	}
	for _, dir := range s.frozen.current {
		s.release(dir)
	}
	clear(s.frozen.current)
}
