// Package treecopy copies trees between the host and sandboxes, with modes, times, extended attributes,
// holes, and links of both kinds. It follows no link on either side.
package treecopy

import (
	"context"
	"errors"
	"io/fs"
	"path"
	"runtime"
	"strings"
	"sync"

	"golang.org/x/sys/unix"

	"deltabox/golib/fault"
	"deltabox/golib/sys/fsops"
	"deltabox/golib/sys/ids"
)

// Options tune a copy.
type Options struct {
	// Skip leaves out an entry of the source. It runs concurrently, and may be nil.
	Skip func(dir int, name string, stat *unix.Stat_t) bool
	// Check may refuse a directory of the target before it is written to. It may be nil.
	Check func(dir int) error
	// Replacing is told of a name in the target that is about to be given to a copy. It may be nil.
	Replacing func(dir int, name string) error
	// Owner gets all that is made. A directory that was there keeps its own.
	Owner ids.Owner
	// ModeMask is the permission bits to clear.
	ModeMask uint32
	// IntoLayer says that the target is a new layer, which nothing else is looking at.
	IntoLayer bool
}

// Source is the open file or directory to copy. Path is for messages.
type Source struct {
	FD   int
	Path string
}

// Copy makes name in dir a copy of the source. A directory joins one that is there; any other file is
// replaced once the whole copy is made, so a failure replaces none.
func Copy(ctx context.Context, source Source, dir int, name string, options Options) error {
	ctx, fail := context.WithCancelCause(ctx)
	defer fail(nil)
	c := &copier{
		Options: options, fail: fail, root: dir, sourcePath: source.Path,
		workers: make(chan struct{}, min(runtime.NumCPU(), 8)), linked: map[identity]*linkGroup{},
	}
	top := fsops.Top(source.FD, "")
	stat, err := top.Stat()
	to := target{dir, &fsops.Staged{}}
	if err == nil {
		err = c.copyOpen(ctx, top, source.FD, &stat, to, name)
	}
	c.report(top, err)
	if err = context.Cause(ctx); options.IntoLayer {
		return err
	}
	if err == nil {
		err = to.staged.Names(dir, refuseMountPoint)
	}
	if err == nil && c.Replacing != nil {
		err = to.staged.Names(dir, c.Replacing)
	}
	if err == nil {
		err = to.staged.Commit(dir)
	}
	if err != nil {
		to.staged.Abort(dir)
	}
	return err
}

// refuseMountPoint does what the kernel does only for the caller's own namespace. It would unmount a sandbox's.
func refuseMountPoint(dir int, name string) error {
	var stat unix.Statx_t
	if unix.Statx(dir, name, unix.AT_SYMLINK_NOFOLLOW, 0, &stat) == nil && stat.Attributes&unix.STATX_ATTR_MOUNT_ROOT != 0 {
		return fsops.PathError("replace", name, unix.EBUSY)
	}
	return nil
}

// target is a directory to copy into.
type target struct {
	fd     int
	staged *fsops.Staged
}

type identity struct{ device, inode uint64 }

type linkGroup struct {
	mu    sync.Mutex
	first string // its path in the target, once it has one
}

type copier struct {
	Options
	fail       context.CancelCauseFunc
	root       int
	sourcePath string
	workers    chan struct{}

	mu     sync.Mutex
	linked map[identity]*linkGroup
}

// report ends the copy at its first error, naming the file by its whole path.
func (c *copier) report(e *fsops.Entry, err error) {
	if err == nil {
		return
	}
	var inner *fs.PathError
	if errors.As(err, &inner) {
		err = inner.Err
	}
	c.fail(fsops.PathError("copy", path.Join(c.sourcePath, e.Path()), err))
}

func (c *copier) copyOpen(ctx context.Context, e *fsops.Entry, source int, stat *unix.Stat_t, to target, name string) error {
	switch {
	case fsops.IsDir(stat):
		return c.copyDir(ctx, e, source, stat, to, name)
	case !fsops.IsRegular(stat):
		return unix.EINVAL
	case stat.Nlink == 1:
		_, err := c.copyFile(source, stat, to, name)
		return err
	}
	c.mu.Lock()
	group := c.linked[identity{stat.Dev, stat.Ino}]
	if group == nil {
		group = &linkGroup{}
		c.linked[identity{stat.Dev, stat.Ino}] = group
	}
	c.mu.Unlock()
	group.mu.Lock()
	defer group.mu.Unlock()
	if group.first != "" && c.link(group.first, to, name) == nil {
		return nil
	}
	as, err := c.copyFile(source, stat, to, name) // also where the target takes no hard links
	if group.first == "" && err == nil {
		group.first = to.staged.Path(as)
	}
	return err
}

func (c *copier) link(first string, to target, name string) error {
	parent, err := fsops.OpenBeneath(c.root, path.Dir(first), unix.O_PATH)
	if err != nil {
		return err
	}
	defer fsops.Close(parent)
	_, err = c.add(to, name, func(as string) error { return unix.Linkat(parent, path.Base(first), to.fd, as, 0) })
	return err
}

func (c *copier) copyDir(ctx context.Context, e *fsops.Entry, source int, stat *unix.Stat_t, to target, name string) error {
	staged, err := to.staged.Mkdir(to.fd, name)
	if err != nil {
		return err
	}
	if staged.Made {
		c.Owner.Offer(to.fd, name)
	}
	dir, err := fsops.OpenDir(to.fd, name)
	if err != nil {
		return err
	}
	defer fsops.Close(dir)
	if c.Check != nil {
		if err := c.Check(dir); err != nil {
			return err
		}
	}
	var children sync.WaitGroup
	err = e.DescendIn(source, func(child *fsops.Entry) error {
		if ctx.Err() == nil {
			c.visit(ctx, child, target{dir, staged}, &children)
		}
		return nil
	})
	children.Wait()
	if err != nil {
		return err
	}
	if staged.Finish, err = c.attributesOf(source, *stat); err == nil && c.IntoLayer {
		err = staged.Finish(dir)
	}
	return err
}

// visit hands a subdirectory to another goroutine if one is free. Files of one directory would only queue on its lock.
func (c *copier) visit(ctx context.Context, e *fsops.Entry, to target, children *sync.WaitGroup) {
	stat, err := e.Stat()
	if errors.Is(err, unix.ENOENT) || err == nil && c.Skip != nil && c.Skip(e.Dir, e.Name, &stat) {
		return
	}
	if err != nil {
		c.report(e, err)
		return
	}
	if KeepsItsGit(to.fd, e.Name, stat.Mode) {
		return
	}
	work := func() { c.report(e, c.copyEntry(ctx, e, &stat, to)) }
	if !fsops.IsDir(&stat) {
		work()
		return
	}
	select {
	case c.workers <- struct{}{}:
		children.Add(1)
		go func() {
			var panicked error
			defer func() { c.report(e, panicked); <-c.workers; children.Done() }()
			defer fault.Recover(&panicked)
			work()
		}()
	default:
		work()
	}
}

func (c *copier) copyEntry(ctx context.Context, e *fsops.Entry, stat *unix.Stat_t, to target) error {
	from, name := e.Dir, e.Name
	switch stat.Mode & unix.S_IFMT {
	case unix.S_IFCHR, unix.S_IFBLK:
		return nil // a user namespace cannot make devices
	case unix.S_IFLNK, unix.S_IFIFO, unix.S_IFSOCK:
		ids.Show(from, name, stat)
		stat.Uid, stat.Gid = 0, 0
		_, err := c.add(to, name, func(as string) error {
			defer c.Owner.Offer(to.fd, as)
			return fsops.CopySpecial(from, name, to.fd, as, stat)
		})
		return err
	}
	source, err := fsops.OpenRead(from, name, 0)
	if errors.Is(err, unix.ENOENT) {
		return nil
	}
	if err != nil {
		return err
	}
	defer fsops.Close(source)
	if err := unix.Fstat(source, stat); err != nil { // the name may have been given to another file
		return err
	}
	return c.copyOpen(ctx, e, source, stat, to, name)
}

func (c *copier) copyFile(source int, stat *unix.Stat_t, to target, name string) (as string, err error) {
	return c.add(to, name, func(as string) error {
		file, err := fsops.CreateFile(to.fd, as)
		if err != nil {
			return err
		}
		defer fsops.Close(file)
		c.Owner.Offer(file, "")
		if err := fsops.CopyData(source, file, stat.Size); err != nil {
			return err
		}
		apply, err := c.attributesOf(source, *stat)
		if err != nil {
			return err
		}
		return apply(file)
	})
}

// add makes an entry, and gives the name that it has for now.
func (c *copier) add(to target, name string, create func(as string) error) (as string, err error) {
	if c.IntoLayer {
		return name, create(name)
	}
	return to.staged.Add(to.fd, name, create)
}

// attributesOf reads them, and gives the function that puts them on the copy.
func (c *copier) attributesOf(source int, stat unix.Stat_t) (apply func(target int) error, err error) {
	ids.Show(source, "", &stat)
	extended, err := fsops.ReadExtended(source, func(name string) bool {
		return strings.HasPrefix(name, "user.") && name != ids.OwnerAttribute || c.IntoLayer && strings.HasPrefix(name, "system.posix_acl_")
	})
	return func(target int) error { return c.applyAttributes(extended, &stat, target) }, err
}

func (c *copier) applyAttributes(extended map[string]string, stat *unix.Stat_t, target int) error {
	for name, value := range extended {
		if rest, special := strings.CutPrefix(name, fsops.OverlayPrefix); special && c.IntoLayer {
			name = fsops.EscapedPrefix + rest
		}
		err := unix.Fsetxattr(target, name, []byte(value), 0)
		// An access list may name a user whom this namespace cannot, and the target may take no attributes.
		if err != nil && !errors.Is(err, unix.EINVAL) && !errors.Is(err, unix.ENOTSUP) {
			return err
		}
	}
	if err := ids.Chmod(target, stat.Mode&^unix.S_IFMT&^c.ModeMask); err != nil {
		return err
	}
	return fsops.SetOwnTimes(target, stat.Atim, stat.Mtim)
}
