package procsd

import (
	"errors"
	"os"
	"path"
	"sync"

	"golang.org/x/sys/unix"

	"deltabox/golib/files/identity"
	"deltabox/golib/procs/creds"
	"deltabox/golib/procs/seccomp"
	"deltabox/golib/sys/fsops"
	"deltabox/golib/sys/ids"
)

// owning keeps apart the changes of owner and of mode, each of which is several calls. A file's inode picks its lock.
var owning [64]sync.Mutex

// changeOwned makes the change that the shim asks for, to an open file that has an emulated owner or is to get one.
func changeOwned(tree Tree, request *seccomp.Request, intent identity.Intent, fd int) error {
	stat, err := fsops.Stat(fd, "")
	if ids.Many() {
		return unix.ENOSYS
	} else if err != nil {
		return err
	}
	lock := &owning[stat.Ino%uint64(len(owning))]
	lock.Lock()
	defer lock.Unlock()
	change, err := ownedChange(tree, request, intent, fd)
	if err != nil {
		return err
	}
	next, err := tree.CopyUp(fd, intent)
	if err == nil {
		err = change()
	}
	if next.AskAgain {
		_, errFinish := tree.CopyUp(fd, identity.ToFinish)
		err = errors.Join(err, errFinish)
	}
	return err
}

// ownedChange checks that the asker may make a change, and gives it.
func ownedChange(tree Tree, request *seccomp.Request, intent identity.Intent, fd int) (change func() error, _ error) {
	first, second := uint32(request.Args[2]), uint32(request.Args[3])
	if intent == identity.ToChmod {
		return func() error { return ids.Chmod(fd, first&0o7777) }, nil
	}
	set, err := creds.Of(int(request.Task))
	var where unix.Statfs_t
	if err = errors.Join(err, unix.Fstatfs(fd, &where)); err != nil {
		return nil, err
	}
	owner := set.Owner()
	give := func() error { return owner.Give(fd, "") }
	if where.Type != unix.OVERLAYFS_SUPER_MAGIC { // a pipe or a terminal, which shows as the asker's
		give = func() error { return nil }
	} else if intent == identity.ToChown {
		stat, _ := ids.Stat(fd, "")
		owner = ids.OwnerOf(&stat)
	}
	switch intent {
	case identity.ToClaim:
		if parent := parentOf(tree, fd); parent.Mode&unix.S_ISGID != 0 {
			owner.GID = int(parent.Gid)
		}
		return give, nil
	case identity.ToGiveBack:
		owner = ids.Owner{UID: int(first), GID: int(second)}
		return give, nil
	}
	thread, err := asker(request.Task).with(&set)
	if err == nil {
		owner, err = thread.Chown(owner, first, second)
	}
	return func() error {
		// As any chown does, this clears set-ID bits, sets the change time, and fails on a read-only mount.
		if err := unix.Fchownat(fd, "", -1, -1, unix.AT_EMPTY_PATH); err != nil {
			return err
		}
		return give()
	}, err
}

// parentOf describes the directory that an open file is in. It gives nothing if that has gone.
func parentOf(tree Tree, fd int) (stat unix.Stat_t) {
	name, _ := os.Readlink(fsops.ProcPath(fd))
	how := unix.OpenHow{Flags: unix.O_PATH | unix.O_CLOEXEC, Resolve: unix.RESOLVE_IN_ROOT | unix.RESOLVE_NO_SYMLINKS}
	if parent, err := fsops.Open2(tree.Root(), path.Dir(name), &how); err == nil {
		defer fsops.Close(parent)
		stat, _ = ids.Stat(parent, "")
	}
	return stat
}
