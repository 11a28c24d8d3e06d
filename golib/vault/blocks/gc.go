package blocks

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"slices"
	"strconv"
	"strings"
	"sync"
	"time"

	"golang.org/x/sys/unix"

	"deltabox/golib/fault"
	"deltabox/golib/log"
)

const (
	// gcDelay lets one GC serve a burst of releases.
	gcDelay = 500 * time.Millisecond
	// restFactor keeps GCs, which stop every writer, to a small share of the time.
	restFactor = 20
)

// gcSchedule schedules the GCs that nobody asks for.
type gcSchedule struct {
	running     sync.Mutex // held through one; guards lastFailure
	lastFailure string

	mu      sync.Mutex // guards the rest
	timer   *time.Timer
	rest    time.Duration
	stopped bool
}

// GCSoon has a GC run in the background.
func (v *Vault) GCSoon() {
	c := &v.schedule
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.timer == nil && !c.stopped {
		c.timer = time.AfterFunc(max(gcDelay, c.rest), v.Settle)
	}
}

// takeDue reports whether a GC was waiting.
func (c *gcSchedule) takeDue() bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	due := c.timer != nil
	if due {
		c.timer.Stop()
	}
	c.timer = nil
	return due
}

func (c *gcSchedule) stop() {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.stopped = true
}

// Settle runs now the GC that is waiting. Its failure is a warning, unless the last one failed alike.
func (v *Vault) Settle() {
	c := &v.schedule
	c.running.Lock()
	defer c.running.Unlock()
	defer fault.Recover(new(error)) // a timer calls it
	if !c.takeDue() {
		return
	}
	_, err := v.gc(unix.LOCK_EX)
	// The user may remove the whole store at any time.
	if failure := fmt.Sprint(err); failure != c.lastFailure && !errors.Is(err, fs.ErrNotExist) {
		c.lastFailure = failure
		log.Failure(context.Background(), "the vault's background GC", err)
	}
}

// Recover schedules a GC if a program has died and left garbage.
func (v *Vault) Recover() {
	if _, ended, _ := v.programs(); len(ended) > 0 {
		v.GCSoon()
	}
}

// GC frees every block that no record and no pin leads to, and gives the bytes freed.
func (v *Vault) GC() (int64, error) {
	v.schedule.takeDue()
	return v.gc(unix.LOCK_EX)
}

func (v *Vault) gc(how int) (freed int64, err error) {
	if made, err := v.exists(); !made || err != nil {
		return 0, err
	}
	defer log.Step(context.Background(), "gc")(&err)
	unlock, err := v.lock(how)
	if err != nil {
		return 0, err
	}
	defer unlock()
	defer func(start time.Time) {
		v.schedule.mu.Lock()
		defer v.schedule.mu.Unlock()
		v.schedule.rest = restFactor * time.Since(start)
	}(time.Now())
	pinned, ended, err := v.programs()
	if err != nil {
		return 0, err
	}
	live, err := v.mark(pinned)
	if err != nil {
		return 0, err
	}
	if freed, err = v.sweep(live); err != nil {
		return freed, err
	}
	for _, path := range slices.Concat(ended, v.drafts(), v.deadHints(live)) {
		_ = os.Remove(path) // the next GC tries again
	}
	v.writing.Lock()
	defer v.writing.Unlock()
	maps.DeleteFunc(v.index, func(_ uint32, ref Ref) bool { return !live.covers(ref) })
	v.dropRemovedSegments()
	return freed, nil
}

func (v *Vault) drafts() (paths []string) {
	for _, dir := range []string{"", recordsDir} {
		entries, _ := os.ReadDir(v.path(dir))
		for _, entry := range entries {
			if strings.HasPrefix(entry.Name(), draftPrefix) {
				paths = append(paths, v.path(dir, entry.Name()))
			}
		}
	}
	return paths
}

// livePages says, for each segment, which of its pages hold part of a block that is needed.
type livePages map[uint32]*[segmentSize / BlockSize]bool

func (r Ref) pages() (first, last int) {
	const count = segmentSize / BlockSize
	return int(r.offset) / BlockSize % count, (int(r.offset) + int(r.size) - 1) / BlockSize % count
}

func (l livePages) covers(ref Ref) bool {
	first, last := ref.pages()
	return l[ref.segment] != nil && l[ref.segment][first] && l[ref.segment][last]
}

// mark fails if anything cannot be followed: what lies behind it may be somebody's only copy.
func (v *Vault) mark(pinned []Ref) (livePages, error) {
	records, broken, err := v.records()
	if err != nil {
		return nil, err
	}
	live, seen := livePages{}, map[place]bool{}
	enter := func(ref Ref) bool {
		if live[ref.segment] == nil {
			live[ref.segment] = new([segmentSize / BlockSize]bool)
		}
		first, last := ref.pages()
		live[ref.segment][first], live[ref.segment][last] = true, true
		if !ref.table || seen[ref.place] {
			return false
		}
		seen[ref.place] = true
		return true
	}
	return live, v.Read(func(r *Reader) error {
		for _, persisted := range records {
			if err := r.visit(persisted.root, enter); err != nil {
				broken[persisted.metadata.ID] = err
			}
		}
		for id, err := range broken {
			return fault.New(fault.From(err).Code, "nothing is collected until checkpoint %s is repaired or removed: %w", id, err)
		}
		for _, root := range pinned {
			if err := r.visit(root, enter); err != nil {
				return fmt.Errorf("nothing is collected while a running program holds a damaged checkpoint: %w", err)
			}
		}
		return nil
	})
}

func (v *Vault) sweep(live livePages) (freed int64, err error) {
	entries, err := os.ReadDir(v.path(blocksDir))
	for _, entry := range entries {
		number, parseErr := strconv.ParseUint(entry.Name(), 16, 32)
		if parseErr != nil {
			continue
		}
		path := v.path(blocksDir, entry.Name())
		before := allocated(path)
		if pages := live[uint32(number)]; pages == nil {
			err = errors.Join(err, v.changeSegment(uint32(number), func() error { return os.Remove(path) }))
		} else {
			err = errors.Join(err, v.punch(uint32(number), pages[:]))
		}
		freed += max(before-allocated(path), 0)
	}
	return freed, err
}

func allocated(path string) int64 {
	var stat unix.Stat_t
	_ = unix.Stat(path, &stat)
	return stat.Blocks * 512
}

// punch turns a segment's dead pages into holes. Nothing moves, so no reference changes.
func (v *Vault) punch(number uint32, live []bool) error {
	path := v.path(blocksDir, segmentName(number))
	file, err := os.OpenFile(path, os.O_WRONLY, 0)
	if err != nil {
		return err
	}
	defer file.Close()
	fd := int(file.Fd())
	for start := 0; start < len(live); {
		if live[start] {
			start++
			continue
		}
		data, err := unix.Seek(fd, int64(start)*BlockSize, unix.SEEK_DATA)
		if errors.Is(err, unix.ENXIO) {
			break
		}
		start = max(start, int(data/BlockSize))
		end := start
		for end < len(live) && !live[end] {
			end++
		}
		if err == nil && end > start {
			err = v.changeSegment(number, func() error {
				return unix.Fallocate(fd, unix.FALLOC_FL_PUNCH_HOLE|unix.FALLOC_FL_KEEP_SIZE, int64(start)*BlockSize, int64(end-start)*BlockSize)
			})
		}
		if err != nil {
			return fmt.Errorf("free part of %s: %w", path, err)
		}
		start = end
	}
	return nil
}
