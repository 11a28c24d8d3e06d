// Package shim puts a little code between each process of a sandbox and the calls that name files, so that a file
// shows the identity of package identity whatever mount and layer it now lies in.
//
// The seccomp filter stops each such call that the shim has not made. The helper then patches the place that it came
// from, so that later ones go through the shim and cost no trip. The shim's source is in src.
package shim

import (
	_ "embed"
	"slices"
	"sync"

	"golang.org/x/sys/unix"
)

//go:generate src/build
//go:embed code.bin
var compiled []byte

// The shim is the start of the file at Path, which also has the table. Its addresses are those of src, and part of
// the stored format: a checkpoint's processes have jumps to them.
const (
	Name = ".deltabox"
	Path = "/dev/" + Name

	CodeAddress = 0x10000
	// CodeEnd ends the part that has the shim's system calls and its rules. The table's header follows, and then the rest.
	CodeEnd = 0x14000
	// OwnCallAddress is where the calls return to that the shim makes for itself.
	OwnCallAddress = CodeAddress + 0x88

	// CopyUpCall is no system call. It takes a descriptor, an identity.Intent and up to two numbers for that, and gives 0, Later or an error.
	CopyUpCall = 0xdb02
	// Later has the shim make its call, and then ask again.
	Later = 1
	// StatFileCall takes a descriptor, and has it show what a stat file of /proc should. It gives 0, OtherFile or ESRCH.
	StatFileCall = 0xdb03
	OtherFile    = 1
	// EarlierCPUCall takes the id of a task's CPU clock, and whether its reaped children are meant. It gives nanoseconds.
	EarlierCPUCall = 0xdb04
	// CredentialsCall takes the address of a Call that reads or changes credentials, and the caller's secure bits, PID and
	// TID. It gives that call's result, or AsItIs if the kernel should make it.
	CredentialsCall = 0xdb05
	AsItIs          = 0x20000
	// IDsCall takes a key of package creds, and the address at which to write its four users and four groups.
	IDsCall = 0xdb06
	// IPCOwnerCall takes one of the three operations below, the class and id of a System V object, and for the last two
	// the address of the owner in its status.
	IPCOwnerCall                = 0xdb07
	IPCMade, IPCGiven, IPCShown = 0, 1, 2

	entry              = CodeAddress
	goEntry            = CodeAddress + 0x40
	guard              = CodeAddress + 0xa0
	guardedCall        = CodeAddress + 0xaa
	rulesAddress       = 0x13000
	stateAddress       = 0x1f000
	restoreMarkAddress = stateAddress + 0x18
	marksAddress       = stateAddress + 0x28
	pageSize           = 4096

	bootstrapStart, bootstrapEnd = 0x100, 0x1f0
)

// state is the start of the page at stateAddress, which is each process's own.
type state struct {
	_ uint64 // where the shim has mapped its table
	// trampolines is the address of their page, of which used bytes are taken.
	trampolines, used int
}

// Call is a system call as the program made it.
type Call struct {
	Number int
	Args   [6]int
}

// Code is what lies from CodeAddress on.
var Code = sync.OnceValue(func() []byte {
	code := slices.Clone(compiled)
	for number, r := range rules {
		copy(code[rulesAddress-CodeAddress+ruleSize*number:], r.bytes())
	}
	return code
})

// CodeFor takes the shim that a stored base had, or nil.
//
// The first shim ended at CodeEnd, and knew too few calls for today's filter. Its entry has not moved, so today's shim
// takes over there. The rest of it stays, for the threads that were stopped inside.
func CodeFor(stored []byte) []byte {
	if len(stored) > CodeEnd-CodeAddress {
		return stored
	}
	code := slices.Clone(Code())
	if len(stored) == CodeEnd-CodeAddress {
		copy(code[bootstrapEnd:], stored[bootstrapEnd:rulesAddress-CodeAddress])
	}
	return code
}

// Rewind takes a stopped thread back to the check that the table is unchanged, if it has yet to make the call
// that the check guards. Its files may be on other mounts by the time it goes on.
func Rewind(registers *unix.PtraceRegs) {
	if registers.Rip > guard && registers.Rip <= guardedCall {
		registers.Rip = guard
	}
}

// IsShims reports whether a call that returns to an address is one that the shim makes.
func IsShims(address uint64) bool { return address >= CodeAddress && address < CodeEnd }
