package creds

import (
	"math"
	"slices"

	"golang.org/x/sys/unix"

	"deltabox/golib/sys/ids"
)

// These are the kernel's rules, as credentials(7), capabilities(7) and chown(2) give them.

// Unchanged is the id -1.
const Unchanged = math.MaxUint32

// The secure bits that bear on a change of user.
const (
	noFixup          = 1 << 2
	keepCapabilities = 1 << 4
)

// fileCapabilities follow the file-system user.
const fileCapabilities = 1<<unix.CAP_CHOWN | 1<<unix.CAP_DAC_OVERRIDE | 1<<unix.CAP_DAC_READ_SEARCH | 1<<unix.CAP_FOWNER | 1<<unix.CAP_FSETID

// Capabilities are a thread's sets.
type Capabilities struct{ Effective, Permitted, Inheritable uint64 }

// Thread is a process's credentials, with what the kernel itself keeps for one of its threads.
type Thread struct {
	*Set
	Granted    Capabilities
	SecureBits int
}

// Capabilities gives those that it is taken to have.
func (t Thread) Capabilities() Capabilities {
	return Capabilities{t.Granted.Effective &^ t.Idle, t.Granted.Permitted &^ t.Lost, t.Granted.Inheritable | t.Inheritable}
}

func (t Thread) can(capability int) bool { return t.Capabilities().Effective>>capability&1 != 0 }

// SetCapabilities is capset(2).
func (t Thread) SetCapabilities(wanted Capabilities) error {
	has := t.Capabilities()
	if wanted.Permitted&^has.Permitted != 0 || wanted.Effective&^wanted.Permitted != 0 ||
		!t.can(unix.CAP_SETPCAP) && wanted.Inheritable&^(has.Inheritable|has.Permitted) != 0 {
		return unix.EPERM
	}
	t.Lost, t.Idle, t.Inheritable = t.Granted.Permitted&^wanted.Permitted, t.Granted.Permitted&^wanted.Effective, wanted.Inheritable
	return nil
}

// A Setter is one of the calls that change users or groups. It takes the present ids, and says whether anyone may make it.
type Setter func(old IDs, privileged bool) (next IDs, unprivileged bool)

func or(id, otherwise uint32) uint32 {
	if id == Unchanged {
		return otherwise
	}
	return id
}

func among(id uint32, allowed []uint32) bool { return id == Unchanged || slices.Contains(allowed, id) }

// SetID is setuid(2).
func SetID(id uint32) Setter {
	return func(old IDs, privileged bool) (IDs, bool) {
		if privileged || id == Unchanged {
			return All(int(id)), false
		}
		return IDs{old[Real], id, old[Saved], id}, id == old[Real] || id == old[Saved]
	}
}

// SetTwo is setreuid(2).
func SetTwo(actual, effective uint32) Setter {
	return func(old IDs, _ bool) (IDs, bool) {
		next := IDs{or(actual, old[Real]), or(effective, old[Effective]), old[Saved], or(effective, old[Effective])}
		if actual != Unchanged || effective != Unchanged && effective != old[Real] {
			next[Saved] = next[Effective]
		}
		return next, among(actual, old[:Saved]) && among(effective, old[:Files])
	}
}

// SetThree is setresuid(2).
func SetThree(actual, effective, saved uint32) Setter {
	return func(old IDs, _ bool) (IDs, bool) {
		next := IDs{or(actual, old[Real]), or(effective, old[Effective]), or(saved, old[Saved]), or(effective, old[Effective])}
		return next, among(actual, old[:Files]) && among(effective, old[:Files]) && among(saved, old[:Files])
	}
}

// SetForFiles is setfsuid(2).
func SetForFiles(id uint32) Setter {
	return func(old IDs, _ bool) (IDs, bool) {
		return IDs{old[Real], old[Effective], old[Saved], or(id, old[Files])}, among(id, old[:])
	}
}

func (t Thread) apply(set Setter, own *IDs, capability int, possible func(uint32) bool) error {
	next, unprivileged := set(*own, t.can(capability))
	switch {
	case slices.ContainsFunc(next[:], func(id uint32) bool { return !possible(id) }):
		return unix.EINVAL
	case !unprivileged && !t.can(capability):
		return unix.EPERM
	}
	*own = next
	return nil
}

func isUser(id uint32) bool  { return ids.Possible(ids.Owner{UID: int(id)}) }
func isGroup(id uint32) bool { return ids.Possible(ids.Owner{GID: int(id)}) }

// SetGroups makes one of the calls for groups.
func (t Thread) SetGroups(set Setter) error { return t.apply(set, &t.Groups, unix.CAP_SETGID, isGroup) }

// SetUsers makes one of the calls for users. Capabilities come and go with root.
func (t Thread) SetUsers(set Setter) error {
	old := t.Users
	if err := t.apply(set, &t.Users, unix.CAP_SETUID, isUser); err != nil || t.SecureBits&noFixup != 0 {
		return err
	}
	if slices.Contains(old[:Files], 0) && !slices.Contains(t.Users[:Files], 0) && t.SecureBits&keepCapabilities == 0 {
		t.Lost, t.Idle = everything, everything
	}
	follow := func(which int, capabilities uint64) {
		if old[which] == 0 && t.Users[which] != 0 {
			t.Idle |= capabilities
		} else if old[which] != 0 && t.Users[which] == 0 {
			t.Idle = t.Idle&^capabilities | t.Lost
		}
	}
	follow(Effective, everything)
	follow(Files, fileCapabilities)
	return nil
}

// MostGroups is NGROUPS_MAX.
const MostGroups = 65536

// SetOthers is setgroups(2). It keeps the list.
func (t Thread) SetOthers(groups []uint32) error {
	switch {
	case !t.can(unix.CAP_SETGID):
		return unix.EPERM
	case slices.Contains(groups, Unchanged):
		return unix.EINVAL
	}
	slices.Sort(groups)
	t.Others = groups
	return nil
}

// SetLocks is setrlimit(2). No sandbox has the capability to raise a hard limit.
func (s *Set) SetLocks(limit unix.Rlimit) error {
	switch {
	case limit.Cur > limit.Max:
		return unix.EINVAL
	case limit.Max > s.Locks.Max:
		return unix.EPERM
	}
	s.Locks = limit
	return nil
}

// Execute is execve(2), of a program with the user and the group that its set-ID bits give, if any.
func (s *Set) Execute(user, group *uint32) {
	execute := func(own *IDs, given *uint32) {
		if given != nil {
			own[Effective] = *given
		}
		own[Saved], own[Files] = own[Effective], own[Effective]
	}
	execute(&s.Users, user)
	execute(&s.Groups, group)
	s.Lost, s.Idle = everything, everything
	if s.Users[Effective] == 0 {
		s.Lost, s.Idle = 0, 0
	} else if s.Users[Real] == 0 {
		s.Lost = 0
	}
}

// Chown gives the owner that a file has after chown(2).
func (t Thread) Chown(present ids.Owner, user, group uint32) (ids.Owner, error) {
	next := ids.Owner{UID: int(or(user, uint32(present.UID))), GID: int(or(group, uint32(present.GID)))}
	isMember := next.GID == present.GID || group == t.Groups[Files] || slices.Contains(t.Others, group)
	switch {
	case !ids.Possible(next):
		return present, unix.EINVAL
	case user == Unchanged && group == Unchanged, t.can(unix.CAP_CHOWN):
	case present.UID != int(t.Users[Files]) || next.UID != present.UID || !isMember:
		return present, unix.EPERM
	}
	return next, nil
}
