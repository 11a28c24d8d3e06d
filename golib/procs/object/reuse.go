package object

import (
	"slices"
	"sync"
	"time"
	"weak"

	"golang.org/x/sys/unix"

	"deltabox/golib/sys/ptrace"
)

// To fill new shared memory costs by its size. So the memory of a generation that has ended is kept for a while, and
// the next restore writes only the pages that differ. That is done only where no process had a descriptor of the file,
// since then nothing but its data can have changed.

const (
	shelfLife = time.Minute
	// shelfShare divides contentsLimit.
	shelfShare = 4
	// mostOfOne is how many of one record's are kept. Quick rollbacks end several generations at once.
	mostOfOne = 4
)

// reusable is a memfd that a restore has made.
type reusable struct {
	fd   int
	kind memoryKind
	// charged is what the helper has filled. The rest counts against the limits of the sandbox that touched it.
	charged int64
	base    weak.Pointer[contents]
	stale   spans // where it may differ from base
	timer   *time.Timer
}

// memoryKind is what cannot be changed.
type memoryKind struct {
	name  string
	size  int64
	seals int
}

func (m *memory) kind() memoryKind { return memoryKind{m.name, m.size, m.seals} }

func (m *memory) isWorthReusing() bool {
	return m.size >= markFrom && m.seals&^(unix.F_SEAL_SEAL|unix.F_SEAL_EXEC) == 0
}

func (u *reusable) close() {
	if u != nil {
		unix.Close(u.fd)
	}
}

// shelf has those that no process maps, oldest first.
var shelf struct {
	sync.Mutex
	all []*reusable
}

// unshelve closes those that match.
func unshelve(matches func(*reusable) bool) {
	shelf.Lock()
	var gone []*reusable
	shelf.all = slices.DeleteFunc(shelf.all, func(u *reusable) bool {
		if !matches(u) {
			return false
		}
		gone = append(gone, u)
		return true
	})
	shelf.Unlock()
	for _, u := range gone {
		u.timer.Stop()
		u.close()
	}
}

// shelve drops the oldest when there are too many.
func (u *reusable) shelve() {
	var stat unix.Stat_t
	base, total, alike := u.base.Value(), u.charged, 1
	if base == nil || unix.Fstat(u.fd, &stat) != nil || stat.Blocks*512 > u.charged+markFrom {
		u.close()
		return
	}
	shelf.Lock()
	u.timer = time.AfterFunc(shelfLife, func() { unshelve(func(other *reusable) bool { return other == u }) })
	for _, other := range shelf.all {
		if total += other.charged; other.base == u.base {
			alike++
		}
	}
	shelf.all = append(shelf.all, u)
	shelf.Unlock()
	unshelve(func(other *reusable) bool {
		isAlike := other.base == u.base
		if total <= contentsLimit()/shelfShare && (!isAlike || alike <= mostOfOne && !base.released) {
			return false
		}
		if total -= other.charged; isAlike {
			alike--
		}
		return true
	})
}

// dropReusable frees what was kept for the restores of a record that has been released.
func (s *Set) dropReusable() {
	for _, held := range s.processes {
		for _, m := range held.mappings {
			if file, is := m.object.(*memoryFile); is && file.isWorthReusing() {
				shelf.Lock()
				file.released = true
				shelf.Unlock()
				unshelve(func(u *reusable) bool { return u.base.Value() == &file.contents })
			}
		}
	}
}

// takeReusable gives the one that differs least from the record, and where it does, or else nil.
func (m *memory) takeReusable() (best *reusable, differing spans) {
	shelf.Lock()
	defer shelf.Unlock()
	for _, u := range shelf.all {
		base := u.base.Value()
		if base == nil || u.kind != m.kind() {
			continue
		}
		if parts := u.stale.union(m.differences(base)).within(span{0, m.size}); best == nil || parts.size() < differing.size() {
			best, differing = u, parts
		}
	}
	if best != nil {
		best.timer.Stop()
		shelf.all = slices.DeleteFunc(shelf.all, func(u *reusable) bool { return u == best })
	}
	return best, differing
}

// reuse gives a memfd that equals the record, or -1.
func (m *memory) reuse(r *rebuilder) int {
	u, differing := m.takeReusable()
	if u == nil {
		return -1
	}
	written, err := m.writeWithin(u.fd, differing)
	for _, hole := range differing.without(written) {
		if err == nil {
			err = unix.Fallocate(u.fd, unix.FALLOC_FL_PUNCH_HOLE|unix.FALLOC_FL_KEEP_SIZE, hole.start, hole.size())
		}
	}
	if err != nil {
		u.close()
		return -1
	}
	r.scope.Tracker.report("restore.contents", written.size())
	return u.fd
}

// HasReusable reports whether Retire would save the next restore any work.
func (t *Tracker) HasReusable() bool {
	if t != nil {
		for _, file := range t.files {
			if file.own != nil && file.marked != nil {
				return true
			}
		}
	}
	return false
}

// Retire finds what the processes have written. They must never run again.
func (t *Tracker) Retire(leaders []*ptrace.Task) {
	t.review(leaders)
	for _, file := range t.files {
		if file.own != nil && file.marked != nil {
			// A mapping may have grown in place, and shrunk again.
			written, _ := file.findWritten()
			file.own.stale = written.union(spans{{endOf(file.marked), file.own.kind.size}})
		}
	}
}

// Close must come once every process has gone. ran says that they were ever let go.
func (t *Tracker) Close(ran bool) {
	if t == nil {
		return
	}
	for _, file := range t.files {
		if u := file.own; u != nil {
			if file.own, u.base = nil, file.base; !ran {
				u.stale = nil
			}
			u.shelve()
		}
	}
	t.forget(func(any) bool { return true })
}
