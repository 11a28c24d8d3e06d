package task

import (
	"math/bits"
	"slices"
	"sync"

	"golang.org/x/sys/unix"

	"deltabox/golib/driver"
	"deltabox/golib/procs/creds"
	"deltabox/golib/sys/ids"
	"deltabox/golib/sys/procfs"
	"deltabox/golib/sys/ptrace"
)

// workloadCapabilities let a sandbox's root act on its own files and processes, and on nothing that
// a checkpoint does not record: no mounts, namespaces, network settings, chroot or tracing of init.
const workloadCapabilities = 1<<unix.CAP_CHOWN | 1<<unix.CAP_DAC_OVERRIDE | 1<<unix.CAP_FOWNER | 1<<unix.CAP_FSETID |
	1<<unix.CAP_KILL | 1<<unix.CAP_SETGID | 1<<unix.CAP_SETUID | 1<<unix.CAP_SETPCAP | 1<<unix.CAP_NET_BIND_SERVICE

// credentials are one thread's.
type credentials struct {
	uids   [4]int `stored:"uids"`
	gids   [4]int `stored:"gids"` // real, effective, saved, file system
	groups []int  `stored:"groups"`

	inheritable uint64 `stored:"inheritable"`
	permitted   uint64 `stored:"permitted"`
	effective   uint64 `stored:"effective"`
	bounding    uint64 `stored:"bounding"`
	ambient     uint64 `stored:"ambient"`
	secureBits  int    `stored:"secureBits"`
}

func credentialsOf(status procfs.Fields) credentials {
	c := credentials{
		groups:      status.Integers("Groups"),
		inheritable: status.Number("CapInh", 16), permitted: status.Number("CapPrm", 16),
		effective: status.Number("CapEff", 16), bounding: status.Number("CapBnd", 16), ambient: status.Number("CapAmb", 16),
	}
	copy(c.uids[:], status.Integers("Uid"))
	copy(c.gids[:], status.Integers("Gid"))
	return c
}

// everything is the capabilities of the helper, and so of a task that is being built.
var everything = sync.OnceValue(func() uint64 {
	status, _ := procfs.ReadFields(unix.Getpid(), "status")
	return status.Number("CapBnd", 16)
})

// DropPrivileges adds the calls that turn a task made by the helper into a user of a sandbox.
func DropPrivileges(b *ptrace.Batch, user driver.User) {
	if !ids.Many() {
		emulate(b, creds.For(ids.Owner{UID: user.UID, GID: user.GID}, user.Groups))
		user = driver.User{}
	}
	uid, gid := user.UID, user.GID
	c := credentials{uids: [4]int{uid, uid, uid, uid}, gids: [4]int{gid, gid, gid, gid}, groups: user.Groups, bounding: workloadCapabilities}
	if uid == 0 {
		c.permitted, c.effective = workloadCapabilities, workloadCapabilities
	}
	c.assume(b, nil, everything())
	if uid != 0 || gid != 0 {
		// The change cleared this, and an anchored program has no exec left to set it: its /proc files would be root's.
		b.Call("stay dumpable", unix.SYS_PRCTL, unix.PR_SET_DUMPABLE, 1)
	}
}

// emulate adds the call that gives a process emulated credentials.
func emulate(b *ptrace.Batch, set creds.Set) {
	if set.IsRoot() {
		return
	}
	address := 0 // which fails the call, if the helper can remember no more
	if limit, err := set.AsLimit(); err == nil {
		address = ptrace.Put(b, &limit)
	}
	b.Call("become another user, which needs an unlimited RLIMIT_LOCKS", unix.SYS_SETRLIMIT, creds.Limit, address)
}

// realize makes real the credentials that were emulated.
func (c *credentials) realize(set *creds.Set) {
	for i := range c.uids {
		c.uids[i], c.gids[i] = int(set.Users[i]), int(set.Groups[i])
	}
	c.groups = nil
	for _, group := range set.Others {
		c.groups = append(c.groups, int(group))
	}
	c.permitted, c.effective = c.permitted&^set.Lost, c.effective&^set.Idle
}

// assume adds the calls that give the credentials to a task which has every capability, and these groups and bounding set.
func (c *credentials) assume(b *ptrace.Batch, groups []int, bounding uint64) {
	if !slices.Equal(c.groups, groups) {
		list := make([]uint32, len(c.groups))
		for i, group := range c.groups {
			list[i] = uint32(group)
		}
		b.Call("set the groups", unix.SYS_SETGROUPS, len(list), ptrace.PutAll(b, list))
	}
	changesIDs := c.uids != [4]int{} || c.gids != [4]int{}
	if changesIDs {
		const keepCapabilities = 1 << 2 // SECBIT_NO_SETUID_FIXUP
		b.Call("keep capabilities", unix.SYS_PRCTL, unix.PR_SET_SECUREBITS, keepCapabilities)
		b.Call("set the group", unix.SYS_SETRESGID, c.gids[0], c.gids[1], c.gids[2])
		b.Try(unix.SYS_SETFSGID, c.gids[3])
		b.Call("set the user", unix.SYS_SETRESUID, c.uids[0], c.uids[1], c.uids[2])
		b.Try(unix.SYS_SETFSUID, c.uids[3])
	}
	if c.inheritable != 0 {
		setCapabilities(b, everything(), everything(), c.inheritable)
	}
	for capability := range 64 {
		if c.ambient>>capability&1 != 0 {
			b.Call("raise an ambient capability", unix.SYS_PRCTL, unix.PR_CAP_AMBIENT, unix.PR_CAP_AMBIENT_RAISE, capability)
		}
	}
	narrowBounding(b, bounding, c.bounding)
	if changesIDs || c.secureBits != 0 {
		b.Call("set the secure bits", unix.SYS_PRCTL, unix.PR_SET_SECUREBITS, c.secureBits)
	}
	setCapabilities(b, c.effective, c.permitted, c.inheritable)
}

func narrowBounding(b *ptrace.Batch, from, to uint64) {
	b.Grow(bits.OnesCount64(from &^ to))
	for dropped := from &^ to; dropped != 0; dropped &= dropped - 1 {
		b.Call("drop a capability", unix.SYS_PRCTL, unix.PR_CAPBSET_DROP, bits.TrailingZeros64(dropped))
	}
}

func setCapabilities(b *ptrace.Batch, effective, permitted, inheritable uint64) {
	header := unix.CapUserHeader{Version: unix.LINUX_CAPABILITY_VERSION_3}
	halves := [2]unix.CapUserData{
		{Effective: uint32(effective), Permitted: uint32(permitted), Inheritable: uint32(inheritable)},
		{Effective: uint32(effective >> 32), Permitted: uint32(permitted >> 32), Inheritable: uint32(inheritable >> 32)},
	}
	b.Call("set capabilities", unix.SYS_CAPSET, ptrace.Put(b, &header), ptrace.Put(b, &halves))
}
