package seccomp

import (
	"math"

	"golang.org/x/sys/unix"

	"deltabox/golib/sys/ids"
)

// idRules depend on the ids that the user namespace has. The call's number must be loaded.
func (p *program) idRules() {
	// The host's root is mapped for the helper's sake, and CAP_SETUID would let a sandbox become it.
	if uid, gid := ids.Caller(); uid != 0 {
		p.refuseID(uint32(uid), unix.SYS_SETUID, unix.SYS_SETFSUID, unix.SYS_SETREUID, unix.SYS_SETRESUID)
		p.refuseID(uint32(gid), unix.SYS_SETGID, unix.SYS_SETFSGID, unix.SYS_SETREGID, unix.SYS_SETRESGID)
	}
}

// ownerArguments has the first of the two ids that each kind of chown takes.
var ownerArguments = map[int]uint32{unix.SYS_CHOWN: 1, unix.SYS_LCHOWN: 1, unix.SYS_FCHOWN: 1, unix.SYS_FCHOWNAT: 2}

// refuseID takes the calls that set one, one, two and three ids.
func (p *program) refuseID(id uint32, calls ...uint32) {
	for i, call := range calls {
		var rule program
		for index := range uint32(max(i, 1)) {
			rule.load(argument(index))
			rule.when(id, fail(unix.EINVAL))
		}
		p.branch(unix.BPF_JEQ, call, append(rule, returning(allow)))
	}
}

// ownerRule sends the helper each change to an owner that does not exist.
func ownerRule(first uint32) (p program) {
	for _, index := range []uint32{first, first + 1} {
		var other program
		other.unless(math.MaxUint32, notify) // -1 changes nothing
		p.load(argument(index))
		p.branch(unix.BPF_JGT, 0, other)
	}
	return append(p, returning(allow))
}
