package source

import (
	"cmp"
	"errors"
	"io"
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strings"

	"golang.org/x/sys/unix"

	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/tarball"

	"deltabox/golib/oci"
)

// bundle is the files of an OCI layout or of `docker save`: in an archive or in a directory.
type bundle interface {
	has(name string) bool
	open(name string) (stream io.ReadCloser, size int64, err error)
}

func openBundle(files bundle) (*Image, error) {
	switch {
	case files.has("manifest.json"): // Docker writes an index too, which may list what it did not save
		return openSaved(layout{files})
	case files.has("index.json"):
		index, err := readDocument(layout{files}.file, "index.json")
		if err == nil {
			err = checkOneImage(index)
		}
		if err != nil {
			return nil, err
		}
		return openManifest(layout{files}, index)
	default:
		return nil, errNoImage
	}
}

func lacks(name string) error { return invalid("it is incomplete: it lacks %q", name) }

type layout struct{ bundle }

func (l layout) file(name string) (io.ReadCloser, error) {
	stream, _, err := l.open(name)
	return stream, err
}

func (l layout) manifest(digest string) (io.ReadCloser, error) { return l.blob(digest) }

func (l layout) blob(digest string) (io.ReadCloser, error) {
	return l.file("blobs/" + strings.Replace(digest, ":", "/", 1))
}

// openSaved reads what `docker save` writes.
func openSaved(files layout) (*Image, error) {
	only, err := onlySaved(files)
	if err != nil {
		return nil, err
	}
	data, err := readDocument(files.file, only.Config)
	if err != nil {
		return nil, err
	}
	named := strings.TrimSuffix(strings.TrimPrefix(path.Base(only.Config), "sha256:"), ".json")
	if oci.IsID(named) && digestOfBytes(data).Hex != named {
		return nil, badDigest(v1.Hash{Algorithm: "sha256", Hex: named}, digestOfBytes(data))
	}
	layers := make([]Layer, len(only.Layers))
	for i, name := range only.Layers {
		stream, size, err := files.open(name)
		if err != nil {
			return nil, err
		}
		stream.Close()
		layers[i] = Layer{open: func() (io.ReadCloser, error) { return files.file(name) }, size: size}
	}
	return configure(data, layers)
}

func onlySaved(files layout) (tarball.Descriptor, error) {
	var all tarball.Manifest
	data, err := readDocument(files.file, "manifest.json")
	if err == nil {
		err = decode("manifest.json", data, &all)
	}
	all = slices.CompactFunc(all, func(a, b tarball.Descriptor) bool { return a.Config == b.Config })
	switch {
	case err != nil:
		return tarball.Descriptor{}, err
	case len(all) == 0:
		return tarball.Descriptor{}, invalid("its manifest.json lists no image")
	case len(all) == 1:
		return all[0], nil
	}
	var names []string
	for _, one := range all {
		names = append(names, cmp.Or(strings.Join(one.RepoTags, " "), one.Config))
	}
	return tarball.Descriptor{}, several(names)
}

// directory is a bundle on disk.
type directory string

func (d directory) has(name string) bool {
	_, err := os.Lstat(filepath.Join(string(d), name))
	return err == nil
}

func (d directory) open(name string) (io.ReadCloser, int64, error) {
	if !filepath.IsLocal(name) {
		return nil, 0, lacks(name)
	}
	file, size, err := openRegular(filepath.Join(string(d), name))
	if errors.Is(err, fs.ErrNotExist) {
		return nil, 0, lacks(name)
	}
	return file, size, err
}

// openRegular does not wait for the writer of a FIFO.
func openRegular(path string) (*os.File, int64, error) {
	file, err := os.OpenFile(path, os.O_RDONLY|unix.O_NONBLOCK|unix.O_NOCTTY, 0)
	if err != nil {
		return nil, 0, unreadable(path, err)
	}
	info, err := file.Stat()
	if err != nil || !info.Mode().IsRegular() {
		file.Close()
		return nil, 0, invalid("%q is not a regular file", path)
	}
	return file, info.Size(), nil
}
