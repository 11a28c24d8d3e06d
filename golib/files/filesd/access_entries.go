package filesd

import (
	"golang.org/x/sys/unix"

	"deltabox/golib/api"
	"deltabox/golib/files/access"
	"deltabox/golib/files/identity"
	"deltabox/golib/sys/fsops"
	"deltabox/golib/sys/ids"
)

// The calls here do for the host what the shim does for a program, so that both see the same files.

func (t *Tree) stat(name string, flags int) (none api.FileStatus, _ error) {
	fd, err := t.files().Find(name, flags)
	if err != nil {
		return none, err
	}
	defer fsops.Close(fd)
	t.copyUps.Lock() // in the middle of one, a file has no identity
	defer t.copyUps.Unlock()
	stat, err := ids.Stat(fd, "")
	if err != nil {
		return none, fsops.PathError("stat", name, err)
	}
	device, id, inVolume := t.base.table.Shown(identity.File{
		Device: stat.Dev, Inode: stat.Ino, Changed: stat.Ctim.Nano(), Modified: stat.Mtim.Nano(), Type: stat.Mode & unix.S_IFMT,
	})
	if inVolume && fsops.IsDir(&stat) { // the kernel's figures depend on how many layers have it
		stat.Nlink, stat.Size, stat.Blocks = min(stat.Nlink, 1), 4096, 8
	}
	changed := unix.NsecToTimespec(id.Changed)
	return api.FileStatus{
		Mode: stat.Mode, Inode: id.Number, Device: device, Links: stat.Nlink, UID: stat.Uid, GID: stat.Gid,
		Size: stat.Size, BlockSize: stat.Blksize, Blocks: stat.Blocks, SpecialDevice: stat.Rdev,
		Accessed: api.Timespec(stat.Atim), Modified: api.Timespec(stat.Mtim), Changed: api.Timespec(changed),
	}, nil
}

func (t *Tree) rename(oldName, newName string) (lower string, err error) {
	return t.files().Rename(oldName, newName, access.Renaming{HasMount: t.HasMountIn, Prepare: t.beforeRename})
}

func (t *Tree) beforeRename(fd int, intent identity.Intent) (number uint64, err error) {
	f, err := identity.Stat(fd, "")
	index := t.volumeWith(f)
	if err != nil || index < 0 {
		return f.Inode, err
	}
	mount := t.shown[index]
	number = mount.Identity(f).Number
	if mount.NeedsPreparing(f) && (!f.IsDir() || intent == identity.ToMove) {
		_, err = t.CopyUp(fd, intent)
		t.moveHeldFiles() // while the copies still have the names that were noted
	}
	return number, err
}

func (t *Tree) moveHeldFiles() {
	if t.HasOutdated() {
		(*t.users.Load()).MoveHeldFiles()
	}
}
