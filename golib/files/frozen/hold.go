package frozen

import (
	"cmp"
	"crypto/sha256"
	"errors"
	"fmt"
	"os"
	"path"
	"path/filepath"
	"strings"

	"golang.org/x/sys/unix"

	"deltabox/golib/sys/fsops"
	"deltabox/golib/sys/fsync"
)

// Holder is a file that keeps a copy for as long as it lasts. The copy has a link to it, so whoever removes the file,
// or its whole store, need not know of the pool.
type Holder struct {
	File string // absolute
	Kind HolderKind
	// Draft, unless it is empty, is the name beside File that the file has until it is renamed.
	Draft string
}

// HolderKind decides the kind of link.
type HolderKind int

// The kinds.
const (
	// Record is a persisted checkpoint's. It gets a hard link where it can, which follows a store that is renamed.
	Record HolderKind = iota
	// Archive gets a symbolic link, which keeps no space, and counts only until the file is replaced.
	Archive
	// Program is the file of a running program's pins.
	Program
)

// In the name of a link, these come before its file's mountID and, for an archive, its inode number.
const mountMark, inodeMark = "~", "@"

// Hold adds a holder.
func (c *Copy) Hold(holder Holder) error {
	dir := c.Pool.path(c.Name, holdersName)
	if err := unix.Mkdir(dir, 0o700); err != nil && !errors.Is(err, unix.EEXIST) {
		return fsops.PathError("mkdir", dir, err)
	}
	present := cmp.Or(holder.Draft, holder.File)
	stat, err := fsops.Stat(unix.AT_FDCWD, present)
	if err == nil {
		present, err = filepath.EvalSymlinks(present)
	}
	if err != nil {
		return err
	}
	if holder.Draft == "" {
		holder.File = present
	} else {
		holder.File = path.Join(path.Dir(present), path.Base(holder.File))
	}
	name := fmt.Sprintf("%s/%x%s%s", dir, sha256.Sum256(fmt.Append(nil, holder.File, stat.Ino)), mountMark, mountOf(present))
	switch err = errors.ErrUnsupported; holder.Kind {
	case Record:
		err = unix.Link(present, name)
	case Archive:
		name += fmt.Sprint(inodeMark, stat.Ino)
	case Program:
		c.running.Store(&name)
	}
	if err != nil && !errors.Is(err, unix.EEXIST) {
		err = unix.Symlink(holder.File, name)
	}
	switch {
	case errors.Is(err, unix.EEXIST):
		return nil
	case err != nil || holder.Kind == Program:
		return fsops.PathError("link", name, err)
	case c.hasHolders.Load():
		return fsync.Path(dir)
	default:
		err = errors.Join(fsync.Path(dir), unix.Fsync(c.lock))
		c.hasHolders.Store(err == nil)
		return err
	}
}

// Unhold drops the Program that it was given, if any.
func (c *Copy) Unhold() {
	if name := c.running.Load(); name != nil {
		_ = os.Remove(*name) // the program's end would have the same effect
	}
}

// claim is how surely a copy is needed.
type claim int

const (
	unclaimed claim = iota
	// doubtful is that of a file on a volatile mount that cannot be seen from here.
	doubtful
	held
)

// claimOf drops a hard link whose file has gone. links counts the names that the pool itself has for each file.
// A symbolic link that leads nowhere stays, since its file may be moved back.
func claimOf(holder string, links map[uint64]uint64) claim {
	var file unix.Stat_t
	err := unix.Stat(holder, &file)
	target, errLink := os.Readlink(holder)
	if errLink != nil {
		if err == nil && file.Nlink <= links[file.Ino] {
			links[file.Ino]--
			_ = os.Remove(holder)
			return unclaimed
		}
		return held
	}
	rest, inode, isArchive := strings.Cut(path.Base(holder), inodeMark)
	_, mount, _ := strings.Cut(rest, mountMark)
	isReplaced := err == nil && isArchive && inode != fmt.Sprint(file.Ino)
	switch original := mountID(mount); {
	case !isReplaced && !errors.Is(err, unix.ENOENT):
		return held
	case original == mountOf(target):
		if isReplaced {
			_ = os.Remove(holder)
		}
		return unclaimed
	case original.isVolatile():
		return doubtful
	default:
		return held
	}
}
