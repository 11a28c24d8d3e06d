package task

import "deltabox/golib/sys/cpus"

// Processors are those of a sandbox that has no limit on them.
func (d *Defaults) Processors() cpus.Set { return cpus.FromKernel(d.schedule.affinity) }

// MoveAffinities restates the recorded affinities for another set of processors.
func (p *Process) MoveAffinities(from, to cpus.Set) {
	for i := range p.threads {
		affinity := &p.threads[i].schedule.affinity
		moved := cpus.FromKernel(*affinity).Moved(from, to)
		*affinity = *moved.Kernel()
	}
}
