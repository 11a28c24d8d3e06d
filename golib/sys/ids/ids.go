// Package ids makes the user namespace that a store's sandboxes live in, and tells its programs what ids it has.
//
// Root's has every id of the host, rotated so that a sandbox's users are nobody on the host. Any other user
// is 0 there, and their subordinate ids, if they have any, follow.
package ids

import (
	"crypto/sha256"
	"fmt"
	"os"
	"strings"
	"sync"
	"syscall"

	"golang.org/x/sys/unix"
)

// Owner is a user and a group of the namespace.
type Owner struct {
	UID int `stored:"UID"`
	GID int `stored:"GID"`
}

// Offer makes a new entry the owner's, or dir itself if name is empty. It fails only where the file system
// has no owners to give, as on FAT, and that is no reason to lose the file.
func (o Owner) Offer(dir int, name string) {
	if o != (Owner{}) {
		_ = unix.Fchownat(dir, name, o.UID, o.GID, unix.AT_SYMLINK_NOFOLLOW|unix.AT_EMPTY_PATH)
	}
}

// table is a uid_map or a gid_map.
type table []syscall.SysProcIDMap

func readTable(name string) (all table) {
	text, _ := os.ReadFile("/proc/self/" + name)
	for line := range strings.Lines(string(text)) {
		var extent syscall.SysProcIDMap
		if _, err := fmt.Sscan(line, &extent.ContainerID, &extent.HostID, &extent.Size); err == nil {
			all = append(all, extent)
		}
	}
	return all
}

func (t table) has(id int) bool {
	for _, extent := range t {
		if extent.ContainerID <= id && id < extent.ContainerID+extent.Size {
			return true
		}
	}
	return false
}

// root gives the id here of the parent namespace's 0.
func (t table) root() (id int, mapped bool) {
	for _, extent := range t {
		if extent.HostID == 0 {
			return extent.ContainerID, true
		}
	}
	return 0, false
}

var (
	users  = sync.OnceValue(func() table { return readTable("uid_map") })
	groups = sync.OnceValue(func() table { return readTable("gid_map") })
)

// CallerIsRoot reports whether root made the namespace, which then has all of its ids.
func CallerIsRoot() bool {
	_, mapped := users().root()
	return mapped
}

// Caller gives the ids that the user who made the namespace has in it.
func Caller() (uid, gid int) {
	uid, _ = users().root()
	gid, _ = groups().root()
	return uid, gid
}

// CallerOwner is Caller, for the files that are handed to that user.
func CallerOwner() Owner {
	uid, gid := Caller()
	return Owner{uid, gid}
}

// Has reports whether the namespace has a user and a group.
func Has(owner Owner) bool { return users().has(owner.UID) && groups().has(owner.GID) }

// Many reports whether it has any but 0.
func Many() bool { return Has(Owner{1, 1}) }

// Tag is the same for namespaces in which the same files have the same owners.
func Tag() string { return tag(users(), groups()) }

func tag(users, groups table) string {
	sum := sha256.Sum256(fmt.Append(nil, users, groups))
	return fmt.Sprintf("%x", sum[:4])
}
