// Package ids makes the user namespace that a store's sandboxes live in, and tells its programs what ids it has.
//
// Root's has every id of the host, rotated so that a sandbox's users are nobody on the host. Any other user
// is 0 there, and their subordinate ids, if they have any, follow. With none, a sandbox's other users are emulated.
package ids

import (
	"crypto/sha256"
	"fmt"
	"math"
	"os"
	"strings"
	"sync"
	"syscall"
)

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

// IsHostsRoot reports whether the user or the group is that of the host's root, which no sandbox may act as.
func (o Owner) IsHostsRoot() bool {
	uid, gid := Caller()
	return uid != 0 && o.UID == uid || gid != 0 && o.GID == gid
}

// Has reports whether the namespace has a user and a group.
func Has(owner Owner) bool { return users().has(owner.UID) && groups().has(owner.GID) }

// Many reports whether it has any but 0. Otherwise ids and owners are emulated.
func Many() bool { return Has(Owner{1, 1}) }

// Possible reports whether a sandbox can have a user and a group, really or by emulation. That excludes the host's own
// accounts, which in root's namespace follow on from the caller's id.
func Possible(owner Owner) bool {
	if !Many() {
		return min(owner.UID, owner.GID) >= 0 && max(owner.UID, owner.GID) < math.MaxUint32
	}
	uid, gid := Caller()
	return Has(owner) && (uid == 0 || owner.UID < uid) && (gid == 0 || owner.GID < gid)
}

// Tag is the same for namespaces in which the same files have the same owners.
func Tag() string { return tag(users(), groups()) }

func tag(users, groups table) string {
	sum := sha256.Sum256(fmt.Append(nil, users, groups))
	return fmt.Sprintf("%x", sum[:4])
}
