package catalog

import (
	"context"
	"crypto/rand"
	"encoding/json"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"time"

	"golang.org/x/sys/unix"

	"deltabox/golib/oci"
	"deltabox/golib/oci/unpack"
	"deltabox/golib/sys/fsops"
	"deltabox/golib/sys/fsync"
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

// Sweep removes what killed programs have left.
func (c *Catalog) Sweep() {
	entries, _ := os.ReadDir(c.layout.Path(oci.StagingDir))
	for _, entry := range entries {
		path := c.layout.Path(oci.StagingDir, entry.Name())
		if lock, err := oci.LockDir(path, unix.LOCK_EX|unix.LOCK_NB); err == nil {
			_ = fsops.RemoveAll(unix.AT_FDCWD, path) // files of another mapping of ids stay until a program that has it sweeps
			lock.Release()
		}
	}
}

// Draft is an image that is being unpacked. It ends with either Publish or Discard.
type Draft struct {
	*unpack.Tree
	dir    *scratch
	target string
}

// Stage waits while another program unpacks the same image. It gives nil if the store then has it.
func (c *Catalog) Stage(ctx context.Context, id string) (*Draft, error) {
	for !c.Has(id) {
		dir, err := claim(c.layout.Path(oci.StagingDir, oci.Key(id)))
		if err == nil {
			return c.begin(id, dir)
		} else if !errors.Is(err, errTaken) {
			return nil, err
		}
		select {
		case <-ctx.Done():
			return nil, ctx.Err()
		case <-time.After(pollInterval):
		}
	}
	return nil, nil
}

func (c *Catalog) begin(id string, dir *scratch) (*Draft, error) {
	if c.Has(id) { // it was published just before the claim
		dir.discard()
		return nil, nil
	}
	draft := &Draft{dir: dir, target: c.dirOf(id)}
	err := errors.Join(fsops.InDir(unix.AT_FDCWD, dir.path, fsops.Empty), c.dropDamaged(id))
	if err == nil {
		draft.Tree, err = unpack.New(filepath.Join(dir.path, oci.RootDir))
	}
	if err != nil {
		dir.discard()
		return nil, err
	}
	return draft, nil
}

// Publish returns once the image would survive a loss of power. After a failure, the draft is discarded.
func (d *Draft) Publish(description oci.Description) error {
	if err := d.record(description); err != nil {
		d.Discard()
		return err
	}
	d.Close()
	d.dir.lock.Release()
	return fsync.Path(filepath.Dir(d.target))
}

func (d *Draft) record(description oci.Description) (err error) {
	if description.Bytes, err = d.Finish(); err != nil {
		return err
	}
	description.Created = time.Now().UTC()
	data, err := json.Marshal(description)
	if err != nil {
		return err
	}
	if err := errors.Join(writeSynced(filepath.Join(d.dir.path, oci.DescriptionFile), data), fsync.Path(d.dir.path)); err != nil {
		return err
	}
	return os.Rename(d.dir.path, d.target)
}

// Discard leaves nothing behind.
func (d *Draft) Discard() {
	d.Close()
	d.dir.discard()
}
