package memory

import (
	"golang.org/x/sys/unix"

	"deltabox/golib/procs/vdso"
	"deltabox/golib/sys/procfs"
	"deltabox/golib/sys/ptrace"
)

// ForkAdvice is the ranges that a fork would drop (V8's heap) or zero. Templates are without it.
type ForkAdvice []advised

type advised struct {
	Range `stored:"Range"`
	set   int `stored:"set"`
	clear int `stored:"clear"`
}

// ForkAdviceOf finds the advice among mappings from ReadSmaps.
func ForkAdviceOf(smaps []procfs.Mapping) (advice ForkAdvice) {
	for _, m := range smaps {
		if m.Has("dc") && !vdso.IsPart(m) {
			advice = append(advice, advised{Range{m.Start, m.End}, unix.MADV_DONTFORK, unix.MADV_DOFORK})
		}
		// Droppable memory cannot be kept, and its users expect to find it zeroed.
		if m.Has("wf") && !m.Has("dp") {
			advice = append(advice, advised{Range{m.Start, m.End}, unix.MADV_WIPEONFORK, unix.MADV_KEEPONFORK})
		}
	}
	return advice
}

// Clear adds the calls that remove the advice.
func (advice ForkAdvice) Clear(b *ptrace.Batch) {
	for _, a := range advice {
		b.Call("remove fork advice", unix.SYS_MADVISE, a.Start, a.Size(), a.clear)
	}
}

// Set adds the calls that give the advice.
func (advice ForkAdvice) Set(b *ptrace.Batch) {
	for _, a := range advice {
		b.Call("give fork advice", unix.SYS_MADVISE, a.Start, a.Size(), a.set)
	}
}
