package shim

import (
	"maps"
	"slices"

	"golang.org/x/sys/unix"

	"deltabox/golib/sys/ids"
)

// kind is enum kind of src/shim.h.
type kind int8

const (
	native kind = iota
	stat
	statx
	list
	open
	openHow
	truncate
	change
	remove
	rename
	link
	rewind
	cpu
	chown
	chmod
	setTimes
	chroot
	execute
	address
	send
	// The rest are native unless users are emulated, but for the first of them after a chroot.
	create
	bind
	listAttributes
	getID
	getIDs
	credentials
	limit
	peer
	receive
	ipcGet
	ipcControl
)

// unfiltered are the kinds that the filter lets through. They reach the shim only from sites that are patched ahead.
var unfiltered = []kind{rewind, cpu, execute, address, send, receive}

// rule says what a call does, and which of its arguments are a directory, a path, flags and a buffer to fill.
type rule struct {
	kind                  kind
	dir, path, flags, out int8
	follows               bool // a symbolic link, unless its flags say otherwise
}

const (
	none     = -1
	ruleSize = 8
)

func (r rule) bytes() []byte {
	var follows byte
	if r.follows {
		follows = 1
	}
	return []byte{byte(r.kind), byte(r.dir), byte(r.path), byte(r.flags), byte(r.out), follows}
}

func byPath(k kind, flags int8) rule {
	return rule{kind: k, dir: none, path: 0, flags: flags, follows: true}
}
func byLink(k kind) rule             { return rule{kind: k, dir: none, path: 0, flags: none} }
func byDescriptor(k kind) rule       { return rule{kind: k, dir: 0, path: none, flags: none} }
func at(k kind, flags int8) rule     { return rule{kind: k, dir: 0, path: 1, flags: flags, follows: true} }
func linkAt(k kind, flags int8) rule { return rule{kind: k, dir: 0, path: 1, flags: flags} }

// fileless is for a call that names no file. What its other two numbers mean depends on its kind.
func fileless(k kind, flags, out int8) rule {
	return rule{kind: k, dir: none, path: none, flags: flags, out: out}
}

func plain(k kind) rule { return fileless(k, none, 0) }

// with sets out, which for chown and chmod is where the owner or the mode is.
func (r rule) with(out int8) rule {
	r.out = out
	return r
}

func (r rule) ofGroups() rule {
	r.follows = true
	return r
}

// The classes of System V objects.
const (
	segments = iota
	semaphores
	queues
)

var rules = map[int]rule{
	unix.SYS_STAT: byPath(stat, none).with(1), unix.SYS_LSTAT: byLink(stat).with(1), unix.SYS_FSTAT: byDescriptor(stat).with(1),
	unix.SYS_NEWFSTATAT: at(stat, 3).with(2), unix.SYS_STATX: at(statx, 2).with(4),
	unix.SYS_GETDENTS: byDescriptor(list), unix.SYS_GETDENTS64: byDescriptor(list),

	unix.SYS_OPEN: byPath(open, 1), unix.SYS_OPENAT: at(open, 2), unix.SYS_OPENAT2: at(openHow, none),
	unix.SYS_CREAT: byPath(truncate, none), unix.SYS_TRUNCATE: byPath(truncate, none),

	unix.SYS_CHMOD: byPath(chmod, none).with(1), unix.SYS_FCHMOD: byDescriptor(chmod).with(1),
	unix.SYS_FCHMODAT: at(chmod, none).with(2), unix.SYS_FCHMODAT2: at(chmod, 3).with(2),
	unix.SYS_CHOWN: byPath(chown, none).with(1), unix.SYS_LCHOWN: byLink(chown).with(1),
	unix.SYS_FCHOWN: byDescriptor(chown).with(1), unix.SYS_FCHOWNAT: at(chown, 4).with(2),
	unix.SYS_UTIME: byPath(setTimes, none), unix.SYS_UTIMES: byPath(setTimes, none),
	unix.SYS_FUTIMESAT: at(setTimes, none), unix.SYS_UTIMENSAT: at(setTimes, 3),
	unix.SYS_SETXATTR: byPath(change, none), unix.SYS_LSETXATTR: byLink(change),
	unix.SYS_FSETXATTR: byDescriptor(change), unix.SYS_SETXATTRAT: at(change, 2),
	unix.SYS_REMOVEXATTR: byPath(change, none), unix.SYS_LREMOVEXATTR: byLink(change),
	unix.SYS_FREMOVEXATTR: byDescriptor(change), unix.SYS_REMOVEXATTRAT: at(change, 2),
	unix.SYS_LINK: byLink(link), unix.SYS_LINKAT: linkAt(link, 4),

	unix.SYS_UNLINK: byLink(remove), unix.SYS_UNLINKAT: linkAt(remove, none),
	unix.SYS_RENAME: byLink(rename), unix.SYS_RENAMEAT: linkAt(rename, none), unix.SYS_RENAMEAT2: linkAt(rename, 4),

	// For these two, out is the offset.
	unix.SYS_LSEEK: fileless(rewind, 2, 1), unix.SYS_PREAD64: fileless(rewind, none, 3),
	unix.SYS_CLOCK_GETTIME: plain(cpu), unix.SYS_GETRUSAGE: plain(cpu), unix.SYS_TIMES: plain(cpu),

	unix.SYS_CHROOT: byPath(chroot, none), unix.SYS_EXECVE: byPath(execute, none),

	unix.SYS_CONNECT: plain(address).with(1), unix.SYS_SENDTO: plain(address).with(4),
	unix.SYS_SENDMSG: plain(send), unix.SYS_SENDMMSG: fileless(address, 2, 0),

	unix.SYS_MKDIR: byLink(create), unix.SYS_MKDIRAT: linkAt(create, none),
	unix.SYS_MKNOD: byLink(create), unix.SYS_MKNODAT: linkAt(create, none),
	unix.SYS_SYMLINK: {kind: create, dir: none, path: 1, flags: none}, unix.SYS_SYMLINKAT: {kind: create, dir: 1, path: 2, flags: none},
	unix.SYS_LISTXATTR: byPath(listAttributes, none).with(1), unix.SYS_LLISTXATTR: byLink(listAttributes).with(1),
	unix.SYS_FLISTXATTR: byDescriptor(listAttributes).with(1), unix.SYS_LISTXATTRAT: at(listAttributes, 2).with(3),

	unix.SYS_GETUID: plain(getID), unix.SYS_GETEUID: plain(getID).with(1), unix.SYS_GETRESUID: plain(getIDs),
	unix.SYS_GETGID: plain(getID).ofGroups(), unix.SYS_GETEGID: plain(getID).with(1).ofGroups(), unix.SYS_GETRESGID: plain(getIDs).ofGroups(),
	unix.SYS_SETUID: plain(credentials), unix.SYS_SETREUID: plain(credentials), unix.SYS_SETRESUID: plain(credentials),
	unix.SYS_SETGID: plain(credentials), unix.SYS_SETREGID: plain(credentials), unix.SYS_SETRESGID: plain(credentials),
	unix.SYS_SETFSUID: plain(credentials), unix.SYS_GETGROUPS: plain(credentials), unix.SYS_CAPGET: plain(credentials),
	unix.SYS_SETFSGID: plain(credentials), unix.SYS_SETGROUPS: plain(credentials), unix.SYS_CAPSET: plain(credentials),

	// The shim takes these only if one argument has one value.
	unix.SYS_GETRLIMIT: fileless(limit, 0, unix.RLIMIT_LOCKS), unix.SYS_SETRLIMIT: fileless(limit, 0, unix.RLIMIT_LOCKS),
	unix.SYS_PRLIMIT64: fileless(limit, 1, unix.RLIMIT_LOCKS), unix.SYS_GETSOCKOPT: fileless(peer, 2, unix.SO_PEERCRED),

	unix.SYS_BIND: plain(bind), unix.SYS_RECVMSG: plain(receive),
	unix.SYS_SHMGET: fileless(ipcGet, 2, segments), unix.SYS_SHMCTL: fileless(ipcControl, 1, segments),
	unix.SYS_SEMGET: fileless(ipcGet, 2, semaphores), unix.SYS_SEMCTL: fileless(ipcControl, 2, semaphores),
	unix.SYS_MSGGET: fileless(ipcGet, 1, queues), unix.SYS_MSGCTL: fileless(ipcControl, 1, queues),
}

// Calls gives the numbers of the calls that must go through the shim, in order.
func Calls() []int {
	return slices.DeleteFunc(slices.Sorted(maps.Keys(rules)), func(number int) bool {
		k := rules[number].kind
		return k >= create && ids.Many() || slices.Contains(unfiltered, k)
	})
}

// Takes reports whether the shim has anything to do for a call.
func Takes(number int) bool {
	k := rules[number].kind
	return k != native && (k <= create || !ids.Many())
}

// Condition gives the argument, and its value, without which a call needs no shim.
func Condition(number int) (index, value int, has bool) {
	r := rules[number]
	return int(r.flags), int(r.out), r.kind == limit || r.kind == peer
}

// OpenFlags gives the argument that has the flags of a call which opens a file. To read one that exists needs no shim.
func OpenFlags(number int) (index int, opens bool) {
	return int(rules[number].flags), rules[number].kind == open
}
