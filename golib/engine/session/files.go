package session

import (
	"bytes"
	"context"
	"errors"
	"io"
	"io/fs"
	"os"
	"slices"
	"syscall"

	"deltabox/golib/api"
	"deltabox/golib/api/call"
	"deltabox/golib/driver"
	"deltabox/golib/fault"
)

const (
	// fileChunk is how much is moved between two looks at the context.
	fileChunk = 4 << 20
	// maxRead keeps a sparse file from exhausting the host's memory, which Go cannot survive.
	maxRead = 2 << 30
)

var errEmptyPath = fault.New(fault.InvalidArgument, "the path is empty")

// serveFile is serve for a call on a path. No file stays open beyond it, so none is open during a pause.
func serveFile[T any](s *Session, name string, work func(ctx context.Context, path string) (T, error)) *call.Call[T] {
	if name == "" {
		return call.Failed[T](errEmptyPath)
	}
	return serve(s, func(ctx context.Context) (T, error) { return work(ctx, s.resolve(name)) })
}

func (s *Session) changeFile(name string, work func(ctx context.Context, path string) error) *call.Call[api.Nothing] {
	return serveFile(s, name, func(ctx context.Context, path string) (api.Nothing, error) { return api.Nothing{}, work(ctx, path) })
}

// changeFileAs gives work the user of that name, or nil if the name is empty.
func (s *Session) changeFileAs(name, user string, work func(ctx context.Context, path string, owner *driver.User) error) *call.Call[api.Nothing] {
	return s.changeFile(name, func(ctx context.Context, path string) error {
		if user == "" {
			return work(ctx, path, nil)
		}
		owner, _, err := s.logIn(ctx, user)
		if err != nil {
			return err
		}
		return work(ctx, path, &owner)
	})
}

// ReadFile reads all of a file.
func (s *Session) ReadFile(name string) *call.Call[api.Data] {
	return serveFile(s, name, func(ctx context.Context, path string) (none api.Data, _ error) {
		file, err := s.view.Open(ctx, path, os.O_RDONLY, 0)
		if err != nil {
			return none, err
		}
		defer file.Close()
		info, err := file.Stat()
		if err != nil {
			return none, fileError("read", path, err)
		}
		var content bytes.Buffer
		for info.Size() <= maxRead && content.Len() <= maxRead && ctx.Err() == nil {
			content.Grow(max(int(info.Size())-content.Len(), 0) + bytes.MinRead)
			if _, err := io.CopyN(&content, file, fileChunk); errors.Is(err, io.EOF) {
				return api.Data{Data: content.Bytes()}, nil
			} else if err != nil {
				return none, fileError("read", path, err)
			}
		}
		if err := ctx.Err(); err != nil {
			return none, err
		}
		return none, fault.New(fault.LimitExceeded, "%s is larger than %d GiB: download it instead", path, maxRead>>30)
	})
}

// WriteFile makes the directories above the file as needed.
func (s *Session) WriteFile(name string, data []byte) *call.Call[api.Nothing] {
	return s.WriteFileAs(name, data, "")
}

// WriteFileAs gives the file and the new directories to a user, unless that is empty.
func (s *Session) WriteFileAs(name string, data []byte, user string) *call.Call[api.Nothing] {
	return s.changeFileAs(name, user, func(ctx context.Context, path string, owner *driver.User) error {
		return s.view.WriteFile(ctx, path, data, owner)
	})
}

// ListFiles sorts the names.
func (s *Session) ListFiles(name string) *call.Call[api.Names] {
	return serveFile(s, name, func(ctx context.Context, path string) (api.Names, error) {
		directory, err := s.view.Open(ctx, path, os.O_RDONLY|syscall.O_DIRECTORY, 0)
		if err != nil {
			return api.Names{}, err
		}
		defer directory.Close()
		names, err := directory.Readdirnames(0)
		slices.Sort(names)
		return api.Names{Names: names}, fileError("list", path, err)
	})
}

// FileExists reports whether there is such a file.
func (s *Session) FileExists(name string) *call.Call[api.Exists] {
	return serveFile(s, name, func(ctx context.Context, path string) (api.Exists, error) {
		exists, err := s.view.Exists(ctx, path)
		return api.Exists{Exists: exists}, err
	})
}

// StatFile gives what a program inside would get.
func (s *Session) StatFile(name string, follow bool) *call.Call[api.Status] {
	return serveFile(s, name, func(ctx context.Context, path string) (api.Status, error) {
		status, err := s.view.Stat(ctx, path, follow)
		return api.Status{Status: status}, err
	})
}

// MakeDirectory gives what it makes to a user, unless that is empty.
func (s *Session) MakeDirectory(name string, mode uint32, flags api.MkdirFlags, user string) *call.Call[api.Nothing] {
	if mode > 0o7777 || flags&^(api.MkdirParents|api.MkdirExistOK) != 0 {
		return call.Failed[api.Nothing](fault.New(fault.InvalidArgument, "the mode is above 07777, or a flag is no DB_MKDIR_"))
	}
	return s.changeFileAs(name, user, func(ctx context.Context, path string, owner *driver.User) error {
		err := s.view.Mkdir(ctx, path, mode, flags&api.MkdirParents != 0, owner)
		if flags&api.MkdirExistOK != 0 && errors.Is(err, syscall.EEXIST) {
			if status, _ := s.view.Stat(ctx, path, true); status.Mode&syscall.S_IFMT == syscall.S_IFDIR {
				return nil
			}
		}
		return err
	})
}

// RenameFile stops the processes for a moment if it moves a directory that a lower layer has.
func (s *Session) RenameFile(oldName, newName string) *call.Call[api.Nothing] {
	if newName == "" {
		return call.Failed[api.Nothing](errEmptyPath)
	}
	return s.changeFile(oldName, func(ctx context.Context, path string) error {
		lower, err := s.view.Rename(ctx, path, s.resolve(newName))
		if lower == "" {
			return err
		}
		if err := s.generation.Rebuild(ctx, lower); err != nil {
			return fileError("rename", path, err)
		}
		if lower, err = s.view.Rename(ctx, path, s.resolve(newName)); lower != "" {
			return fileError("rename", path, syscall.EXDEV)
		}
		return err
	})
}

// RemoveFile removes a file or a tree.
func (s *Session) RemoveFile(name string) *call.Call[api.Nothing] {
	return s.changeFile(name, s.view.RemoveAll)
}

// UploadAs copies a file or a tree from an absolute path on the host, and gives the copies to a user, unless that is empty.
func (s *Session) UploadAs(hostPath, name, user string) *call.Call[api.Nothing] {
	return s.changeFileAs(name, user, func(ctx context.Context, path string, owner *driver.User) error {
		return s.view.Upload(ctx, hostPath, path, owner)
	})
}

// Download copies a file or a tree to an absolute path on the host.
func (s *Session) Download(name, hostPath string) *call.Call[api.Nothing] {
	return s.changeFile(name, func(ctx context.Context, path string) error { return s.view.Download(ctx, path, hostPath) })
}

// Diff compares the workspace with a checkpoint's. The processes run on meanwhile.
func (s *Session) Diff(ctx context.Context, since driver.SavedFiles, scope api.Scope) (diff api.Diff, err error) {
	err = s.useDrivers(ctx, 1, func(ctx context.Context) (err error) {
		diff, err = s.view.Diff(ctx, since, scope)
		return err
	})
	return diff, err
}

// fileError names the file as the sandbox does, whatever the descriptor was called.
func fileError(action, path string, err error) error {
	if err == nil {
		return nil
	}
	var pathError *fs.PathError
	if errors.As(err, &pathError) {
		err = pathError.Err
	}
	return fault.New(fault.OS, "%s %s: %w", action, path, err)
}
