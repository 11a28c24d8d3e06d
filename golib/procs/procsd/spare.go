package procsd

import (
	"context"
	"encoding/binary"
	"errors"
	"fmt"

	"golang.org/x/sys/unix"

	"deltabox/golib/fault"
	"deltabox/golib/procs/procsrpc"
	"deltabox/golib/sys/ptrace"
	"deltabox/golib/sys/threads"
)

var errTemplateKilled = fault.New(fault.CorruptCheckpoint, "the process that held the checkpoint's memory was killed, perhaps for lack of memory")

// restore builds a spare. The thread that built it keeps it stopped, and sleeps on its waker.
func (s *Service) restore(ctx context.Context, request procsrpc.RestoreRequest) (procsrpc.Restored, []int, error) {
	saved, known := s.saved.get(request.Saved)
	if !known || !saved.hold() {
		return procsrpc.Restored{}, nil, fault.New(fault.CheckpointNotFound, "the checkpoint has been released")
	}
	defer func() { s.background.start(saved.release) }()
	if !request.Options.Spare {
		defer s.pool.busy()()
	}
	waker, err := unix.Socketpair(unix.AF_UNIX, unix.SOCK_STREAM|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		return procsrpc.Restored{}, nil, fmt.Errorf("make a spare's socket: %w", err)
	}
	var ends hostEnds
	var reply procsrpc.Restored
	outcome := make(chan error, 2)
	fault.Go(func() {
		defer unix.Close(waker[0])
		outcome <- ptrace.With(func(tracer *ptrace.Tracer) error {
			r, err := s.build(ctx, tracer, saved, request.View, request.Options)
			if err != nil {
				return err
			}
			defer r.filling.end(ctx)
			ends, r.ends = r.ends, hostEnds{}
			reply = procsrpc.Restored{Channels: ends.Channels, Expires: r.expires, Reusable: r.generation.objects.HasReusable()}
			s.holdSpare(request.Generation, r, waker[0], func() { outcome <- nil })
			r.runWhileFilling()
			return nil
		})
	}, func(err error) { outcome <- err })
	if err := <-outcome; err != nil {
		unix.Close(waker[1])
		return procsrpc.Restored{}, nil, err
	}
	return reply, append(ends.fds, waker[1]), nil
}

// holdSpare holds a finished restore until the engine wakes or discards it.
func (s *Service) holdSpare(id procsrpc.ID, r *restore, waker int, ready func()) {
	box := &sandbox{}
	box.mu.Lock() // requests that follow the wake wait for it
	defer box.mu.Unlock()
	box.forkAdvice.Store(r.saved.forkAdvice)
	box.adopt(r.generation)
	s.sandboxes.put(id, box)
	s.background.add(1)
	ready()
	if r.options.Spare {
		defer threads.Occupy()()
	}
	_ = step(r.ctx, "restore.prefault", func() error { return r.prefault(waker) }) // it only saves time
	s.background.add(-1)
	decision := r.awaitDecision(waker)
	if box.limits = decision.Limits; !decision.Wake {
		defer s.sandboxes.take(id)
	} else if box.refusal = box.confine(r.tracer, r.generation, r.processes...); box.refusal == nil {
		r.start()
		s.pool.busy()()
		return
	}
	box.current = nil
	r.discard()
}

// prefault takes the page faults that a restore built ahead is likely to meet, until it is wanted.
func (r *restore) prefault(waker int) error {
	if !r.options.Spare {
		return nil
	}
	for _, p := range r.anchored {
		for b := range r.saved.workingSets.Plan(p.PID, p.layout) {
			if wanted, _ := unix.Poll([]unix.PollFd{{Fd: int32(waker), Events: unix.POLLIN}}, 0); wanted > 0 {
				return nil
			}
			if err := r.tasks[p.PID].Run(b); err != nil {
				return err
			}
		}
	}
	return nil
}

// awaitDecision discards the spare if one of its processes is killed meanwhile, as the OOM killer may do.
func (r *restore) awaitDecision(waker int) (decision procsrpc.Decision) {
	watched := []unix.PollFd{{Fd: int32(waker), Events: unix.POLLIN}}
	for _, p := range r.processes {
		if pidfd, err := p.Tasks[0].PidFD(); err == nil {
			watched = append(watched, unix.PollFd{Fd: int32(pidfd), Events: unix.POLLIN})
		}
	}
	ready, err := unix.Poll(watched, -1)
	for errors.Is(err, unix.EINTR) {
		ready, err = unix.Poll(watched, -1)
	}
	if err != nil || ready > 1 || watched[0].Revents == 0 {
		_ = unix.Shutdown(waker, unix.SHUT_RDWR)
		return decision
	}
	message := make([]byte, binary.Size(decision))
	_, _ = unix.Read(waker, message) // after a failure it is all zeros
	_, _ = binary.Decode(message, binary.LittleEndian, &decision)
	return decision
}
