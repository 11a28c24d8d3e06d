package fsops

import (
	"errors"
	"math/rand/v2"
	"path"
	"strconv"
	"sync"

	"golang.org/x/sys/unix"
)

// Staged is what is about to be put in a directory, and under it. New files wait under temporary names, so that
// a copy that fails has replaced nothing. Its methods take a descriptor of the directory. Add and Mkdir may run concurrently.
type Staged struct {
	// Finish, unless it is nil, gives the directory its attributes once it has its files.
	Finish func(dir int) error
	// Made says that the directory was not there before.
	Made bool

	name   string
	parent *Staged

	mu    sync.Mutex // guards the rest
	files []stagedFile
	dirs  []*Staged
}

type stagedFile struct{ temporary, name string }

// Path gives that of an entry, from the top directory.
func (s *Staged) Path(name string) string {
	for ; s.parent != nil; s = s.parent {
		name = path.Join(s.name, name)
	}
	return name
}

// Add has create make what is to take a name, under the temporary one that it gives.
func (s *Staged) Add(dir int, name string, create func(as string) error) (temporary string, err error) {
	if old, err := Stat(dir, name); err == nil && IsDir(&old) {
		return "", unix.EISDIR
	} else if err != nil && !errors.Is(err, unix.ENOENT) {
		return "", err
	}
	temporary = ".deltabox-" + strconv.FormatUint(rand.Uint64(), 36)
	if err := create(temporary); err != nil {
		_ = unix.Unlinkat(dir, temporary, 0)
		return "", err
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	s.files = append(s.files, stagedFile{temporary, name})
	return temporary, nil
}

// Mkdir makes a private subdirectory, or joins the one that is there.
func (s *Staged) Mkdir(dir int, name string) (*Staged, error) {
	err := unix.Mkdirat(dir, name, 0o700)
	if err != nil && !errors.Is(err, unix.EEXIST) {
		return nil, err
	}
	inner := &Staged{Made: err == nil, name: name, parent: s}
	s.mu.Lock()
	defer s.mu.Unlock()
	s.dirs = append(s.dirs, inner)
	return inner, nil
}

// walk visits the deepest directories first.
func (s *Staged) walk(dir int, visit func(s *Staged, dir int) error) error {
	for _, inner := range s.dirs {
		if err := InDir(dir, inner.name, func(child int) error { return inner.walk(child, visit) }); err != nil {
			return err
		}
	}
	return visit(s, dir)
}

// Names visits those that Commit will give to new files.
func (s *Staged) Names(dir int, visit func(dir int, name string) error) error {
	return s.walk(dir, func(s *Staged, dir int) error {
		for _, file := range s.files {
			if err := visit(dir, file.name); err != nil {
				return err
			}
		}
		return nil
	})
}

// Commit gives each file its name.
func (s *Staged) Commit(dir int) error {
	return s.walk(dir, func(s *Staged, dir int) error {
		for _, file := range s.files {
			if err := unix.Renameat(dir, file.temporary, dir, file.name); err != nil {
				return PathError("replace", s.Path(file.name), err)
			}
		}
		if s.Finish == nil {
			return nil
		}
		return s.Finish(dir)
	})
}

// Abort removes what has not been committed.
func (s *Staged) Abort(dir int) {
	for _, file := range s.files {
		_ = unix.Unlinkat(dir, file.temporary, 0)
	}
	for _, inner := range s.dirs {
		_ = InDir(dir, inner.name, func(child int) error { inner.Abort(child); return nil })
		if inner.Made {
			_ = unix.Unlinkat(dir, inner.name, unix.AT_REMOVEDIR)
		}
	}
}
