package main

import (
	"context"
	"errors"
	"os"
	"path/filepath"

	"golang.org/x/sys/unix"

	"deltabox/golib/build"
	"deltabox/golib/fault"
	"deltabox/golib/oci/source"
	"deltabox/golib/wire"
)

// save gives the file its name only once it is whole. It is written as the user, and so is theirs.
func (s *job) save(name source.Name, path string) (any, error) {
	entry, err := s.known(name)
	if err != nil {
		return nil, err
	}
	return true, s.replace(path, func(file *os.File) error {
		_, pipe, err := outputCall.CallForFiles(s.writer, false)
		if err != nil {
			return err
		}
		saved := saveCall.Start(s.writer, entry.ID)
		_, copyErr := file.ReadFrom(pipe[0])
		wire.CloseFiles(pipe)
		if _, _, err = saved(); copyErr != nil {
			return copyErr
		}
		return err
	})
}

func (w *writer) output(context.Context, wire.None) (wire.None, []int, error) {
	w.mu.Lock()
	defer w.mu.Unlock()
	ends, err := newPipe()
	if err != nil {
		return false, nil, err
	}
	w.layer = os.NewFile(uintptr(ends[1]), "archive")
	return false, ends[:1], nil
}

func (w *writer) save(id string) error {
	w.mu.Lock()
	defer w.mu.Unlock()
	archive := w.layer
	defer context.AfterFunc(w.ended, func() { archive.Close() })()
	return errors.Join(build.Save(w.ended, w.catalog, id, archive), archive.Close())
}

func (s *job) replace(path string, fill func(*os.File) error) error {
	dir, _ := filepath.Split(path)
	draft, err := os.CreateTemp(dir, ".deltabox-")
	if err != nil {
		return fault.New(fault.OS, "write %s: %w", path, errors.Unwrap(err))
	}
	defer draft.Close()
	s.atClose(func() { _ = os.Remove(draft.Name()) })
	if err = fill(draft); err == nil {
		err = draft.Sync()
	}
	if err != nil {
		return err
	}
	if err := unix.Rename(draft.Name(), path); err != nil {
		return fault.New(fault.OS, "write %s: %w", path, err)
	}
	return nil
}
