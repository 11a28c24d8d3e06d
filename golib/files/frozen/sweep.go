package frozen

import (
	"context"
	"errors"
	"io/fs"
	"os"
	"time"

	"golang.org/x/sys/unix"

	"deltabox/golib/log"
	"deltabox/golib/sys/fsops"
)

// idleLimit is how long a copy stays, unused, that nothing holds but that may well be asked for again.
const idleLimit = 14 * 24 * time.Hour

// candidate is a copy, as a sweep sees it.
type candidate struct {
	about
	name    string
	used    time.Time
	wasHeld bool
	holders []string
}

func (p Pool) candidate(name string) (c candidate) {
	c.name = name
	_ = read(p.path(name, aboutName), &c.about) // one that is not whole has no root
	if info, err := os.Stat(p.path(name)); err == nil {
		c.used = info.ModTime()
	}
	entries, err := os.ReadDir(p.path(name, holdersName))
	c.wasHeld = !errors.Is(err, fs.ErrNotExist)
	for _, entry := range entries {
		c.holders = append(c.holders, p.path(name, holdersName, entry.Name()))
	}
	return c
}

// Sweep removes the copies that nothing uses or holds, but for the latest of each Python that the host still has.
// One that has been held stays for a while unless thorough is set: its store may have been copied, or its archive moved.
func (p Pool) Sweep(ctx context.Context, thorough bool) {
	var all []candidate
	latest, links := map[string]time.Time{}, map[uint64]uint64{}
	for _, name := range p.names() {
		c := p.candidate(name)
		if all = append(all, c); c.used.After(latest[c.Series]) {
			latest[c.Series] = c.used
		}
		for _, holder := range c.holders {
			if stat, err := fsops.Stat(unix.AT_FDCWD, holder); err == nil && !fsops.IsSymlink(&stat) {
				links[stat.Ino]++
			}
		}
	}
	for _, c := range all {
		if ctx.Err() != nil {
			return
		}
		strongest := unclaimed
		for _, holder := range c.holders {
			strongest = max(strongest, claimOf(holder, links))
		}
		_, errRoot := os.Stat(c.Root)
		mayBeWanted := errRoot == nil && c.used.Equal(latest[c.Series]) || c.wasHeld && !thorough || strongest == doubtful
		if strongest == held || mayBeWanted && time.Since(c.used) < idleLimit {
			continue
		}
		if dir, err := p.lock(c.name, unix.LOCK_EX); err == nil {
			if p.candidate(c.name).used.Equal(c.used) { // else it has been used, and perhaps held, meanwhile
				p.remove(c.name, dir)
			}
			unlock(dir)
		}
	}
}

// remove needs the copy's lock.
func (p Pool) remove(name string, dir int) {
	if err := unix.Unlinkat(dir, aboutName, 0); err == nil {
		log.Failure(context.Background(), "remove a copy of the host's Python", unix.Fsync(dir))
	}
	fsops.Discard(context.Background(), unix.AT_FDCWD, p.path(name))
}
