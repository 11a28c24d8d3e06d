package blocks

import (
	"errors"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sys/unix"
)

// Token names a moment in the history of the segments that this program has read or written. The zero Token is no moment.
type Token uint64

// Token gives the present moment. Take it before writing or verifying the blocks that it is to vouch for.
func (v *Vault) Token() Token {
	v.stamps.known.Range(func(number, _ any) bool {
		v.checkSegment(number.(uint32)) //nolint:forcetypeassert // the map's keys
		return true
	})
	return Token(v.stamps.changes.Load() + 1)
}

// UnchangedSince reports that, since the token, no segment that this program has read or written has been changed from
// outside it, and no block has been found damaged. It costs one stat for each such segment.
func (v *Vault) UnchangedSince(token Token) bool { return v.Token() == token }

// stamps is what the program knows of the segments that it has met.
type stamps struct {
	known   sync.Map // from a segment's number to its *segmentState
	changes atomic.Uint64
}

// stamp changes whenever a file does.
type stamp struct {
	inode        uint64
	size         int64
	mtime, ctime unix.Timespec
}

func stampOf(stat *unix.Stat_t) stamp { return stamp{stat.Ino, stat.Size, stat.Mtim, stat.Ctim} }

// segmentState lasts until the segment is changed from outside. Then a new one takes its place, with nothing verified.
type segmentState struct {
	number uint32
	path   string
	// verified has a bit for each page that is a whole block, and that this program has written or verified.
	verified [segmentSize / BlockSize / 64]atomic.Uint64

	mu    sync.Mutex // held through the program's own changes; guards stamp
	stamp stamp
}

// coarsestTick bounds the step in which a filesystem's times advance.
const coarsestTick = time.Second

// backdate makes sure that the next write changes the stamp. Before Linux 6.13, two writes in one tick get the same time.
func backdate(path string) error {
	past := unix.NsecToTimespec(time.Now().Add(-2 * coarsestTick).UnixNano())
	return unix.UtimesNano(path, []unix.Timespec{{Nsec: unix.UTIME_OMIT}, past})
}

func (s *segmentState) restamp() error {
	var stat unix.Stat_t
	err := unix.Stat(s.path, &stat)
	if err == nil && time.Since(time.Unix(stat.Mtim.Unix())).Abs() <= coarsestTick {
		err = errors.Join(backdate(s.path), unix.Stat(s.path, &stat))
	}
	if s.stamp = stampOf(&stat); err != nil {
		s.stamp = stamp{} // which no file has
	}
	return err
}

// isCurrent needs mu.
func (s *segmentState) isCurrent() bool {
	var stat unix.Stat_t
	return unix.Stat(s.path, &stat) == nil && stampOf(&stat) == s.stamp
}

// distrust forgets what has been verified in a segment, and ends every Token.
func (v *Vault) distrust(s *segmentState) {
	v.stamps.changes.Add(1)
	v.stamps.known.CompareAndDelete(s.number, s)
}

// checkSegment gives the state of a segment that is known and unchanged, or else nil.
func (v *Vault) checkSegment(number uint32) *segmentState {
	found, _ := v.stamps.known.Load(number)
	s, _ := found.(*segmentState)
	if s == nil {
		return nil
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	if now, _ := v.stamps.known.Load(number); now != found {
		return nil
	}
	if !s.isCurrent() {
		v.distrust(s)
		return nil
	}
	return s
}

// meetSegment must come before any of a segment's blocks is read.
func (v *Vault) meetSegment(number uint32) *segmentState {
	if s := v.checkSegment(number); s != nil {
		return s
	}
	s := &segmentState{number: number, path: v.path(blocksDir, segmentName(number))}
	_ = s.restamp() // then it is never current
	known, _ := v.stamps.known.LoadOrStore(number, s)
	return known.(*segmentState) //nolint:forcetypeassert // the map's values
}

// changeSegment runs a change that leaves every block in use as it is, so that it is not taken for one from outside.
func (v *Vault) changeSegment(number uint32, change func() error) error {
	found, _ := v.stamps.known.Load(number)
	s, _ := found.(*segmentState)
	if s == nil {
		return change()
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	if !s.isCurrent() {
		v.distrust(s)
	}
	err := change()
	if errors.Is(s.restamp(), unix.ENOENT) { // no block in it was in use
		v.stamps.known.CompareAndDelete(number, s)
	}
	return err
}

// appendToSegment runs the write of new blocks at an offset. If they are whole pages, they count as verified.
func (v *Vault) appendToSegment(number, offset uint32, size int, wholePages bool, write func() error) error {
	s := v.meetSegment(number)
	err := v.changeSegment(number, write)
	for page := offset / BlockSize; err == nil && wholePages && size > 0; page, size = page+1, size-BlockSize {
		s.setVerified(page)
	}
	return err
}

func (s *segmentState) setVerified(page uint32) { s.verified[page/64].Or(1 << (page % 64)) }

func (s *segmentState) isVerified(first, count int) bool {
	for end := first + count; first < end; {
		bits := min(end-first, 64-first%64)
		if wanted := (uint64(1)<<bits - 1) << (first % 64); s.verified[first/64].Load()&wanted != wanted {
			return false
		}
		first += bits
	}
	return true
}
