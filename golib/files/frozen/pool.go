// Package frozen keeps copies of the host's Python that never change, for sandboxes to lie on.
//
// A pool is a directory of copies, which any number of programs and stores use at once. Each copy is named after the
// state of the host's files, and is locked for as long as it is in use. Copies share equal files by hard links.
package frozen

import (
	"context"
	"encoding/gob"
	"errors"
	"fmt"
	"io/fs"
	"math/rand/v2"
	"os"
	"path/filepath"
	"regexp"
	"sync/atomic"
	"time"

	"golang.org/x/sys/unix"

	"deltabox/golib/files/installed"
	"deltabox/golib/sys/fsops"
	"deltabox/golib/sys/ids"
)

// DirName is that of a pool, in a store or in the user's state directory.
const DirName = "deltabox-python"

// The entries of a copy's directory. It is whole once it has aboutName.
const (
	treeName    = "tree"
	indexName   = "index"
	aboutName   = "about"
	holdersName = "holders"
)

// smallDisk is the size below which a store's file system is not asked to hold a Python.
const smallDisk = 8 << 30

var isCopyName = regexp.MustCompile(`^[0-9a-f]{32}$`).MatchString

// Pool is the path of one, which may not exist yet.
type Pool string

// PoolFor gives the pool that a store uses. That is the user's, under shared, unless the store has one already
// or has a disk of its own: such a store may well outlive the user's home, as a container's volume does.
func PoolFor(store, shared string) Pool {
	own := poolIn(store)
	if _, err := os.Lstat(string(own)); err == nil || shared == "" {
		return own
	}
	var here, there unix.Stat_t
	var disk unix.Statfs_t
	above := shared
	for unix.Stat(above, &there) != nil && above != "/" {
		above = filepath.Dir(above)
	}
	if errors.Join(unix.Stat(store, &here), unix.Statfs(store, &disk)) != nil {
		return own
	}
	isSmall := disk.Type == unix.TMPFS_MAGIC || disk.Blocks*uint64(disk.Bsize) < smallDisk
	// A layer needs extended attributes. Reading one tells whether a file system has them.
	if _, err := unix.Getxattr(above, fsops.OverlayPrefix+"opaque", nil); here.Dev == there.Dev || isSmall && !errors.Is(err, unix.ENOTSUP) {
		return poolIn(shared)
	}
	return own
}

// poolIn passes over a pool that was made with another mapping of ids.
func poolIn(dir string) Pool {
	if real, err := filepath.EvalSymlinks(dir); err == nil {
		dir = real
	}
	name := filepath.Join(dir, DirName)
	if stat, err := fsops.Stat(unix.AT_FDCWD, name); err == nil && stat.Uid != 0 && int(stat.Uid) != ids.CallerOwner().UID {
		name += "-" + ids.Tag()
	}
	return Pool(name)
}

func (p Pool) make() error {
	err := unix.Mkdir(string(p), 0o700)
	if errors.Is(err, unix.ENOENT) {
		if err = makeCallers(filepath.Dir(string(p))); err == nil {
			err = unix.Mkdir(string(p), 0o700)
		}
	}
	if errors.Is(err, unix.EEXIST) {
		return nil
	} else if err == nil { // the copies must inherit neither a group nor an access list
		_ = unix.Removexattr(string(p), "system.posix_acl_default")
		_ = unix.Chown(string(p), 0, 0)
		_ = unix.Chmod(string(p), 0o700)
	}
	return fsops.PathError("mkdir", string(p), err)
}

// makeCallers makes directories that are the user's own. Root's helper has other ids than root.
func makeCallers(dir string) error {
	if _, err := os.Stat(dir); !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	if err := makeCallers(filepath.Dir(dir)); err != nil {
		return err
	}
	if err := unix.Mkdir(dir, 0o700); err != nil && !errors.Is(err, unix.EEXIST) {
		return err
	}
	ids.CallerOwner().Offer(unix.AT_FDCWD, dir)
	return nil
}

func (p Pool) names() (names []string) {
	entries, _ := os.ReadDir(string(p))
	for _, entry := range entries {
		if isCopyName(entry.Name()) {
			names = append(names, entry.Name())
		}
	}
	return names
}

func (p Pool) path(name string, inner ...string) string {
	return filepath.Join(append([]string{string(p), name}, inner...)...)
}

// about describes a copy.
type about struct {
	Root string
	// Series is the same for the copies of one selection.
	Series string
	Parts  Parts
}

// Copy is one that is in use. Nothing removes it until it is closed.
type Copy struct {
	Pool  Pool
	Name  string
	Parts Parts
	lock  int
	// running is the link to the Program that holds it.
	running atomic.Pointer[string]
	// hasHolders says that the name of the directory of holders is on disk.
	hasHolders atomic.Bool
}

// Tree is the directory that stands for the selection's root.
func (c *Copy) Tree() string { return c.Pool.path(c.Name, treeName) }

// IsThere is false once the user has removed the pool.
func (c *Copy) IsThere() bool { return unix.Faccessat(c.lock, aboutName, unix.F_OK, 0) == nil }

// Close ends its use.
func (c *Copy) Close() { unlock(c.lock) }

// unlock does not only close: a child between fork and exec may share the lock.
func unlock(fd int) {
	_ = unix.Flock(fd, unix.LOCK_UN)
	fsops.Close(fd)
}

// lock gives EWOULDBLOCK for a copy that is another's, and ENOENT for one that has gone.
func (p Pool) lock(name string, how int) (int, error) {
	fd, err := fsops.OpenDir(unix.AT_FDCWD, p.path(name))
	if err != nil {
		return -1, err
	}
	if err = unix.Flock(fd, how|unix.LOCK_NB); err == nil {
		if stat, _ := fsops.Stat(fd, ""); stat.Nlink == 0 {
			err = unix.ENOENT
		}
	}
	if err != nil {
		unlock(fd)
		return -1, fsops.PathError("lock", p.path(name), err)
	}
	return fd, nil
}

// open gives fs.ErrNotExist unless the copy is whole. It waits while another program makes or removes it.
func (p Pool) open(ctx context.Context, name string) (*Copy, error) {
	fd, err := p.lock(name, unix.LOCK_SH)
	for errors.Is(err, unix.EWOULDBLOCK) {
		if err = pause(ctx); err == nil {
			fd, err = p.lock(name, unix.LOCK_SH)
		}
	}
	if err != nil {
		return nil, err
	}
	var described about
	if err := read(p.path(name, aboutName), &described); err != nil {
		unlock(fd)
		return nil, err
	}
	now := unix.NsecToTimespec(time.Now().UnixNano())
	_ = fsops.SetOwnTimes(fd, now, now) // for a sweep
	return &Copy{Pool: p, Name: name, Parts: described.Parts, lock: fd}, nil
}

// Reopen gives nil unless the pool has the copy of that name.
func (p Pool) Reopen(ctx context.Context, name string) *Copy {
	if !isCopyName(name) {
		return nil
	}
	opened, _ := p.open(ctx, name) // Take would meet the same error
	return opened
}

// pause lasts for a random time, so that programs which keep one another out fall out of step.
func pause(ctx context.Context) error {
	select {
	case <-ctx.Done():
		return ctx.Err()
	case <-time.After(time.Millisecond + rand.N(20*time.Millisecond)):
		return nil
	}
}

// Find opens a copy of a selection that has those parts: the one of that name, or any if the name is empty.
// It gives nil if there is none.
func (p Pool) Find(ctx context.Context, name string, selection *installed.Selection, parts Parts) (*Copy, error) {
	candidates := []string{name}
	if name == "" {
		candidates = p.names()
	}
	for _, candidate := range candidates {
		var described about
		if !isCopyName(candidate) || read(p.path(candidate, aboutName), &described) != nil ||
			name == "" && described.Series != Series(selection) || parts.FirstMissingIn(described.Parts) != "" {
			continue
		}
		if found, err := p.open(ctx, candidate); !errors.Is(err, fs.ErrNotExist) {
			return found, err
		}
	}
	return nil, nil
}

// read takes a file that cannot be decoded for a missing one: a crash has cut it short.
func read(path string, value any) error {
	file, err := os.Open(path)
	if err != nil {
		return err
	}
	defer file.Close()
	if err := gob.NewDecoder(file).Decode(value); err != nil {
		return fmt.Errorf("%s: %w: %w", path, err, fs.ErrNotExist)
	}
	return nil
}

func write(path string, value any) error {
	file, err := os.OpenFile(path, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o600)
	if err != nil {
		return err
	}
	return errors.Join(gob.NewEncoder(file).Encode(value), file.Sync(), file.Close())
}
