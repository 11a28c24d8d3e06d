package catalog

import (
	"context"
	"crypto/rand"
	"errors"
	"io/fs"
	"os"
	"sync"
	"time"

	"golang.org/x/sys/unix"

	"deltabox/golib/oci"
	"deltabox/golib/sys/fsops"
)

// pollInterval paces the wait for another program's unpacking. A blocking lock would not do: the directory is
// renamed into place, and then locked by sandboxes for as long as they run.
const pollInterval = 20 * time.Millisecond

// scratch is a locked directory in the staging area. One that is not locked is a dead program's.
type scratch struct {
	path string
	lock *oci.Lock
}

var errTaken = errors.New("another program has the directory")

func claim(path string) (*scratch, error) {
	if err := os.Mkdir(path, 0o700); err != nil && !errors.Is(err, fs.ErrExist) {
		return nil, err
	}
	lock, err := oci.LockDir(path, unix.LOCK_EX|unix.LOCK_NB)
	if errors.Is(err, unix.EWOULDBLOCK) || errors.Is(err, fs.ErrNotExist) {
		return nil, errTaken
	} else if err != nil {
		return nil, err
	}
	return &scratch{path, lock}, nil
}

func newScratch(layout oci.Layout) (*scratch, error) {
	for {
		if made, err := claim(layout.Path(oci.StagingDir, rand.Text())); !errors.Is(err, errTaken) {
			return made, err
		}
	}
}

// discard leaves to a later sweep what cannot go now.
func (s *scratch) discard() {
	fsops.Discard(context.Background(), unix.AT_FDCWD, s.path)
	s.lock.Release()
}

// claimUnless gives an empty directory in which to make what has that name, or nil once there is no need to.
// It waits while another program has the directory.
func (c *Catalog) claimUnless(ctx context.Context, name string, isMade func() (bool, error)) (*scratch, error) {
	for {
		if made, err := isMade(); made || err != nil {
			return nil, err
		}
		dir, err := claim(c.layout.Path(oci.StagingDir, name))
		if err == nil {
			made, err := isMade() // it may have been published just before the claim
			if err = errors.Join(err, fsops.InDir(unix.AT_FDCWD, dir.path, fsops.Empty)); made || err != nil {
				dir.discard()
				return nil, err
			}
			return dir, nil
		} else if !errors.Is(err, errTaken) {
			return nil, err
		}
		select {
		case <-ctx.Done():
			return nil, ctx.Err()
		case <-time.After(pollInterval):
		}
	}
}

// Sweep removes what killed programs have left. One that left a layer without an image has left a directory here too.
func (c *Catalog) Sweep() {
	collect := sync.OnceValue(c.collectLayers)
	entries, _ := os.ReadDir(c.layout.Path(oci.StagingDir))
	for _, entry := range entries {
		path := c.layout.Path(oci.StagingDir, entry.Name())
		if lock, err := oci.LockDir(path, unix.LOCK_EX|unix.LOCK_NB); err == nil {
			// Files of another mapping of ids stay until a program that has it sweeps.
			_, _ = collect(), fsops.RemoveAll(unix.AT_FDCWD, path)
			lock.Release()
		}
	}
}
