package procsd

import (
	"errors"
	"slices"

	"deltabox/golib/log"
)

// start lets the restore run. If it cannot be set off whole, it is killed, and the engine sees init's channel close.
func (r *restore) start() {
	defer r.objects.Close()
	defer log.Step(r.ctx, "restore.wake")(nil)
	r.generation.ran = true
	err := r.objects.Start()
	for _, p := range r.processes {
		err = errors.Join(err, p.StartClocks(r.generation.waits))
	}
	if err != nil {
		r.kill()
		r.generation.killFor("starting their timers", err)
		return
	}
	// Children go first, or a parent could find its stopped job still traced.
	for _, p := range slices.Backward(r.processes) {
		for _, t := range p.Tasks {
			_ = t.Resume() // it fails only for a task that has been killed
		}
	}
}
