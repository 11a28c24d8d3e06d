package procsd

import (
	"log/slog"

	"deltabox/golib/log"
	"deltabox/golib/procs/object"
	"deltabox/golib/procs/procsrpc"
	"deltabox/golib/procs/tree"
	"deltabox/golib/sys/ptrace"
	"deltabox/golib/wire"
)

// objectTracker gives the generation's, which it makes at first.
func (g *generation) objectTracker() *object.Tracker {
	if g.objects == nil {
		g.objects = &object.Tracker{
			Permit: func(task int) func() {
				g.service.tracking.put(task, true)
				return func() { g.service.tracking.take(task) }
			},
			Report: func(step string, bytes int64) { log.Step(g.context(), step, slog.Int64("bytes", bytes))(nil) },
		}
	}
	return g.objects
}

// retire finds what the processes have written to their shared memory, and ends them. If it fails, all counts as written.
func (s *Service) retire(id procsrpc.ID) (wire.None, error) {
	box, known := s.sandboxes.get(id)
	if !known {
		return false, errClosed
	}
	return true, box.with(func(tracer *ptrace.Tracer, g *generation, init *ptrace.Task) error {
		if !g.objects.HasReusable() {
			return nil
		}
		g.ended.Store(true)
		paused, err := tree.Pause(tracer, init, g.waits)
		if err != nil {
			return err
		}
		g.objects.Retire(paused.Leaders())
		g.limits.Stop()
		init.Kill() // the kernel kills a PID namespace with its init
		return nil
	})
}
