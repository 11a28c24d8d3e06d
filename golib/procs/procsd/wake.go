package procsd

import (
	"errors"
	"slices"

	"deltabox/golib/log"
)

// start lets the restore run, or leaves that to runWhileFilling. If it cannot be set off whole, it is killed, and the engine sees init's channel close.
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
		r.filling.end(r.ctx)
		r.generation.killFor("starting their timers", err)
	} else if r.filling.taken == nil {
		r.resume()
	}
}

func (r *restore) resume() {
	// Children go first, or a parent could find its stopped job still traced.
	for _, p := range slices.Backward(r.processes) {
		for _, t := range p.Tasks {
			_ = t.Resume() // it fails only for a task that has been killed
		}
	}
}
