package shim

import (
	"fmt"

	"golang.org/x/sys/unix"

	"deltabox/golib/sys/ptrace"
)

// NeedsStop reports whether Install has anything to do for a call.
func (p *Process) NeedsStop(returnAddress int) bool {
	_, _, patchable := p.siteOf(returnAddress)
	return patchable || !p.mapped || p.outOfReach != 0
}

// Install does, in a thread that was stopped in its call, what Redirect could not do from outside. It maps the
// shim, and patches the call's site if it can. The process's other threads must be stopped too.
func Install(t *ptrace.Task) error {
	p, err := Open(t.ID)
	if err != nil {
		return err
	}
	defer p.Close()
	returnAddress := int(t.Registers.Rip)
	s, _, patchable := p.siteOf(returnAddress)
	if !p.mapped || patchable && !p.canReach(s.address) {
		if err := p.mapParts(t, returnAddress); err != nil {
			return fmt.Errorf("map the shim: %w", err)
		}
	}
	if patchable {
		if err := p.apply([]site{s}); err != nil {
			return err
		}
	}
	const mostPages = 4
	start := 0
	if t.Registers.Orig_rax == unix.SYS_ARCH_PRCTL {
		start = returnAddress
	}
	for range mostPages {
		if p.PatchAhead(start) || p.mapParts(t, p.outOfReach) != nil {
			break
		}
	}
	return nil
}

// mapParts gives the process what it lacks of the shim, and a new page for trampolines near an address.
func (p *Process) mapParts(t *ptrace.Task, near int) error {
	if err := t.EnsureStub(p.maps); err != nil {
		return err
	}
	const anonymous, runnable = unix.MAP_PRIVATE | unix.MAP_ANONYMOUS, unix.PROT_READ | unix.PROT_EXEC
	var b ptrace.Batch
	if !p.mapped {
		var opening ptrace.Batch
		opened := opening.Call("open "+Path, unix.SYS_OPEN, opening.String(Path), unix.O_CLOEXEC)
		if err := t.Run(&opening); err != nil {
			return err
		}
		defer func() { _ = t.CloseAll([]int{opening.Result(opened)}) }()
		b.Call("map its code", unix.SYS_MMAP, CodeAddress, stateAddress-CodeAddress, runnable, unix.MAP_SHARED|unix.MAP_FIXED_NOREPLACE, opening.Result(opened), 0)
		// A bootstrap that failed halfway has left one.
		b.Call("map its state", unix.SYS_MMAP, stateAddress, pageSize, unix.PROT_READ|unix.PROT_WRITE, anonymous|unix.MAP_FIXED, -1, 0)
	}
	page := b.Call("map a page for trampolines", unix.SYS_MMAP, p.freePageBelow(near), pageSize, runnable, anonymous, -1, 0)
	if err := t.Run(&b); err != nil {
		return err
	}
	p.mapped, p.state.trampolines, p.state.used = true, b.Result(page), 0
	return p.write(stateAddress, ptrace.Bytes(&p.state))
}

func (p *Process) freePageBelow(address int) int {
	page := address &^ (pageSize - 1)
	for m := p.mappingAt(page); m != nil; m = p.mappingAt(page) {
		page = m.Start - pageSize
	}
	return page
}

// Divert has a thread that was stopped in a call make it through the shim, this once.
func Divert(registers *unix.PtraceRegs) {
	registers.Rax, registers.Orig_rax = registers.Orig_rax, ptrace.NoCall
	registers.Rcx, registers.Rip = registers.Rip-uint64(len(syscallCode)), entry
}
