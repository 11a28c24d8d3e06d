package catalog

import (
	"context"
	"crypto/rand"
	"encoding/json"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"slices"

	"golang.org/x/sys/unix"

	"deltabox/golib/oci"
	"deltabox/golib/oci/unpack"
	"deltabox/golib/sys/fsops"
)

// Build is the layers that one build has found or made. None of them is collected until Close.
type Build struct {
	catalog *Catalog
	// dir tells a sweep that layers may have been left, and has the mount points.
	dir  *scratch
	held map[string]*oci.Lock // by id
	// changed says that a layer may have lost its last record, or never got one.
	changed bool
}

// NewBuild must be followed by Close.
func (c *Catalog) NewBuild() (*Build, error) {
	dir, err := newScratch(c.layout)
	if err != nil {
		return nil, err
	}
	return &Build{catalog: c, dir: dir, held: map[string]*oci.Lock{}}, nil
}

// Close leaves only the layers that a step's record or an image has.
func (b *Build) Close() {
	for _, lock := range b.held {
		lock.Release()
	}
	if b.changed {
		_ = b.catalog.collectLayers() // a later collection finds what is left
	}
	b.dir.discard()
}

// Dirs gives the directories of layers, the newest first.
func (b *Build) Dirs(layers ...oci.SharedLayer) []string { return b.catalog.layout.LayerDirs(layers) }

// Hold fails with fs.ErrNotExist if a layer has gone.
func (b *Build) Hold(layers ...oci.SharedLayer) error {
	for _, layer := range layers {
		if b.held[layer.ID] == nil {
			lock, err := oci.LockDir(b.Dirs(layer)[0], unix.LOCK_SH)
			if err != nil {
				return err
			}
			b.held[layer.ID] = lock
		}
	}
	return nil
}

// Recall gives what Remember was last told for a key, unless that has been freed.
func (b *Build) Recall(key string) (Stack, bool) {
	stack, found := readStep(b.catalog.stepFile(key))
	if !found || b.Hold(stack...) != nil {
		return nil, false
	}
	return stack, true
}

// Remember keeps held layers for later builds. A key has the form of an id.
func (b *Build) Remember(key string, stack Stack) error {
	b.changed = true
	return b.catalog.writeStep(key, stack)
}

// Step gives what is remembered for a key, unless that is to be made anew, or else remembers what work gives.
// It waits while another program is at the same step.
func (b *Build) Step(ctx context.Context, key string, anew bool, work func() (Stack, error)) (stack Stack, cached bool, err error) {
	claim, err := b.catalog.claimUnless(ctx, "step-"+oci.Key(key), func() (bool, error) {
		if !anew {
			stack, cached = b.Recall(key)
		}
		return cached, nil
	})
	if claim == nil {
		return stack, cached, err
	}
	defer claim.discard()
	if stack, err = work(); err == nil {
		err = b.Remember(key, stack)
	}
	return stack, false, err
}

func (b *Build) newName() string { return filepath.Join(b.dir.path, rand.Text()) }

// Mount gives the root of the files that some directories make up, the newest first. It lasts until it is closed.
func (b *Build) Mount(dirs []string) (int, error) {
	top := b.newName()
	if err := errors.Join(os.Mkdir(top, 0o755), os.Chmod(top, 0o755)); err != nil {
		return -1, err
	}
	if len(dirs) > 0 {
		if err := oci.Overlay(append([]string{top}, dirs...), ""); err != nil {
			return -1, err
		}
		defer func() { _ = unix.Unmount(top, unix.MNT_DETACH) }()
	}
	return fsops.OpenDir(unix.AT_FDCWD, top)
}

// write makes a directory of what fill changes on some layers, and gives its size on disk.
func (b *Build) write(dir string, on Stack, fill func(*unpack.Tree) error) (int64, error) {
	tree, err := unpack.New(dir, b.Dirs(on...)...)
	if err != nil {
		return 0, err
	}
	defer tree.Close()
	if err := fill(tree); err != nil {
		return 0, err
	}
	return tree.Finish()
}

// AddLayer puts what fill changes on top of a stack. If it changes nothing, there is no new layer.
func (b *Build) AddLayer(on Stack, fill func(*unpack.Tree) error, digest func(dir string) (string, error)) (Stack, error) {
	dir := b.newName()
	defer fsops.Discard(context.Background(), unix.AT_FDCWD, dir)
	var layer oci.SharedLayer
	var err error
	if layer.Bytes, err = b.write(dir, on, fill); err != nil {
		return nil, err
	}
	if entries, err := os.ReadDir(dir); err != nil || len(entries) == 0 {
		return on, err
	}
	if layer.Digest, err = digest(dir); err != nil {
		return nil, err
	}
	layer.ID = oci.ChainID(on.Top(), "sha256:"+layer.Digest)
	return append(slices.Clone(on), layer), b.offer(dir, layer)
}

// offer renames a directory into place, unless the store has that layer already.
func (b *Build) offer(dir string, layer oci.SharedLayer) error {
	b.changed = true
	if err := b.catalog.allowLayers(); err != nil {
		return err
	}
	for {
		if err := b.Hold(layer); !errors.Is(err, fs.ErrNotExist) {
			return err
		}
		lock, err := oci.LockDir(dir, unix.LOCK_SH)
		if err != nil {
			return err
		}
		if err = renameSynced(dir, b.Dirs(layer)[0]); err == nil {
			b.held[layer.ID] = lock
			return nil
		}
		if lock.Release(); !errors.Is(err, fs.ErrExist) {
			return err
		}
	}
}

// Transient makes an image that lasts until remove is called. What fill changes is in no layer.
func (b *Build) Transient(description oci.Description, fill func(*unpack.Tree) error) (id string, remove func(), err error) {
	dir := b.newName()
	if err := os.Mkdir(dir, 0o700); err != nil {
		return "", nil, err
	}
	lock, err := oci.LockDir(dir, unix.LOCK_SH)
	if err != nil {
		return "", nil, err
	}
	made := &scratch{dir, lock}
	description.ID = oci.ChainID("transient", dir)
	data, err := json.Marshal(description)
	if err == nil {
		_, err = b.write(filepath.Join(dir, oci.RootDir), description.Layers, fill)
	}
	if err == nil {
		err = os.WriteFile(filepath.Join(dir, oci.DescriptionFile), data, 0o600)
	}
	if err == nil {
		err = os.Rename(dir, b.catalog.layout.TransientDir(description.ID))
	}
	if err != nil {
		made.discard()
		return "", nil, err
	}
	made.path = b.catalog.layout.TransientDir(description.ID)
	return description.ID, made.discard, nil
}

// Publish adds an image that is held layers and nothing else, unless the store has it.
func (b *Build) Publish(ctx context.Context, description oci.Description) error {
	draft, err := b.catalog.Stage(ctx, description.ID)
	if draft == nil {
		return err
	}
	draft.layers = description.Layers
	return draft.Publish(description)
}
