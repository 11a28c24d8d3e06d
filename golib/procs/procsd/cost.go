package procsd

import (
	"deltabox/golib/driver"
	"deltabox/golib/procs/procsrpc"
	"deltabox/golib/sys/procfs"
)

const (
	// recordAllowance stands for a checkpoint's record, and taskAllowance for a template's task and mappings in the kernel.
	recordAllowance, taskAllowance = 96 << 10, 160 << 10
	// spareAllowance stands for a generation's namespaces and mounts.
	spareAllowance    = 1 << 20
	bytesPerTableByte = 512
)

func (saved *savedProcesses) costs() driver.Costs {
	held := saved.heldCost(func(p *process) int64 { return p.resident + p.resident/bytesPerTableByte })
	return driver.Costs{Held: held, Spare: saved.spareCost()}
}

// heldCost counts in full the pages that wait in the helper, though checkpoints share some.
func (saved *savedProcesses) heldCost(ofTemplate func(*process) int64) driver.Cost {
	cost := driver.Cost{Bytes: recordAllowance + saved.objects.Share()}
	for _, p := range saved.processes {
		if saved.dump != "" { // a dump is whole, and only in the vault does it share pages with others
			cost.Bytes += p.resident
			continue
		}
		if p.template == nil {
			cost.Bytes += p.space.KeptBytes()
			continue
		}
		cost.Bytes += (ofTemplate(p) + taskAllowance) / int64(max(p.template.users.Load(), 1))
		cost.Tasks++
	}
	return cost
}

// measure gives a checkpoint's share of the memory that it holds with others.
func (s *Service) measure(id procsrpc.ID) (int64, error) {
	saved, known := s.saved.get(id)
	if !known {
		return 0, errReleased
	}
	return saved.heldCost(func(p *process) int64 {
		pid := p.template.pid()
		if pid == 0 {
			return p.resident
		}
		rollup, _ := procfs.ReadFields(pid, "smaps_rollup") // one that has been killed holds nothing
		status, _ := procfs.ReadFields(pid, "status")
		return int64(rollup.Number("Pss", 10)+rollup.Number("SwapPss", 10)+status.Number("VmPTE", 10)) << 10
	}).Bytes, nil
}

// spareCost counts the copied and prefaulted pages, and the page tables of the forked ones.
func (saved *savedProcesses) spareCost() driver.Cost {
	cost := driver.Cost{Bytes: spareAllowance + saved.objects.Bytes(), Tasks: 2 + len(saved.subtrees) + len(saved.members)} // with init and its tracer
	for _, p := range saved.processes {
		cost.Tasks += p.state.ThreadCount() - 1
		switch {
		case saved.dump != "":
			cost.Bytes += p.resident
		case p.space == nil:
			cost.Bytes += p.resident/bytesPerTableByte + saved.workingSets.WrittenBytes(p.PID)
		default:
			cost.Bytes += p.space.KeptBytes()
		}
	}
	return cost
}
