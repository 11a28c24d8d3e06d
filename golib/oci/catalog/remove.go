package catalog

import (
	"crypto/rand"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"

	"golang.org/x/sys/unix"

	"deltabox/golib/fault"
	"deltabox/golib/oci"
	"deltabox/golib/sys/fsops"
	"deltabox/golib/sys/fsync"
	"deltabox/golib/vault/blocks"
)

// Remove refuses, with a Conflict, an image that a running program or a persisted checkpoint needs.
func (c *Catalog) Remove(id string) error {
	copies, err := c.copies()
	if err != nil {
		return err
	} else if len(copies[id]) == 0 {
		return ErrNotFound
	}
	for _, dir := range copies[id] {
		lock, err := lockUnused(dir)
		if errors.Is(err, fs.ErrNotExist) {
			return ErrNotFound
		} else if err != nil {
			return err
		}
		defer lock.Release()
	}
	// Only a program that has the image open can persist a checkpoint of it, so the answer stays true.
	if err := c.checkUnneeded(id); err != nil {
		return err
	}
	for file, name := range c.names() {
		if name.ID == id {
			_ = os.Remove(file)
		}
	}
	for _, dir := range copies[id] {
		description, _ := oci.Describe(dir, id) // a damaged one has no layers
		err = errors.Join(err, c.drop(dir, func() error {
			c.forgetStepsOn(dir, description.Layers)
			return c.collectLayers()
		}))
	}
	return err
}

func lockUnused(dir string) (*oci.Lock, error) {
	lock, err := oci.LockDir(dir, unix.LOCK_EX|unix.LOCK_NB)
	if errors.Is(err, unix.EWOULDBLOCK) {
		return nil, fault.New(fault.Conflict, "a running program has a sandbox or a checkpoint that uses it")
	}
	return lock, err
}

func (c *Catalog) checkUnneeded(id string) error {
	persisted, err := blocks.New(c.store).List()
	if err != nil {
		return fmt.Errorf("find the checkpoints that need it: %w", err)
	}
	var needing []string
	for _, metadata := range persisted {
		if metadata.Image == id {
			needing = append(needing, metadata.ID)
		}
	}
	if len(needing) > 0 {
		return fault.New(fault.Conflict, "persisted checkpoints need it: %s", strings.Join(needing, " "))
	}
	return nil
}

// drop removes a directory that the caller has locked. It is renamed first, so that half an image is never seen.
// between, unless it is nil, runs while the directory is still there to tell a sweep of unfinished work.
func (c *Catalog) drop(dir string, between func() error) (err error) {
	aside := c.layout.Path(oci.StagingDir, rand.Text())
	if err := os.Rename(dir, aside); err != nil {
		return err
	}
	if err := fsync.Path(filepath.Dir(dir)); err != nil {
		return err
	}
	if between != nil {
		err = between()
	}
	return errors.Join(err, fsops.RemoveAll(unix.AT_FDCWD, aside))
}

// dropDamaged makes room for an image whose directory is there without a whole record, or without a layer.
func (c *Catalog) dropDamaged(id string) error {
	lock, err := lockUnused(c.dirOf(id))
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	} else if err != nil {
		return err
	}
	defer lock.Release()
	return c.drop(c.dirOf(id), nil)
}
