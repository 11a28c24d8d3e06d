package conformance

import (
	"context"
	"errors"
	"sync/atomic"
	"testing"

	"deltabox/golib/api"
	"deltabox/golib/driver"
	"deltabox/golib/fault"
)

// saboteur stands between the engine and real drivers. It fails a chosen call, and counts what is held.
type saboteur struct {
	countdown atomic.Int64 // the call that brings it to zero fails
	held      atomic.Int64
}

func (s *saboteur) step() error {
	if s.countdown.Add(-1) == 0 {
		return errors.New("sabotage")
	}
	return nil
}

type (
	sabotagedFiles struct {
		driver.Files
		*saboteur
	}
	sabotagedView struct {
		driver.View
		*saboteur
	}
	sabotagedProcesses struct {
		driver.Processes
		*saboteur
	}
	sabotagedGeneration struct {
		driver.Generation
		*saboteur
	}
	sabotagedPause struct {
		driver.Pause
		*saboteur
	}
	sabotagedSaved struct {
		driver.SavedProcesses
		*saboteur
	}
	sabotagedRestored struct {
		driver.Restored
		*saboteur
	}
)

func (f sabotagedFiles) Mount(ctx context.Context, saved driver.SavedFiles) driver.View {
	f.held.Add(1)
	return sabotagedView{f.Files.Mount(ctx, saved), f.saboteur}
}

func (v sabotagedView) Seal(ctx context.Context, inUse driver.InUse) (driver.Seal, error) {
	if err := v.step(); err != nil {
		return nil, err
	}
	return v.View.Seal(ctx, inUse)
}

func (v sabotagedView) Close() {
	v.held.Add(-1)
	v.View.Close()
}

func genuine(view driver.View) driver.View {
	wrapper, _ := view.(sabotagedView)
	return wrapper.View
}

func (s *saboteur) running(generation driver.Generation, err error) (driver.Generation, error) {
	if err != nil {
		return nil, err
	}
	s.held.Add(1)
	return sabotagedGeneration{generation, s}, nil
}

func (p sabotagedProcesses) Boot(ctx context.Context, view driver.View, limits driver.Limits) (driver.Generation, driver.Channels, error) {
	generation, channels, err := p.Processes.Boot(ctx, genuine(view), limits)
	generation, err = p.running(generation, err)
	return generation, channels, err
}

func (g sabotagedGeneration) Pause(ctx context.Context, open []driver.ChannelID, engine driver.Engine) (driver.Pause, error) {
	if err := g.step(); err != nil {
		return nil, err
	}
	pause, err := g.Generation.Pause(ctx, open, engine)
	return sabotagedPause{pause, g.saboteur}, err
}

func (g sabotagedGeneration) Close() {
	g.held.Add(-1)
	g.Generation.Close()
}

func (p sabotagedPause) Commit(ctx context.Context, next driver.ViewID) (driver.SavedProcesses, error) {
	if err := p.step(); err != nil {
		return nil, err
	}
	saved, err := p.Pause.Commit(ctx, next)
	if err == nil {
		p.held.Add(1)
	}
	return sabotagedSaved{saved, p.saboteur}, err
}

func (i sabotagedSaved) Restore(ctx context.Context, view driver.View, options driver.RestoreOptions) (driver.Restored, error) {
	if err := i.step(); err != nil {
		return nil, err
	}
	restored, err := i.SavedProcesses.Restore(ctx, genuine(view), options)
	return sabotagedRestored{restored, i.saboteur}, err
}

func (i sabotagedSaved) Release() {
	i.held.Add(-1)
	i.SavedProcesses.Release()
}

func (s sabotagedRestored) Wake(limits driver.Limits) (driver.Generation, error) {
	if err := s.step(); err != nil {
		s.Discard()
		return nil, err
	}
	return s.running(s.Restored.Wake(limits))
}

// checkFailures fails each driver call of a checkpoint, a rollback and a fork in turn.
func checkFailures(t *testing.T, kind driver.Engine, drivers driver.Drivers) {
	var s saboteur
	drivers.Files, drivers.Processes = sabotagedFiles{drivers.Files, &s}, sabotagedProcesses{drivers.Processes, &s}
	r := newRig(t, kind, drivers)
	r.set(1)
	start := r.checkpoint("")

	r.settled()
	s.countdown.Store(1)
	r.rollback(start) // its spare fails to wake, and a fresh restore takes over
	r.holds(1)
	r.backend.SetSpareMemory(0)

	r.set(2)
	inFlight := r.underway(r.box.Run("echo; sleep 100", streamed))
	r.settled()
	held := s.held.Load()
	for _, operation := range []struct {
		steps int64
		fails func()
	}{
		{3, func() { fails(r, r.box.Checkpoint(""), fault.Internal) }},
		{2, func() { fails(r, r.box.Rollback(start), fault.Internal) }},
		{7, func() { fails(r, r.box.Fork(2, api.ForkReseed), fault.Internal) }},
		{4, func() { fails(r, start.Fork(2, api.ForkReseed), fault.Internal) }},
	} {
		for step := range operation.steps {
			s.countdown.Store(step + 1)
			operation.fails()
			r.holds(2)
			r.set(2)
			stats := r.settled()
			equal(r, [3]int64{stats.Sandboxes, stats.Checkpoints, s.held.Load()}, [3]int64{1, 1, held})
		}
	}
	_, ended := inFlight.Poll(0)
	equal(r, ended, false)
	r.box.Close()
	equal(r, start.Release(), nil)
	r.settled()
	equal(r, s.held.Load(), 0)
}
