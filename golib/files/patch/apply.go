package patch

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"golang.org/x/sys/unix"

	"deltabox/golib/api"
	"deltabox/golib/fault"
)

// Apply makes all the changes in a directory of the host, or none. If a file there is not the old one, the error is
// a fault.Conflict. The directory's path is absolute, and may have links. No link inside it is followed.
func Apply(ctx context.Context, changes []api.Change, directory string) error {
	if err := Check(changes); err != nil {
		return err
	}
	if !filepath.IsAbs(directory) {
		return fault.New(fault.InvalidArgument, "%q is not an absolute path", directory)
	}
	err := apply(ctx, changes, directory, os.Rename)
	if err == nil || fault.Is(err, fault.Conflict) || errors.Is(err, ctx.Err()) {
		return err
	}
	return fault.New(fault.OS, "%w", err)
}

func apply(ctx context.Context, changes []api.Change, directory string, rename func(from, to string) error) error {
	info, err := os.Stat(directory)
	if err != nil {
		return err
	} else if !info.IsDir() {
		return &fs.PathError{Op: "open", Path: directory, Err: unix.ENOTDIR}
	}
	root, err := filepath.EvalSymlinks(directory)
	if err != nil {
		return err
	}
	// In this order, a new file cannot replace a directory that an earlier change has filled.
	changes = slices.SortedFunc(slices.Values(changes), func(a, b api.Change) int { return strings.Compare(a.Path, b.Path) })
	if err := findConflicts(ctx, changes, root); err != nil {
		return err
	}
	staging, err := os.MkdirTemp(root, ".deltabox-")
	if err != nil {
		return err
	}
	m := &moves{root: root, staging: staging, rename: rename}
	return m.finish(m.perform(ctx, changes))
}

func findConflicts(ctx context.Context, changes []api.Change, root string) error {
	t := tree{root: root, removed: map[string]bool{}}
	for _, change := range changes {
		t.removed[change.Path] = change.New.Mode == 0
	}
	var differing []string
	for _, change := range changes {
		if err := ctx.Err(); err != nil {
			return err
		}
		if same, err := t.holds(change.Path, change.Old); err != nil {
			return err
		} else if !same {
			differing = append(differing, change.Path)
		}
	}
	if len(differing) == 0 {
		return nil
	}
	const mostNamed = 5
	names := strings.Join(differing[:min(len(differing), mostNamed)], ", ")
	if len(differing) > mostNamed {
		names += fmt.Sprintf(" and %d more", len(differing)-mostNamed)
	}
	return fault.New(fault.Conflict, "nothing was applied, since %s differs from the old state at %s", root, names)
}

// tree is the directory before any change.
type tree struct {
	root    string
	removed map[string]bool
}

// holds says whether the blob is at a path, with nothing else in the way.
func (t tree) holds(path string, blob api.Blob) (bool, error) {
	for _, parent := range parents(path) {
		if mode, err := modeOf(filepath.Join(t.root, parent)); mode&unix.S_IFMT != unix.S_IFDIR {
			return blob.Mode == 0 && (mode == 0 || t.removed[parent]), err
		}
	}
	name := filepath.Join(t.root, path)
	mode, err := modeOf(name)
	switch kind := mode & unix.S_IFMT; {
	case kind == unix.S_IFLNK && blob.Mode == api.LinkMode:
		target, err := os.Readlink(name)
		return target == string(blob.Data), err
	case kind == unix.S_IFREG && isRegular(blob) && (mode&unix.S_IXUSR != 0) == (blob.Mode == api.ProgramMode):
		return hasData(name, blob.Data)
	case kind == unix.S_IFDIR && blob.Mode == 0:
		return t.isEmptied(path)
	default:
		return mode == 0 && blob.Mode == 0, err
	}
}

// isEmptied says whether a directory can give way to a file, since all the files in it are to go.
func (t tree) isEmptied(path string) (bool, error) {
	entries, err := os.ReadDir(filepath.Join(t.root, path))
	if err != nil {
		return false, err
	}
	for _, entry := range entries {
		if inner := path + "/" + entry.Name(); !t.removed[inner] {
			if free, err := t.holds(inner, api.Blob{}); !free || err != nil {
				return false, err
			}
		}
	}
	return true, nil
}

func hasData(name string, data []byte) (bool, error) {
	file, err := os.OpenFile(name, os.O_RDONLY|unix.O_NOFOLLOW|unix.O_NONBLOCK, 0)
	if err != nil {
		return false, err
	}
	defer file.Close()
	found := bytes.NewBuffer(make([]byte, 0, len(data)+1+bytes.MinRead))
	_, err = found.ReadFrom(io.LimitReader(file, int64(len(data))+1))
	return bytes.Equal(found.Bytes(), data), err
}

// parents gives the outermost first.
func parents(path string) (all []string) {
	for end := range len(path) {
		if path[end] == '/' {
			all = append(all, path[:end])
		}
	}
	return all
}
