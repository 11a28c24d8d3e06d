package source

import (
	"archive/tar"
	"bufio"
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"maps"
	"path"
	"slices"

	"deltabox/golib/fault"
	"deltabox/golib/oci"
	"deltabox/golib/oci/unpack"
)

var errChanged = fault.New(fault.Conflict, "it changed while it was being read")

// openRoot reads a whole root file system once for its id. It is read again only if the store lacks it.
func openRoot(open func() (io.ReadCloser, error), size int64) (*Image, error) {
	stream, err := open()
	if err != nil {
		return nil, err
	}
	defer stream.Close()
	sum := sha256.New()
	buffered := bufio.NewReaderSize(io.TeeReader(stream, sum), bufferSize)
	contents := inventory{items: map[string]*item{}, buffer: make([]byte, bufferSize)}
	if err = contents.read(tar.NewReader(buffered)); err == nil {
		_, err = io.Copy(io.Discard, buffered)
	}
	if err != nil {
		return nil, damaged(err)
	}
	layer := Layer{open: open, size: size, diffID: digestOf(sum), mismatch: errChanged}
	id := contents.id(layer.diffID.String())
	layer.ID = oci.ChainID("", "root "+id) // the images that are built on it share it
	return &Image{Description: oci.Description{ID: id, Config: noConfig()}, Kind: unpack.WholeRoot, Layers: []Layer{layer}}, nil
}

// inventory is what a root holds, apart from the order and the format of its archive.
type inventory struct {
	items map[string]*item // hard links share one
	// ordered is set once the result may depend on the order: a name comes twice, or a path goes through a link.
	ordered bool
	buffer  []byte
}

type item struct {
	isDir bool
	// facts is empty for what is not unpacked, and for a directory that is only implied.
	facts string
}

func (v *inventory) read(entries *tar.Reader) error {
	for {
		header, err := entries.Next()
		if errors.Is(err, io.EOF) {
			return nil
		}
		if err == nil && header.Typeflag != tar.TypeXGlobalHeader {
			err = v.add(header, entries)
		}
		if err != nil {
			return err
		}
	}
}

func (v *inventory) add(header *tar.Header, data io.Reader) error {
	name, err := unpack.Clean(header.Name)
	if err != nil || name == "." {
		return err
	}
	for dir := path.Dir(name); dir != "."; dir = path.Dir(dir) {
		if above := v.items[dir]; above != nil {
			v.ordered = v.ordered || !above.isDir
			break
		}
		v.items[dir] = &item{isDir: true}
	}
	added, err := v.describe(header, data)
	if before := v.items[name]; before != nil && (!before.isDir || !added.isDir) {
		v.ordered = true
	}
	v.items[name] = added
	return err
}

func (v *inventory) describe(header *tar.Header, data io.Reader) (*item, error) {
	kind, mode, content := header.Typeflag, header.Mode&0o7777, ""
	switch kind {
	case tar.TypeLink:
		target, err := unpack.Clean(header.Linkname)
		if original := v.items[target]; original != nil && !original.isDir {
			return original, nil
		}
		v.ordered = true
		return &item{}, err
	case tar.TypeChar, tar.TypeBlock:
		return &item{}, nil
	case tar.TypeSymlink:
		mode, content = 0, header.Linkname
	case tar.TypeReg, tar.TypeCont, tar.TypeGNUSparse:
		sum := sha256.New()
		if _, err := io.CopyBuffer(sum, data, v.buffer); err != nil {
			return &item{}, err
		}
		kind, content = tar.TypeReg, digestOf(sum).String()
	}
	facts := fmt.Sprintf("%x %o %d %d %d %x", kind, mode, header.Uid, header.Gid, header.ModTime.Unix(), content)
	extended := unpack.Extended(header)
	for _, name := range slices.Sorted(maps.Keys(extended)) {
		facts += fmt.Sprintf(" %x=%x", name, extended[name])
	}
	return &item{isDir: kind == tar.TypeDir, facts: facts}, nil
}

// id is part of the format: saved checkpoints name their image by it.
func (v *inventory) id(archiveDigest string) string {
	sum := sha256.New()
	fmt.Fprintln(sum, "deltabox root 1")
	if v.ordered {
		fmt.Fprintln(sum, archiveDigest)
	}
	firstNames := map[*item]string{}
	for _, name := range slices.Sorted(maps.Keys(v.items)) {
		one := v.items[name]
		if one.facts == "" && !one.isDir {
			continue
		}
		if firstNames[one] == "" {
			firstNames[one] = name
		}
		fmt.Fprintf(sum, "%x %x %s\n", name, firstNames[one], one.facts)
	}
	return fmt.Sprintf("%x", sum.Sum(nil))
}
