package task

import (
	"golang.org/x/sys/unix"

	"deltabox/golib/sys/ptrace"
)

const (
	getVectorPermission     = 0x1022 // ARCH_GET_XCOMP_PERM
	requestVectorPermission = 0x1023 // ARCH_REQ_XCOMP_PERM
	tileData                = 18     // the AMX registers, which a process must ask for
)

// allowTiles readies the threads for their AMX registers. The permission is the whole process's. But the kernel makes
// room for them only when a thread first uses one, and until then ptrace refuses a state that has them.
// It must come before the signal stacks, which the kernel measures, and before any limit on mappings.
func (r *Rebuilt) allowTiles() error {
	if r.record.vectorFeatures>>tileData&1 == 0 {
		return nil
	}
	if _, err := r.Tasks[0].Do("ask for the AMX registers", unix.SYS_ARCH_PRCTL, requestVectorPermission, tileData); err != nil {
		return err
	}
	for i, task := range r.Tasks {
		if area := r.record.threads[i].extended; ptrace.HasComponent(area, tileData) {
			if err := task.LoadComponent(area, tileData); err != nil {
				return err
			}
		}
	}
	return nil
}
