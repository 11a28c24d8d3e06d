// Package oci is the part of a store that holds unpacked container images. docs/images.md has the format.
//
// The helper links this package, so fetching and unpacking are in those below it.
package oci

import (
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"time"

	"golang.org/x/sys/unix"

	"deltabox/golib/fault"
	"deltabox/golib/sys/ids"
)

// IsID reports an image's id, which is safe as a file name.
var IsID = regexp.MustCompile(`^[0-9a-f]{64}$`).MatchString

// Description is what is recorded of an image when it is unpacked.
type Description struct {
	ID string `json:"id"`
	// Source is the reference or absolute path that it was unpacked from.
	Source     string    `json:"source"`
	Env        []string  `json:"env,omitempty"`
	WorkingDir string    `json:"working_dir,omitempty"`
	User       string    `json:"user,omitempty"`
	Created    time.Time `json:"created"` // when it was unpacked
	Bytes      int64     `json:"bytes"`   // on disk, without its Layers
	// Layers lie under its own root, the oldest first.
	Layers []SharedLayer `json:"layers,omitempty"`
	// Config is the object of that name in its OCI configuration. The records of earlier releases lack it.
	Config json.RawMessage `json:"config,omitempty"`
}

// Image is an unpacked image, which cannot be removed until it is closed.
type Image struct {
	Description
	// Dirs are the absolute paths of its own root and its layers, the newest first. An overlay of them shows its files.
	// No whiteout or attribute of overlayfs in them is an archive's own.
	Dirs []string

	lock *Lock
}

// Open must be called in the store's user namespace. The error for a missing image wraps fs.ErrNotExist.
func Open(store, id string) (*Image, error) {
	if !IsID(id) {
		return nil, fault.New(fault.InvalidArgument, "%q is not an image's id, which is 64 hexadecimal digits", id)
	}
	layout, err := LayoutOf(store)
	if err != nil {
		return nil, err
	}
	dir := layout.Path(UnpackedDir, Key(id))
	lock, err := LockDir(dir, unix.LOCK_SH)
	if errors.Is(err, fs.ErrNotExist) {
		dir = layout.TransientDir(id)
		lock, err = LockDir(dir, unix.LOCK_SH)
	}
	if errors.Is(err, fs.ErrNotExist) {
		return nil, fault.New(fault.OS, "the store has no image with the id %s: %w", id, unix.ENOENT)
	} else if err != nil {
		return nil, fmt.Errorf("open image %s: %w", id, err)
	}
	description, dirs, err := layout.inspect(dir, id)
	if err != nil {
		lock.Release()
		return nil, err
	}
	return &Image{Description: description, Dirs: dirs, lock: lock}, nil
}

// Close may be repeated.
func (i *Image) Close() { i.lock.Release() }

// Key names an image's directory, or a layer's. The owners of its files on disk depend on the mapping of ids.
func Key(id string) string { return id + "-" + ids.Tag() }

// Inspect gives an image's record and its Dirs, if all of those are there.
func (l Layout) Inspect(id string) (Description, []string, error) {
	return l.inspect(l.Path(UnpackedDir, Key(id)), id)
}

// TransientDir is that of an image on which one command of a build runs. It is never listed, and is swept once unlocked.
func (l Layout) TransientDir(id string) string { return l.Path(StagingDir, "transient-"+Key(id)) }

func (l Layout) inspect(dir, id string) (description Description, dirs []string, err error) {
	if description, err = Describe(dir, id); err != nil {
		return description, nil, err
	}
	layers := l.LayerDirs(description.Layers)
	for _, layer := range layers {
		if _, err := os.Lstat(layer); err != nil {
			return description, nil, fault.New(fault.CorruptCheckpoint, "image %s has lost a layer (%v): pull the image again", id, err)
		}
	}
	return description, append([]string{filepath.Join(dir, RootDir)}, layers...), nil
}

// Describe reads the record in an image's directory.
func Describe(dir, id string) (description Description, err error) {
	data, err := os.ReadFile(filepath.Join(dir, DescriptionFile))
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return description, fault.New(fault.OS, "read the record of image %s: %w", id, err)
	}
	if json.Unmarshal(data, &description) != nil || description.ID != id ||
		slices.ContainsFunc(description.Layers, func(layer SharedLayer) bool { return !IsID(layer.ID) }) {
		return Description{}, fault.New(fault.CorruptCheckpoint,
			"the record of image %s is damaged: pull the image again", id)
	}
	return description, nil
}
