package seccomp

import (
	"maps"
	"slices"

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

// ownerArguments has the first of the two ids that each kind of chown takes.
var ownerArguments = map[int32]uint32{unix.SYS_CHOWN: 1, unix.SYS_LCHOWN: 1, unix.SYS_FCHOWN: 1, unix.SYS_FCHOWNAT: 2}

// ownerRules send the helper each call that gives a file to the host's root, from wherever it is made. A set-ID bit on
// that file would be another way to become that user. The call's number must be loaded, and stays so.
func (p *program) ownerRules() {
	uid, gid := ids.Caller()
	if uid == 0 && gid == 0 {
		return
	}
	for _, number := range slices.Sorted(maps.Keys(ownerArguments)) {
		var rule program
		for i, id := range []int{uid, gid} {
			rule.load(argument(ownerArguments[number] + uint32(i)))
			rule.when(uint32(id), notify)
		}
		rule.load(fieldNumber)
		p.branch(unix.BPF_JEQ, uint32(number), rule)
	}
}

// GivesToHostsRoot reports a call that ownerRules have sent.
func (r *Request) GivesToHostsRoot() bool {
	first, chowns := ownerArguments[r.Number]
	return chowns && ids.Owner{UID: int(uint32(r.Args[first])), GID: int(uint32(r.Args[first+1]))}.IsHostsRoot()
}
