package procsd

import (
	"encoding/binary"
	"errors"
	"fmt"
	"time"

	"golang.org/x/sys/unix"

	"deltabox/golib/fault"
	"deltabox/golib/procs/procsrpc"
	"deltabox/golib/sys/ptrace"
)

var errTemplateKilled = fault.New(fault.CorruptCheckpoint, "the process that held the checkpoint's memory was killed, perhaps for lack of memory")

// clone builds a spare. The thread that built it keeps it stopped, and sleeps on its gate.
func (s *Service) clone(request procsrpc.CloneRequest) (procsrpc.Cloned, []int, error) {
	i, known := s.images.get(request.Image)
	if !known || !i.hold() {
		return procsrpc.Cloned{}, nil, fault.New(fault.CheckpointNotFound, "the checkpoint has been released")
	}
	defer func() { s.chores.start(i.release) }()
	if !request.Options.Spare {
		defer s.pool.busy()()
	}
	gate, err := unix.Socketpair(unix.AF_UNIX, unix.SOCK_STREAM|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		return procsrpc.Cloned{}, nil, fmt.Errorf("make a spare's gate: %w", err)
	}
	var ends hostEnds
	var expires time.Duration
	outcome := make(chan error, 2)
	fault.Go(func() {
		defer unix.Close(gate[0])
		outcome <- ptrace.With(func(tracer *ptrace.Tracer) error {
			c, err := s.build(tracer, i, request.View, request.Options)
			if err != nil {
				return err
			}
			ends, c.ends, expires = c.ends, hostEnds{}, c.expires
			s.keep(request.Generation, c, gate[0], func() { outcome <- nil })
			return nil
		})
	}, func(err error) { outcome <- err })
	if err := <-outcome; err != nil {
		unix.Close(gate[1])
		return procsrpc.Cloned{}, nil, err
	}
	return procsrpc.Cloned{Channels: ends.Channels, Expires: expires}, append(ends.fds, gate[1]), nil
}

// keep holds a finished clone until the engine wakes or discards it.
func (s *Service) keep(id procsrpc.ID, c *clone, gate int, ready func()) {
	box := &sandbox{}
	box.mu.Lock() // requests that follow the wake wait for it
	defer box.mu.Unlock()
	box.forkAdvice.Store(c.image.forkAdvice)
	box.adopt(c.generation)
	s.sandboxes.put(id, box)
	s.chores.add(1)
	ready()
	c.warm(gate)
	s.chores.add(-1)
	verdict := c.awaitVerdict(gate)
	if box.limits = verdict.Limits; !verdict.Wake {
		defer s.sandboxes.take(id)
	} else if box.refusal = box.confine(c.tracer, c.generation); box.refusal == nil {
		c.start()
		s.pool.busy()()
		return
	}
	box.current = nil
	c.discard()
}

// warm takes the page faults that a clone built ahead is likely to meet, until it is wanted.
func (c *clone) warm(gate int) {
	for _, f := range c.image.families {
		if !c.options.Spare || f.heaviest == nil {
			continue
		}
		for b := range c.image.habits.Plan(f.heaviest.PID, f.heaviest.layout) {
			if wanted, _ := unix.Poll([]unix.PollFd{{Fd: int32(gate), Events: unix.POLLIN}}, 0); wanted > 0 || c.tasks[f.heaviest.PID].Run(b) != nil {
				return
			}
		}
	}
}

// awaitVerdict discards the spare if one of its processes is killed meanwhile, as the OOM killer may do.
func (c *clone) awaitVerdict(gate int) (verdict procsrpc.Verdict) {
	watched := []unix.PollFd{{Fd: int32(gate), Events: unix.POLLIN}}
	for _, p := range c.processes {
		if pidfd, err := p.Tasks[0].PidFD(); err == nil {
			watched = append(watched, unix.PollFd{Fd: int32(pidfd), Events: unix.POLLIN})
		}
	}
	ready, err := unix.Poll(watched, -1)
	for errors.Is(err, unix.EINTR) {
		ready, err = unix.Poll(watched, -1)
	}
	if err != nil || ready > 1 || watched[0].Revents == 0 {
		_ = unix.Shutdown(gate, unix.SHUT_RDWR)
		return verdict
	}
	message := make([]byte, binary.Size(verdict))
	_, _ = unix.Read(gate, message) // after a failure it is all zeros
	_, _ = binary.Decode(message, binary.LittleEndian, &verdict)
	return verdict
}
