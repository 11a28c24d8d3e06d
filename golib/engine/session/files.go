package session

import (
	"bytes"
	"context"
	"errors"
	"io"
	"io/fs"
	"os"
	"slices"
	"strings"
	"syscall"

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

// serveFile is serve for a call on a path. No file stays open beyond it, so none is open during a pause.
func (s *Session) serveFile(c *call.Call, name string, work func(ctx context.Context, path string) (any, error)) {
	if name == "" {
		c.Fail(fault.New(fault.InvalidArgument, "the path is empty"))
		return
	}
	s.serve(c, func(ctx context.Context) (any, error) { return work(ctx, s.resolve(name)) })
}

// ReadFile gives a []byte.
func (s *Session) ReadFile(c *call.Call, name string) {
	s.serveFile(c, name, func(ctx context.Context, path string) (any, error) {
		file, err := s.view.Open(ctx, path, os.O_RDONLY, 0)
		if err != nil {
			return nil, err
		}
		defer file.Close()
		info, err := file.Stat()
		if err != nil {
			return nil, fileError("read", path, err)
		}
		var content bytes.Buffer
		for info.Size() <= maxRead && content.Len() <= maxRead && ctx.Err() == nil {
			content.Grow(max(int(info.Size())-content.Len(), 0) + bytes.MinRead)
			if _, err := io.CopyN(&content, file, fileChunk); errors.Is(err, io.EOF) {
				return content.Bytes(), nil
			} else if err != nil {
				return nil, fileError("read", path, err)
			}
		}
		if err := ctx.Err(); err != nil {
			return nil, err
		}
		return nil, fault.New(fault.LimitExceeded, "%s is larger than %d GiB: download it instead", path, maxRead>>30)
	})
}

// WriteFile makes the directories above the file as needed.
func (s *Session) WriteFile(c *call.Call, name string, data []byte) {
	s.serveFile(c, name, func(ctx context.Context, path string) (any, error) {
		const flags = os.O_WRONLY | os.O_CREATE | os.O_TRUNC
		file, err := s.view.Open(ctx, path, flags, 0o644)
		if errors.Is(err, syscall.ENOENT) {
			if err = s.view.MkdirAll(ctx, path[:max(strings.LastIndexByte(path, '/'), 1)]); err == nil {
				file, err = s.view.Open(ctx, path, flags, 0o644)
			}
		}
		if err != nil {
			return nil, err
		}
		// The file has been emptied: stopping now would lose both the old bytes and the new.
		_, err = file.Write(data)
		return nil, fileError("write", path, errors.Join(err, file.Close()))
	})
}

// ListFiles gives a sorted []string.
func (s *Session) ListFiles(c *call.Call, name string) {
	s.serveFile(c, name, func(ctx context.Context, path string) (any, error) {
		directory, err := s.view.Open(ctx, path, os.O_RDONLY|syscall.O_DIRECTORY, 0)
		if err != nil {
			return nil, err
		}
		defer directory.Close()
		names, err := directory.Readdirnames(0)
		slices.Sort(names)
		return names, fileError("list", path, err)
	})
}

// FileExists gives a bool.
func (s *Session) FileExists(c *call.Call, name string) {
	s.serveFile(c, name, func(ctx context.Context, path string) (any, error) { return s.view.Exists(ctx, path) })
}

// RemoveFile removes a file or a tree.
func (s *Session) RemoveFile(c *call.Call, name string) {
	s.serveFile(c, name, func(ctx context.Context, path string) (any, error) { return nil, s.view.RemoveAll(ctx, path) })
}

// Upload copies a file or a tree from an absolute path on the host.
func (s *Session) Upload(c *call.Call, hostPath, name string) {
	s.serveFile(c, name, func(ctx context.Context, path string) (any, error) {
		return nil, s.view.Upload(ctx, hostPath, path)
	})
}

// Download copies a file or a tree to an absolute path on the host.
func (s *Session) Download(c *call.Call, name, hostPath string) {
	s.serveFile(c, name, func(ctx context.Context, path string) (any, error) {
		return nil, s.view.Download(ctx, path, hostPath)
	})
}

// Diff compares the workspace with a snapshot's. The processes run on meanwhile.
func (s *Session) Diff(ctx context.Context, since driver.SavedFiles) (changes []driver.Change, err error) {
	err = s.pass(ctx, 1, func(ctx context.Context) (err error) {
		changes, err = s.view.Diff(ctx, since)
		return err
	})
	return changes, err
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
