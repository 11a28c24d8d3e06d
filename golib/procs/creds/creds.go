// Package creds emulates a process's users, groups and capabilities, where the user namespace has only one id.
//
// The kernel goes on taking every process for root. It holds only a key to the emulated credentials, as the soft value
// of RLIMIT_LOCKS. No kernel since 2.4 enforces that limit, fork and exec pass it on, and other processes can read it.
package creds

import (
	"encoding/binary"
	"hash/fnv"
	"slices"
	"sync"

	"golang.org/x/sys/unix"

	"deltabox/golib/sys/ids"
)

// IDs are of users or of groups.
type IDs [4]uint32

// Their positions.
const (
	Real = iota
	Effective
	Saved
	Files
)

// All gives the IDs that are one throughout.
func All(id int) IDs { return IDs{uint32(id), uint32(id), uint32(id), uint32(id)} }

// Set is a process's credentials. One that has a key is never changed.
type Set struct {
	Users  IDs      `stored:"users"`
	Groups IDs      `stored:"groups"`
	Others []uint32 `stored:"others"` // the supplementary groups, in order

	// Lost and Idle are the capabilities that the kernel grants, and that are taken for not permitted and not effective.
	Lost        uint64 `stored:"lost"`
	Idle        uint64 `stored:"idle"`
	Inheritable uint64 `stored:"inheritable"`

	// Locks is the limit whose place the key has taken.
	Locks unix.Rlimit `stored:"locks"`
}

// Limit is the resource that holds the key.
const Limit = unix.RLIMIT_LOCKS

const everything = ^uint64(0)

// Unlimited is the usual value of Set.Locks.
var Unlimited = unix.Rlimit{Cur: unix.RLIM_INFINITY, Max: unix.RLIM_INFINITY}

// For gives the credentials that a user's command starts with.
func For(owner ids.Owner, groups []int) Set {
	s := Set{Users: All(owner.UID), Groups: All(owner.GID), Locks: Unlimited}
	for _, group := range groups {
		s.Others = append(s.Others, uint32(group))
	}
	slices.Sort(s.Others)
	s.Execute(nil, nil)
	return s
}

// Owner is who gets the files that the process makes.
func (s *Set) Owner() ids.Owner {
	return ids.Owner{UID: int(s.Users[Files]), GID: int(s.Groups[Files])}
}

// IsRoot reports that the kernel's own idea of the process is right.
func (s *Set) IsRoot() bool {
	return s.Users == IDs{} && s.Groups == IDs{} && len(s.Others) == 0 && s.Lost|s.Idle|s.Inheritable == 0
}

// A key starts with the bits 01. If the next is set, the process has one user and one group throughout, and those follow,
// so that the shim need not ask for them. The rest is a hash. This is part of the stored format.
const (
	keyMark          = 1 << 62
	plainMark        = 1 << 61
	idBits, hashBits = 18, 25
)

func isKey(limit uint64) bool { return limit/keyMark == 1 }

func (s *Set) bytes() []byte {
	var all []byte
	for _, part := range []any{s.Users, s.Groups, s.Lost, s.Idle, s.Inheritable, s.Locks, s.Others} {
		all, _ = binary.Append(all, binary.LittleEndian, part)
	}
	return all
}

func (s *Set) keyWith(hash uint64) uint64 {
	user, group := s.Users[Real], s.Groups[Real]
	if s.Users != All(int(user)) || s.Groups != All(int(group)) || max(user, group) >= 1<<idBits {
		return keyMark | hash%plainMark
	}
	return keyMark | plainMark | (uint64(user)<<idBits|uint64(group))<<hashBits | hash%(1<<hashBits)
}

// known has every set that a process of this helper has had. They are small, and programs take the same ones again and again.
var known = struct {
	sync.Mutex
	sets  map[uint64]*Set
	bytes int
}{sets: map[uint64]*Set{}}

const (
	mostKnownBytes = 64 << 20
	entryBytes     = 128
)

// AsLimit gives the value of Limit with which a process has these credentials.
func (s Set) AsLimit() (unix.Rlimit, error) {
	if s.IsRoot() && s.Locks.Max == unix.RLIM_INFINITY && !isKey(s.Locks.Cur) {
		return s.Locks, nil
	}
	whole, sum := s.bytes(), fnv.New64a()
	sum.Write(whole)
	known.Lock()
	defer known.Unlock()
	for hash := sum.Sum64(); ; hash++ {
		key := s.keyWith(hash)
		if other := known.sets[key]; other == nil {
			if known.bytes+len(whole) > mostKnownBytes {
				return unix.Rlimit{}, unix.ENOMEM
			}
			known.sets[key], known.bytes = &s, known.bytes+len(whole)+entryBytes
		} else if !slices.Equal(other.bytes(), whole) {
			continue
		}
		return unix.Rlimit{Cur: key, Max: unix.RLIM_INFINITY}, nil
	}
}

// Find gives the credentials that have a key, or nil.
func Find(key uint64) *Set {
	if !isKey(key) {
		return nil
	}
	known.Lock()
	defer known.Unlock()
	return known.sets[key]
}

// Of gives a copy of a task's.
func Of(task int) (Set, error) {
	var limit unix.Rlimit
	err := unix.Prlimit(task, Limit, nil, &limit)
	if found := Find(limit.Cur); found != nil {
		return *found, err
	}
	return Set{Locks: limit}, err
}

// changing keeps apart the threads of one process.
var changing sync.Mutex

// Change gives a task's process the credentials that work makes of its own, unless that fails.
func Change(task int, work func(*Set) error) error {
	changing.Lock()
	defer changing.Unlock()
	s, err := Of(task)
	if err == nil {
		err = work(&s)
	}
	if err != nil {
		return err
	}
	limit, err := s.AsLimit()
	if err != nil {
		return err
	}
	return unix.Prlimit(task, Limit, &limit, nil)
}
