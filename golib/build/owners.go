package build

import (
	"os"
	"strconv"

	"golang.org/x/sys/unix"

	"deltabox/golib/sys/accounts"
	"deltabox/golib/sys/fsops"
	"deltabox/golib/sys/ids"
)

// owner reads USER or USER:GROUP as a copy does: a number alone is the group's too. Nothing at all is root.
func (t *tree) owner(text string) (ids.Owner, error) {
	if text == "" {
		return ids.Owner{}, nil
	} else if _, err := strconv.ParseUint(text, 10, 32); err == nil {
		text += ":" + text
	}
	found, err := accounts.Find(t.openRegular, text)
	if err == nil {
		err = accounts.CheckIDs(found.UID, found.GID)
	}
	return ids.Owner{UID: found.UID, GID: found.GID}, err
}

func (t *tree) openRegular(name string) (*os.File, error) {
	real, stat, err := t.resolve(name)
	if err != nil {
		return nil, err
	} else if stat == nil || !fsops.IsRegular(stat) {
		return nil, t.failure(name, unix.ENOENT)
	}
	fd, err := fsops.OpenBeneath(t.root, real, unix.O_RDONLY)
	return os.NewFile(uintptr(fd), name), err
}
