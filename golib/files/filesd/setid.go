package filesd

import (
	"golang.org/x/sys/unix"

	"deltabox/golib/sys/fsops"
	"deltabox/golib/sys/ids"
)

// With real users, a root volume honours set-ID bits, as long as none of its files can belong to the host's root.
// Root's sandboxes see such files in the host's directories, and may copy them with their owner. So theirs must be on an image.
func (t *Tree) honourSetIDs() error {
	if !ids.Many() || ids.CallerOwner() != (ids.Owner{}) && !t.OnImage() {
		return nil
	}
	err := unix.MountSetattr(t.root, "", unix.AT_EMPTY_PATH, &unix.MountAttr{Attr_clr: unix.MOUNT_ATTR_NOSUID})
	return fsops.PathError("allow set-ID programs in", "/", err)
}

// disownHostsRoot is for a directory of a base that has come from the vault, and so perhaps from anywhere.
func (s *Service) disownHostsRoot(b *base, name string) error {
	if b.image == nil || ids.CallerOwner() == (ids.Owner{}) {
		return nil
	}
	var visit fsops.Visit
	visit = func(e *fsops.Entry) error {
		stat, err := e.Stat()
		if err == nil && ids.OwnerOf(&stat).IsHostsRoot() {
			err = ids.Owner{UID: ids.Nobody, GID: ids.Nobody}.Give(e.Dir, e.Name)
		}
		if err != nil || !fsops.IsDir(&stat) {
			return err
		}
		return e.Descend(visit)
	}
	return visit(fsops.Top(s.run.FD, name))
}
