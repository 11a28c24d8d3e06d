package filesd

import (
	"context"
	"runtime"
	"slices"
	"strconv"
	"sync"
	"sync/atomic"

	"golang.org/x/sys/unix"

	"deltabox/golib/files/copyout"
	"deltabox/golib/files/deltas"
	"deltabox/golib/files/filesrpc"
	"deltabox/golib/files/reserve"
	"deltabox/golib/sys/fsops"
)

const (
	// maxLeftovers is for each origin. A rollback mounts before it unmounts, and so does each renewal of a spare.
	maxLeftovers = 3
	// roomForLeftover is how many times its size the disk must have free.
	roomForLeftover = 8
)

// leftover is a large file of an overlay that has gone. Another mount mends it, and so need not copy the whole.
type leftover struct {
	largeFile
	base filesrpc.ID
	path string // in its volume

	surveyed atomic.Bool // stray is known
	mu       sync.Mutex  // guards the rest
	name     string      // in the run directory
	stray    deltas.Extents
	taken    bool
}

type leftovers struct {
	mu   sync.Mutex
	all  []*leftover
	last uint64
}

// salvage takes the large files of an upper directory that nothing can reach any more.
func (s *Service) salvage(base filesrpc.ID, upper int, files *largeFiles) {
	for path, f := range files.all() {
		_ = inParent(upper, path, func(dir int, name string) error { // it may have been removed
			stat, err := fsops.Stat(dir, name)
			if err == nil && s.isLarge(path, &stat) && reserve.Free(s.run.Path).Bytes/roomForLeftover > stat.Size+reserve.Size.Bytes {
				left := &leftover{largeFile: f, base: base, path: path}
				left.surveyed.Store(!f.doubtful && f.stamp == copyout.StampOf(&stat))
				s.addLeftover(left, dir, name)
			}
			return err
		})
	}
}

func (s *Service) addLeftover(left *leftover, dir int, name string) {
	x := &s.leftovers
	x.mu.Lock()
	defer x.mu.Unlock()
	alike := 0
	for _, other := range x.all {
		if other.origin == left.origin && other.base == left.base {
			alike++
		}
	}
	_, errOrigin := fsops.Stat(s.run.FD, left.origin)
	_, errBase := s.base(left.base)
	x.last++
	left.name = "leftover." + strconv.FormatUint(x.last, 36)
	if alike >= maxLeftovers || errOrigin != nil || errBase != nil || unix.Renameat(dir, name, s.run.FD, left.name) != nil {
		return
	}
	if x.all = append(x.all, left); !left.surveyed.Load() {
		s.removals.Add(func() { s.surveyLeftover(left) })
	}
}

// surveyLeftover finds what its sandbox wrote after the last checkpoint. If it cannot, the mount that takes it does.
func (s *Service) surveyLeftover(left *leftover) {
	left.mu.Lock()
	defer left.mu.Unlock()
	if left.taken {
		return
	}
	last, err := left.open(s.run.FD)
	if err != nil {
		return
	}
	defer last.Close()
	fd, err := fsops.OpenRead(s.run.FD, left.name, 0)
	defer fsops.Close(fd)
	stat, errStat := fsops.Stat(fd, "")
	if err == nil && errStat == nil {
		left.stray, err = last.Compare(fd, stat.Size, 1, &s.origins)
		left.surveyed.Store(err == nil)
	}
}

// hasLeftover is a quick look, for a caller that has yet to find the origin.
func (s *Service) hasLeftover(base filesrpc.ID, path string) bool {
	s.leftovers.mu.Lock()
	defer s.leftovers.mu.Unlock()
	return slices.ContainsFunc(s.leftovers.all, func(left *leftover) bool { return left.base == base && left.path == path })
}

// takeLeftover gives nil if there is none.
func (s *Service) takeLeftover(base filesrpc.ID, origin string) (best *leftover) {
	x := &s.leftovers
	x.mu.Lock()
	defer x.mu.Unlock()
	for _, left := range x.all {
		if left.base == base && left.origin == origin && (best == nil || left.surveyed.Load()) {
			best = left
		}
	}
	x.all = slices.DeleteFunc(x.all, func(left *leftover) bool { return left == best })
	return best
}

// mend makes a leftover that has been taken into a version.
func (s *Service) mend(left *leftover, into *deltas.Version) error {
	left.mu.Lock()
	defer left.mu.Unlock()
	left.taken = true
	fd, err := fsops.OpenBeneath(s.run.FD, left.name, unix.O_RDWR|unix.O_NOATIME)
	if err != nil {
		return err
	}
	defer fsops.Close(fd)
	stat, err := fsops.Stat(fd, "")
	if err != nil {
		return err
	}
	if left.surveyed.Load() {
		return into.Mend(fd, left.stray, into.Since(left.chain, min(left.size, stat.Size)))
	}
	differing, err := into.Compare(fd, stat.Size, runtime.GOMAXPROCS(0), &s.origins)
	if err != nil {
		return err
	}
	return into.Mend(fd, differing, deltas.Between(stat.Size, into.Size()))
}

// dropLeftovers removes those that unwanted is true of.
func (s *Service) dropLeftovers(unwanted func(*leftover) bool) {
	var names []string
	s.leftovers.mu.Lock()
	s.leftovers.all = slices.DeleteFunc(s.leftovers.all, func(left *leftover) bool {
		if unwanted(left) {
			names = append(names, left.name)
		}
		return unwanted(left)
	})
	s.leftovers.mu.Unlock()
	for _, name := range names {
		fsops.Discard(context.Background(), s.run.FD, name)
	}
}

// handOver offers the next mounts a file that a seal has moved to a name in the run directory. It gives the way back.
func (s *Service) handOver(from *largeFiles, path, name string) (takeBack func() error) {
	left := &leftover{name: name}
	s.leftovers.mu.Lock()
	defer s.leftovers.mu.Unlock()
	if from.handed == nil {
		from.handed = map[string]*leftover{}
	}
	from.handed[path] = left
	return func() error {
		s.takeHanded(from, path)
		left.mu.Lock()
		defer left.mu.Unlock()
		return fsops.PathError("take back", path, unix.Renameat(s.run.FD, left.name, s.run.FD, name))
	}
}

// takeHanded gives nil if there is none. from may be nil.
func (s *Service) takeHanded(from *largeFiles, path string) *leftover {
	if from == nil {
		return nil
	}
	s.leftovers.mu.Lock()
	defer s.leftovers.mu.Unlock()
	defer delete(from.handed, path)
	return from.handed[path]
}

// adopt moves a leftover into the upper directory. The overlay must not have looked the name up yet.
func (l *lockedVolume) adopt(left *leftover, path string) error {
	left.mu.Lock()
	defer left.mu.Unlock()
	err := inParent(l.root, path, func(dir int, _ string) error { return triggerCopyUp(dir, directory) })
	if err != nil {
		return err
	}
	return inParent(l.upper, path, func(dir int, name string) error {
		return fsops.KeepingTimes(dir, func() error {
			err := unix.Renameat2(l.service.run.FD, left.name, dir, name, unix.RENAME_NOREPLACE)
			if err == nil {
				left.name = l.overlays[l.index].UpperName() + "/" + path
			}
			return fsops.PathError("put in place", path, err)
		})
	})
}
