package task

import (
	"bytes"
	"encoding/binary"
	"slices"

	"golang.org/x/sys/unix"

	"deltabox/golib/fault"
)

// Adapt fits a record from the vault to this helper. What the process had only because the program that recorded it
// did becomes what this program has, and no record can give more than a sandbox may hold.
func (p *Process) Adapt(from, to *Defaults) error {
	if p == nil || len(p.threads) == 0 || slices.ContainsFunc(p.threads, func(t thread) bool { return len(t.extended) == 0 }) {
		return fault.New(fault.CorruptCheckpoint, "the checkpoint is damaged: a process lacks its threads")
	}
	if p.oomAdjustment == from.oomAdjustment {
		p.oomAdjustment = to.oomAdjustment
	}
	for resource := range p.limits {
		var own unix.Rlimit
		if limit := &p.limits[resource]; unix.Getrlimit(resource, &own) == nil {
			limit.Cur, limit.Max = min(limit.Cur, own.Max), min(limit.Max, own.Max)
		}
	}
	for i := range p.threads {
		c, s := &p.threads[i].credentials, &p.threads[i].schedule
		for _, set := range []*uint64{&c.inheritable, &c.permitted, &c.effective, &c.bounding, &c.ambient} {
			*set &= workloadCapabilities
		}
		if slices.Equal(c.groups, from.groups) {
			c.groups = to.groups
		}
		inherit(&s.attributes, from.schedule.attributes, to.schedule.attributes)
		inherit(&s.affinity, from.schedule.affinity, to.schedule.affinity)
		inherit(&s.ioPriority, from.schedule.ioPriority, to.schedule.ioPriority)
	}
	return nil
}

// FitRegisters readies the vector registers for a processor and kernel that may save fewer or more of them.
// The kernel takes the start of an area that is too long, and refuses one that is short or claims what it lacks.
func (p *Process) FitRegisters() {
	const longest, claims = 16 << 10, 512
	const neverUsed = 1<<3 | 1<<4 | 1<<9 // MPX, and the protection keys
	for i := range p.threads {
		area := make([]byte, longest)
		copy(area, p.threads[i].extended)
		binary.LittleEndian.PutUint64(area[claims:], binary.LittleEndian.Uint64(area[claims:])&^neverUsed)
		p.threads[i].extended = area
	}
}

// StoppedAt yields the address of each thread's next instruction.
func (p *Process) StoppedAt(yield func(address int) bool) {
	for i := range p.threads {
		if !yield(int(p.threads[i].registers.Rip)) {
			return
		}
	}
}

func inherit[T comparable](value *T, from, to T) {
	if *value == from {
		*value = to
	}
}

// StoodStill reports whether each thread is where it was in an earlier record, with the same vector registers.
func (p *Process) StoodStill(since *Process) bool {
	return slices.EqualFunc(p.threads, since.threads, func(a, b thread) bool {
		return a.id == b.id && a.registers.Rip == b.registers.Rip && a.registers.Rsp == b.registers.Rsp && bytes.Equal(a.extended, b.extended)
	})
}

// RseqAreas yields the address and size of the memory in which the kernel tells each thread its processor.
func (p *Process) RseqAreas(yield func(address, size int) bool) {
	for i := range p.threads {
		if area := p.threads[i].rseq; area.Address != 0 && !yield(int(area.Address), int(area.Size)) {
			return
		}
	}
}
