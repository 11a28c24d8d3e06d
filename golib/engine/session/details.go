package session

import (
	"cmp"
	"context"
	"errors"
	"io"
	"os"
	"strconv"
	"syscall"

	"deltabox/golib/api"
	"deltabox/golib/api/call"
	"deltabox/golib/driver"
	"deltabox/golib/fault"
	"deltabox/golib/sys/accounts"
)

// DescribeFiles names the owners as the sandbox does now.
func (s *Session) DescribeFiles(name string, scope api.FileScope) *call.Call[[]api.FileEntry] {
	return serveFile(s, name, func(ctx context.Context, path string) ([]api.FileEntry, error) {
		entries, err := s.view.Describe(ctx, path, scope)
		if errors.Is(err, syscall.E2BIG) {
			return nil, fault.New(fault.TooLarge, "the listing of %s has over %d entries or %d MiB: ask for less depth", path, api.MaxEntries, api.MaxEntryBytes>>20)
		} else if err != nil {
			return nil, err
		}
		users, groups := accounts.Names(s.opener(ctx))
		for i := range entries {
			e := &entries[i]
			e.Owner, e.Group = cmp.Or(users[e.UID], strconv.Itoa(int(e.UID))), cmp.Or(groups[e.GID], strconv.Itoa(int(e.GID)))
		}
		return entries, ctx.Err() // a file may have gone unread
	})
}

// ReadRange reads part of a file.
func (s *Session) ReadRange(name string, offset int64, size int) *call.Call[api.Data] {
	return serveFile(s, name, func(ctx context.Context, path string) (none api.Data, _ error) {
		file, err := s.view.Open(ctx, path, os.O_RDONLY, 0)
		if err != nil {
			return none, err
		}
		defer file.Close()
		info, err := file.Stat()
		if err == nil && info.IsDir() {
			err = syscall.EISDIR
		}
		if err != nil {
			return none, fileError("read", path, err)
		}
		data := make([]byte, max(min(int64(size), info.Size()-offset), 0))
		n, err := file.ReadAt(data, offset)
		if errors.Is(err, io.EOF) {
			err = nil
		}
		return api.Data{Data: data[:n]}, fileError("read", path, err)
	})
}

// StageRange never makes the file again if it has been removed meanwhile, since that would leave a hole.
func (s *Session) StageRange(name string, offset int64, data []byte) *call.Call[api.Nothing] {
	return s.changeFile(name, func(ctx context.Context, path string) error {
		flags := os.O_WRONLY
		if offset == 0 {
			flags |= os.O_CREATE | os.O_EXCL
		}
		file, err := s.view.Open(ctx, path, flags, 0o700)
		if err != nil {
			return err
		}
		defer file.Close()
		_, err = file.WriteAt(data, offset)
		return fileError("write", path, err)
	})
}

// PutFile is one call, so that no checkpoint has the new contents with the old attributes.
func (s *Session) PutFile(name string, contents api.FileContents) *call.Call[api.Nothing] {
	return s.changeFileAs(name, contents.User, func(ctx context.Context, path string, owner *driver.User) error {
		if err := s.putContents(ctx, path, contents, owner); err != nil {
			return err
		}
		return s.view.SetAttributes(context.WithoutCancel(ctx), path, contents.Prefix, contents.Attributes)
	})
}

func (s *Session) putContents(ctx context.Context, path string, contents api.FileContents, owner *driver.User) error {
	if contents.Staged == "" {
		return s.view.WriteFile(ctx, path, contents.Data, owner)
	}
	source, err := s.view.Open(ctx, contents.Staged, os.O_RDONLY, 0)
	if err != nil {
		return err
	}
	defer source.Close()
	return s.view.CopyFile(ctx, path, source, owner)
}
