package procsd

import (
	"deltabox/golib/driver"
	"deltabox/golib/procs/memory"
	"deltabox/golib/procs/procsrpc"
	"deltabox/golib/sys/procfs"
)

const (
	// recordAllowance stands for a checkpoint's record, and taskAllowance for a template's task and mappings in the kernel.
	recordAllowance, taskAllowance = 96 << 10, 160 << 10
	// spaceAllowance stands for the list of a process's mappings.
	spaceAllowance = 64 << 10
	// spareAllowance stands for a generation's namespaces and mounts.
	spareAllowance    = 1 << 20
	bytesPerTableByte = 512
)

func (saved *savedProcesses) costs() driver.Costs {
	held := saved.heldCost((*memory.Space).KeptBytes, func(p *process) int64 { return p.templateBytes() + p.templateBytes()/bytesPerTableByte })
	return driver.Costs{Held: held, Spare: saved.spareCost()}
}

func (p *process) templateBytes() int64 {
	if p.template.image != nil {
		return p.template.image.Bytes()
	}
	return p.resident
}

func (saved *savedProcesses) heldCost(ofSpace func(*memory.Space) int64, ofTemplate func(*process) int64) driver.Cost {
	cost := driver.Cost{Bytes: recordAllowance + saved.objects.Share()}
	for _, p := range saved.processes {
		if saved.dump != "" { // a dump is whole, and only in the vault does it share pages with others
			cost.Bytes += p.resident
		}
		if p.space != nil {
			cost.Bytes += ofSpace(p.space) + spaceAllowance
		}
		if p.template != nil {
			cost.Bytes += (ofTemplate(p) + taskAllowance) / int64(max(p.template.users.Load(), 1))
			cost.Tasks++
		}
	}
	return cost
}

// measure gives a checkpoint's share of the memory that it holds with others.
func (s *Service) measure(id procsrpc.ID) (int64, error) {
	saved, known := s.saved.get(id)
	if !known {
		return 0, errReleased
	}
	return saved.heldCost((*memory.Space).OwnBytes, func(p *process) int64 {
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
		if saved.dump != "" {
			cost.Bytes += p.resident
			continue
		}
		if cost.Bytes += p.resident/bytesPerTableByte + saved.workingSets.WrittenBytes(p.PID); p.space != nil {
			cost.Bytes += p.space.KeptBytes()
		}
	}
	return cost
}
