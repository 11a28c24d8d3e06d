package task

import (
	"slices"
	"time"

	"deltabox/golib/sys/procfs"
	"deltabox/golib/sys/ptrace"
)

// vdsoTimeout bounds the wait for a thread that gets no processor.
const vdsoTimeout = 5 * time.Second

// LeaveVDSO lets a thread that has just been stopped run on until it is stopped outside the vDSO. In there it may
// have read the machine's clock and not yet the offset, and in a restore their sum would be far in the past.
// Single steps would raise SIGTRAP, which disturbs the workload's handlers.
func LeaveVDSO(t *ptrace.Task) error {
	mayBeReading := func() bool { return int32(t.Registers.Orig_rax) < 0 && t.JobStop == 0 }
	if !mayBeReading() {
		return nil
	}
	maps, err := procfs.ReadMaps(t.ID)
	at := slices.IndexFunc(maps, func(m procfs.Mapping) bool { return m.Path == "[vdso]" })
	if err != nil || at < 0 {
		return err
	}
	const shortest, longest = 10 * time.Microsecond, 5 * time.Millisecond
	vdso, begun := maps[at], time.Now()
	for span := shortest; mayBeReading() && int(t.Registers.Rip) >= vdso.Start && int(t.Registers.Rip) < vdso.End; {
		if time.Since(begun) > vdsoTimeout {
			return ptrace.ErrTimeout
		}
		before := t.Registers
		if err := t.RunFor(span); err != nil {
			return err
		}
		if span = min(2*span, longest); t.Registers != before { // or else it has had no turn
			span = shortest
		}
	}
	return nil
}
