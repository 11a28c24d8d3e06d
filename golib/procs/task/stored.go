package task

import (
	"bytes"
	"encoding/binary"
	"slices"

	"golang.org/x/sys/unix"

	"deltabox/golib/fault"
	"deltabox/golib/procs/creds"
	"deltabox/golib/sys/ids"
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
	return p.adaptIDs()
}

// adaptIDs tells this helper of emulated credentials, or makes them real if it has the ids.
func (p *Process) adaptIDs() (err error) {
	limit := &p.limits[creds.Limit]
	switch c := &p.threads[0].credentials; {
	case !ids.Many() && (c.uids != [4]int{} || c.gids != [4]int{}):
		return fault.New(fault.HostUnsupported, "the checkpoint has a process of the real user %d:%d, and only root, or a user with "+
			"subordinate ids, has such users: processes=False gives the files", c.uids[1], c.gids[1])
	case p.emulated == nil:
	case ids.Many():
		for i := range p.threads {
			p.threads[i].credentials.realize(p.emulated)
		}
		*limit = unix.Rlimit{Cur: min(p.emulated.Locks.Cur, limit.Max), Max: min(p.emulated.Locks.Max, limit.Max)}
		p.emulated = nil
	default:
		if *limit, err = p.emulated.AsLimit(); err != nil {
			return fault.New(fault.LimitExceeded, "this store's sandboxes have used too many different sets of ids")
		}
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
