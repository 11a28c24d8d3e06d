package patch

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"syscall"

	"golang.org/x/sys/unix"

	"deltabox/golib/api"
)

// moves are steps that can be taken back. New files are drafted in the staging directory, and old ones end up there.
type moves struct {
	root, staging string
	rename        func(from, to string) error
	count         int
	undo          []func() error
}

func (m *moves) perform(ctx context.Context, changes []api.Change) (err error) {
	each := func(chosen func(api.Change) bool, step func(api.Change) error) {
		for _, change := range changes {
			if err == nil && chosen(change) {
				err = cmp.Or(step(change), ctx.Err())
			}
		}
	}
	existed := func(change api.Change) bool { return change.Old.Mode != 0 }
	stays := func(change api.Change) bool { return change.New.Mode != 0 }
	goes := func(change api.Change) bool { return change.New.Mode == 0 }
	drafts := map[string]string{}
	each(stays, func(change api.Change) error {
		drafts[change.Path] = m.scratch()
		return m.write(drafts[change.Path], change)
	})
	each(existed, func(change api.Change) error { return m.setAside(change.Path) })
	each(stays, func(change api.Change) error { return m.install(drafts[change.Path], change.Path) })
	each(goes, func(change api.Change) error { return m.prune(change.Path) })
	return err
}

// finish takes the steps back if there was a failure, and removes the staging directory unless that fails too.
func (m *moves) finish(failure error) error {
	if failure == nil {
		if err := os.RemoveAll(m.staging); err != nil {
			return fmt.Errorf("the changes were made, but old files stay in %s: %w", m.staging, err)
		}
		return nil
	}
	for _, step := range slices.Backward(m.undo) {
		if err := step(); err != nil {
			return fmt.Errorf("%s; then undoing failed, and the old files stay in %s: %w", failure.Error(), m.staging, err)
		}
	}
	return errors.Join(failure, os.RemoveAll(m.staging))
}

func (m *moves) scratch() string {
	m.count++
	return filepath.Join(m.staging, strconv.Itoa(m.count))
}

func (m *moves) move(from, to string) error {
	err := m.rename(from, to)
	if err == nil {
		m.undo = append(m.undo, func() error { return m.rename(to, from) })
	}
	return err
}

func (m *moves) setAside(path string) error { return m.move(filepath.Join(m.root, path), m.scratch()) }

// write leaves the permissions of a new file to the umask. A changed file keeps its own, and its owner.
func (m *moves) write(draft string, change api.Change) error {
	if change.New.Mode == api.LinkMode {
		return os.Symlink(string(change.New.Data), draft)
	}
	mode := fs.FileMode(0o666)
	if change.New.Mode == api.ProgramMode {
		mode = 0o777
	}
	if err := os.WriteFile(draft, change.New.Data, mode); err != nil || !isRegular(change.Old) {
		return err
	}
	before, err := os.Lstat(filepath.Join(m.root, change.Path))
	if err != nil {
		return err
	}
	owner := before.Sys().(*syscall.Stat_t)
	if err := os.Chown(draft, int(owner.Uid), int(owner.Gid)); err != nil && !errors.Is(err, fs.ErrPermission) {
		return err
	}
	switch mode = before.Mode().Perm(); change.New.Mode {
	case change.Old.Mode:
	case api.ProgramMode:
		mode |= mode & 0o444 >> 2
	default:
		mode &^= 0o111
	}
	return os.Chmod(draft, mode)
}

func (m *moves) install(draft, path string) error {
	for _, parent := range parents(path) {
		name := filepath.Join(m.root, parent)
		if found, err := isDirectory(name); err != nil {
			return err
		} else if !found {
			if err := os.Mkdir(name, 0o777); err != nil {
				return err
			}
			m.undo = append(m.undo, func() error { return unix.Rmdir(name) })
		}
	}
	name := filepath.Join(m.root, path)
	inTheWay, err := isDirectory(name)
	if inTheWay {
		err = m.setAside(path)
	}
	if err != nil {
		return err
	}
	return m.move(draft, name)
}

// prune removes the directories that a removed file has left empty, as git does.
func (m *moves) prune(path string) error {
	for _, parent := range parents(path) {
		if found, err := isDirectory(filepath.Join(m.root, parent)); !found {
			return err
		}
	}
	for _, parent := range slices.Backward(parents(path)) {
		if empty, err := isEmpty(filepath.Join(m.root, parent)); !empty {
			return err
		}
		if err := m.setAside(parent); err != nil {
			return err
		}
	}
	return nil
}

func isEmpty(directory string) (bool, error) {
	file, err := os.Open(directory)
	if err != nil {
		return false, err
	}
	defer file.Close()
	if _, err := file.Readdirnames(1); !errors.Is(err, io.EOF) {
		return false, err
	}
	return true, nil
}

func isDirectory(name string) (bool, error) {
	mode, err := modeOf(name)
	return mode&unix.S_IFMT == unix.S_IFDIR, err
}

// modeOf is zero where there is nothing.
func modeOf(name string) (uint32, error) {
	info, err := os.Lstat(name)
	if errors.Is(err, fs.ErrNotExist) {
		return 0, nil
	} else if err != nil {
		return 0, err
	}
	return info.Sys().(*syscall.Stat_t).Mode, nil
}
