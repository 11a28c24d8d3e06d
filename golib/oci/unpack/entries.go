package unpack

import (
	"archive/tar"
	"io"
	"path"
	"strings"
)

// These methods are for a build, which has entries and no archive, and looks at the tree between them.

// Root shows all the files so far. It is borrowed, and only for reading.
func (t *Tree) Root() int { return t.root }

// Put is Apply for one entry of a layer.
func (t *Tree) Put(header *tar.Header, data io.Reader) error {
	if t.written == nil {
		t.written = map[string]bool{}
	}
	if err := t.apply(header, data, Layer); err != nil {
		return blame(header.Name, err)
	}
	return nil
}

// Remove takes away a file or a tree, whichever layer made it. Its directory must exist.
func (t *Tree) Remove(name string) error {
	dir, err := t.resolve(path.Dir(name), toRead)
	if err != nil {
		return err
	}
	defer dir.close()
	return remove(dir, path.Base(name))
}

// Whiteout gives the entry of a layer that removes a name.
func Whiteout(name string) *tar.Header {
	return &tar.Header{Typeflag: tar.TypeReg, Name: path.Join(path.Dir(name), whiteoutPrefix+path.Base(name))}
}

// Opaque gives the entry that removes what earlier layers have in a directory.
func Opaque(dir string) *tar.Header {
	return &tar.Header{Typeflag: tar.TypeReg, Name: path.Join(dir, opaqueMarker)}
}

// CheckName refuses a path that a layer's archive would take for a whiteout.
func CheckName(name string) error {
	if strings.Contains("/"+name, "/"+whiteoutPrefix) {
		return refuse("an image cannot hold /%s, since a name that starts with %s marks a removal", name, whiteoutPrefix)
	}
	return nil
}
