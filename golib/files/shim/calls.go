package shim

import (
	"maps"
	"slices"

	"golang.org/x/sys/unix"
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
	// The filter lets these through, so they reach the shim only from sites that are patched ahead.
	rewind
	cpu
)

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
func byDescriptor() rule             { return rule{kind: change, dir: 0, path: none, flags: none} }
func at(k kind, flags int8) rule     { return rule{kind: k, dir: 0, path: 1, flags: flags, follows: true} }
func linkAt(k kind, flags int8) rule { return rule{kind: k, dir: 0, path: 1, flags: flags} }

var rules = map[int]rule{
	unix.SYS_STAT: {kind: stat, out: 1}, unix.SYS_LSTAT: {kind: stat, out: 1}, unix.SYS_FSTAT: {kind: stat, out: 1},
	unix.SYS_NEWFSTATAT: {kind: stat, out: 2}, unix.SYS_STATX: {kind: statx, out: 4},
	unix.SYS_GETDENTS: {kind: list}, unix.SYS_GETDENTS64: {kind: list},

	unix.SYS_OPEN: byPath(open, 1), unix.SYS_OPENAT: at(open, 2), unix.SYS_OPENAT2: at(openHow, none),
	unix.SYS_CREAT: byPath(truncate, none), unix.SYS_TRUNCATE: byPath(truncate, none),

	unix.SYS_CHMOD: byPath(change, none), unix.SYS_FCHMOD: byDescriptor(),
	unix.SYS_FCHMODAT: at(change, none), unix.SYS_FCHMODAT2: at(change, 3),
	unix.SYS_CHOWN: byPath(change, none), unix.SYS_LCHOWN: byLink(change),
	unix.SYS_FCHOWN: byDescriptor(), unix.SYS_FCHOWNAT: at(change, 4),
	unix.SYS_UTIME: byPath(change, none), unix.SYS_UTIMES: byPath(change, none),
	unix.SYS_FUTIMESAT: at(change, none), unix.SYS_UTIMENSAT: at(change, 3),
	unix.SYS_SETXATTR: byPath(change, none), unix.SYS_LSETXATTR: byLink(change),
	unix.SYS_FSETXATTR: byDescriptor(), unix.SYS_SETXATTRAT: at(change, 2),
	unix.SYS_REMOVEXATTR: byPath(change, none), unix.SYS_LREMOVEXATTR: byLink(change),
	unix.SYS_FREMOVEXATTR: byDescriptor(), unix.SYS_REMOVEXATTRAT: at(change, 2),
	unix.SYS_LINK: byLink(link), unix.SYS_LINKAT: linkAt(link, 4),

	unix.SYS_UNLINK: byLink(remove), unix.SYS_UNLINKAT: linkAt(remove, none),
	unix.SYS_RENAME: byLink(rename), unix.SYS_RENAMEAT: linkAt(rename, none), unix.SYS_RENAMEAT2: linkAt(rename, 4),

	// For these two, out is the offset.
	unix.SYS_LSEEK: {kind: rewind, out: 1, flags: 2}, unix.SYS_PREAD64: {kind: rewind, out: 3, flags: none},
	unix.SYS_CLOCK_GETTIME: {kind: cpu}, unix.SYS_GETRUSAGE: {kind: cpu}, unix.SYS_TIMES: {kind: cpu},
}

// Calls gives the numbers of the calls that must go through the shim, in order.
func Calls() []int {
	return slices.DeleteFunc(slices.Sorted(maps.Keys(rules)), func(number int) bool { return rules[number].kind >= rewind })
}

// Takes reports whether the shim has anything to do for a call.
func Takes(number int) bool { return rules[number].kind != native }

// OpenFlags gives the argument that has the flags of a call which opens a file. To read one needs no shim.
func OpenFlags(number int) (index int, opens bool) {
	return int(rules[number].flags), rules[number].kind == open
}
