package source

import (
	"archive/tar"
	"bytes"
	"errors"
	"fmt"
	"io"
	"os"
	"path"
	"strings"

	"golang.org/x/sys/unix"

	"deltabox/golib/oci/unpack"
)

const (
	tarBlock = 512
	maxLinks = 8
)

// archive is an uncompressed tar file, whose members can be read in any order.
type archive struct {
	file    *os.File
	size    int64
	members map[string]member
	top     map[string]bool
}

type member struct {
	offset, size int64
	link         string // `docker save` links a layer that it has already written
}

func openArchive(path, scratch string) (*archive, error) {
	file, size, err := openRegular(path)
	if err != nil {
		return nil, err
	}
	start := make([]byte, magicSize)
	if _, err := file.ReadAt(start, 0); err == nil && decompressor(start) != nil {
		compressed := file
		defer compressed.Close()
		if file, size, err = expandToFile(compressed, scratch); err != nil {
			return nil, err
		}
	}
	a := &archive{file: file, size: size, members: map[string]member{}, top: map[string]bool{}}
	if err := a.index(); err != nil {
		file.Close()
		return nil, err
	}
	return a, nil
}

// expandToFile gives a file with no name, which no crash can leave behind.
func expandToFile(compressed io.Reader, scratch string) (*os.File, int64, error) {
	file, err := os.OpenFile(scratch, os.O_RDWR|unix.O_TMPFILE, 0o600)
	if err != nil {
		return nil, 0, fmt.Errorf("make a file for the expanded archive: %w", err)
	}
	var size int64
	if err := expand(io.MultiWriter(file, meter(func(bytes int) { size += int64(bytes) })), compressed); err != nil {
		file.Close()
		return nil, 0, damaged(err)
	}
	return file, size, nil
}

func (a *archive) index() error {
	section := io.NewSectionReader(a.file, 0, a.size)
	entries := tar.NewReader(section)
	for first := true; ; first = false {
		header, err := entries.Next()
		offset, _ := section.Seek(0, io.SeekCurrent)
		switch {
		case err != nil && first && !isExplained(err):
			return invalid("it is not a tar archive, or is empty")
		case errors.Is(err, io.EOF):
			return a.checkEnd(offset)
		case err != nil:
			return damaged(err)
		}
		name, err := unpack.Clean(header.Name)
		if err != nil {
			return err
		}
		top, _, _ := strings.Cut(name, "/")
		a.top[top] = true
		switch header.Typeflag {
		case tar.TypeReg:
			a.members[name] = member{offset: offset, size: header.Size}
		case tar.TypeSymlink:
			a.members[name] = member{link: path.Join(path.Dir(name), header.Linkname)}
		case tar.TypeLink:
			a.members[name] = member{link: path.Clean(header.Linkname)}
		}
	}
}

// checkEnd looks for the empty blocks that close an archive. Without them, a cut between two members would pass.
func (a *archive) checkEnd(offset int64) error {
	end := make([]byte, 2*tarBlock)
	if _, err := a.file.ReadAt(end, offset-2*tarBlock); err != nil || offset%tarBlock != 0 || !bytes.Equal(end, make([]byte, len(end))) {
		return errCut
	}
	return nil
}

func (a *archive) has(name string) bool { return a.top[name] }

func (a *archive) open(name string) (io.ReadCloser, int64, error) {
	found := member{link: path.Clean(name)}
	for range maxLinks {
		var exists bool
		if found, exists = a.members[found.link]; !exists {
			break
		} else if found.link == "" {
			return io.NopCloser(io.NewSectionReader(a.file, found.offset, found.size)), found.size, nil
		}
	}
	return nil, 0, lacks(name)
}

func (a *archive) whole() (io.ReadCloser, error) {
	return io.NopCloser(io.NewSectionReader(a.file, 0, a.size)), nil
}
