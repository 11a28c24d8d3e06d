package seccomp

import (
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
