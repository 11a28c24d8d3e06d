// Package source reads images from registries, archives and directories, and verifies all that it gives.
// It runs as the user, outside the store's namespace.
package source

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"

	"golang.org/x/sys/unix"

	"deltabox/golib/fault"
	"deltabox/golib/oci"
	"deltabox/golib/oci/unpack"
)

// Image is an open source.
type Image struct {
	oci.Description
	Kind   unpack.Kind
	Layers []Layer

	archive *archive
}

// Open reads what decides the image's id. A compressed archive is first expanded to a nameless file in scratch.
func Open(name Name, scratch string) (image *Image, err error) {
	if name.Kind == Reference {
		image, err = openRegistry(name)
	} else {
		image, err = openPath(name.Text, scratch)
	}
	if errors.Is(err, errNoImage) && name.ambiguous {
		return nil, fmt.Errorf("%w. To name the image in a registry, add its tag", err)
	} else if err != nil {
		return nil, err
	}
	image.Source = name.Text
	return image, nil
}

// Close ends the use of its layers.
func (i *Image) Close() {
	if i.archive != nil {
		i.archive.file.Close()
	}
}

// Size is the sum of its layers'.
func (i *Image) Size() (bytes int64) {
	for _, layer := range i.Layers {
		bytes += layer.size
	}
	return bytes
}

var errNoImage = invalid("it holds neither a root file system (bin, etc or usr), an OCI layout nor the output of `docker save`")

func openPath(path, scratch string) (*Image, error) {
	info, err := os.Stat(path)
	switch {
	case err != nil:
		return nil, unreadable(path, err)
	case info.IsDir() && isRoot(directory(path)):
		return openRootDirectory(path, scratch)
	case info.IsDir():
		return openBundle(directory(path))
	}
	archive, err := openArchive(path, scratch)
	if err != nil {
		return nil, err
	}
	var image *Image
	if isRoot(archive) {
		image, err = openRoot(archive.whole, archive.size)
	} else {
		image, err = openBundle(archive)
	}
	if err != nil {
		archive.file.Close()
		return nil, err
	}
	image.archive = archive
	return image, nil
}

func isRoot(files bundle) bool { return slices.ContainsFunc([]string{"bin", "etc", "usr"}, files.has) }

func invalid(format string, args ...any) error {
	return fault.New(fault.InvalidArgument, format, args...)
}

func failure(errno unix.Errno, format string, args ...any) error {
	return &fault.Error{Code: fault.OS, Errno: errno, Message: fmt.Sprintf(format, args...)}
}

func unreadable(path string, err error) error {
	if cause := new(fs.PathError); errors.As(err, &cause) {
		err = cause.Err
	}
	return fault.New(fault.OS, "read %q: %w", filepath.Clean(path), err)
}

// isExplained reports an error that already has its code, or a system call to blame.
func isExplained(err error) bool {
	flat := fault.From(err)
	return flat.Code != fault.Internal || flat.Errno != 0
}
