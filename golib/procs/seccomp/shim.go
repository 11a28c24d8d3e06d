package seccomp

import (
	"golang.org/x/sys/unix"

	"deltabox/golib/files/shim"
)

// setThreadPointer is ARCH_SET_FS. A program makes that call once its libraries are loaded, and before it has
// any thread or signal handler: the time to patch it.
const setThreadPointer = 0x1002

// shimRules send the helper each call that should have come through the shim. The call's number must be loaded.
func (p *program) shimRules() {
	var plain []uint32
	for _, number := range shim.Calls() {
		if flags, opens := shim.OpenFlags(number); opens {
			var rule program
			rule.load(argument(uint32(flags)))
			rule.mask(unix.O_ACCMODE | unix.O_TRUNC | unix.O_CREAT)
			rule.when(0, allow)
			p.branch(unix.BPF_JEQ, uint32(number), append(rule, fromShim(program{returning(allow)})...))
		} else if index, value, has := shim.Condition(number); has {
			var rule program
			rule.load(argument(uint32(index)))
			rule.unless(uint32(value), allow)
			p.branch(unix.BPF_JEQ, uint32(number), append(rule, fromShim(program{returning(allow)})...))
		} else {
			plain = append(plain, uint32(number))
		}
	}
	p.whenAny(plain, fromShim(program{returning(allow)}))
	questions := []uint32{shim.CopyUpCall, shim.StatFileCall, shim.EarlierCPUCall, shim.CredentialsCall, shim.IDsCall, shim.IPCOwnerCall}
	p.whenAny(questions, program{returning(notify)})

	var start program
	start.load(argument(0))
	start.unless(setThreadPointer, allow)
	p.branch(unix.BPF_JEQ, unix.SYS_ARCH_PRCTL, append(start, fromShim(program{returning(allow)})...))
}

// fromShim runs body for the shim's calls, and sends the workload's to the helper.
func fromShim(body program) (p program) {
	p.whenFrom(shim.CodeAddress, shim.CodeEnd-shim.CodeAddress, body)
	p.allowStub()
	return append(p, returning(notify))
}

// allowShimsOwn allows the calls that the shim makes for itself. It overwrites the loaded word.
func (p *program) allowShimsOwn() { p.whenFrom(shim.OwnCallAddress, 1, program{returning(allow)}) }
