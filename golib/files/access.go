package files

import (
	"context"
	"os"
	"path"
	"path/filepath"
	"strings"

	"golang.org/x/sys/unix"

	"deltabox/golib/api"
	"deltabox/golib/driver"
	"deltabox/golib/fault"
	"deltabox/golib/files/filesrpc"
	"deltabox/golib/wire"
)

// access makes one call on the view's files. It is not abandoned midway: a seal could then meet its writes.
func access[Reply any](ctx context.Context, v *view, method wire.Method[filesrpc.Access, Reply], call filesrpc.Access) (Reply, []*os.File, error) {
	call, err := v.target(ctx, call)
	if err != nil {
		return *new(Reply), nil, err
	}
	return method.CallForFiles(v.files.client.For(ctx), call)
}

// target checks a call's paths, and names the view in it.
func (v *view) target(ctx context.Context, call filesrpc.Access) (filesrpc.Access, error) {
	if !path.IsAbs(call.Path) || strings.ContainsRune(call.Path+call.HostPath+call.NewPath, 0) {
		return call, fault.New(fault.InvalidArgument, "the path %q is not absolute, or a path has a null byte", call.Path)
	}
	if err := ctx.Err(); err != nil {
		return call, err
	}
	m, err := v.current()
	if err == nil {
		call.View = m.id
	}
	return call, err
}

func (v *view) Open(ctx context.Context, path string, flags int, mode os.FileMode) (*os.File, error) {
	_, files, err := access(ctx, v, filesrpc.Open, filesrpc.Access{Path: path, Flags: flags, Mode: uint32(mode.Perm())})
	if err != nil {
		return nil, err
	}
	return files[0], nil
}

func (v *view) Exists(ctx context.Context, path string) (bool, error) {
	exists, _, err := access(ctx, v, filesrpc.Exists, filesrpc.Access{Path: path})
	return exists, err
}

func (v *view) Stat(ctx context.Context, path string, follow bool) (api.FileStatus, error) {
	call := filesrpc.Access{Path: path}
	if !follow {
		call.Flags = unix.O_NOFOLLOW
	}
	status, _, err := access(ctx, v, filesrpc.Stat, call)
	return status, err
}

func (v *view) Describe(ctx context.Context, path string, scope api.FileScope) ([]api.FileEntry, error) {
	entries, _, err := access(ctx, v, filesrpc.Describe, filesrpc.Access{Path: path, Scope: scope})
	return entries, err
}

func (v *view) SetAttributes(ctx context.Context, path, prefix string, attributes map[string]string) error {
	_, _, err := access(ctx, v, filesrpc.SetAttributes, filesrpc.Access{Path: path, Scope: api.FileScope{Prefix: prefix}, Attributes: attributes})
	return err
}

func (v *view) Mkdir(ctx context.Context, path string, mode uint32, parents bool, owner *driver.User) error {
	_, _, err := access(ctx, v, filesrpc.Mkdir, filesrpc.Access{Path: path, Mode: mode, Parents: parents, Owner: owner})
	return err
}

func (v *view) Rename(ctx context.Context, oldPath, newPath string) (lower string, err error) {
	lower, _, err = access(ctx, v, filesrpc.Rename, filesrpc.Access{Path: oldPath, NewPath: newPath})
	return lower, err
}

func (v *view) RemoveAll(ctx context.Context, path string) error {
	_, _, err := access(ctx, v, filesrpc.RemoveAll, filesrpc.Access{Path: path})
	return err
}

func (v *view) Upload(ctx context.Context, hostPath, path string, owner *driver.User) error {
	return v.transfer(ctx, filesrpc.Upload, filesrpc.Access{Path: path, HostPath: hostPath, Owner: owner})
}

func (v *view) Download(ctx context.Context, path, hostPath string) error {
	return v.transfer(ctx, filesrpc.Download, filesrpc.Access{Path: path, HostPath: hostPath})
}

func (v *view) transfer(ctx context.Context, method wire.Method[filesrpc.Access, wire.None], call filesrpc.Access) (err error) {
	if call.HostPath == "" {
		return fault.New(fault.InvalidArgument, "the host path is empty")
	}
	if call.HostPath, err = filepath.Abs(call.HostPath); err != nil {
		return fault.New(fault.OS, "find the host path: %w", err)
	}
	_, _, err = access(ctx, v, method, call)
	return err
}
