package session

import (
	"context"
	"slices"
	"time"

	"deltabox/golib/api"
	"deltabox/golib/api/call"
	"deltabox/golib/fault"
)

const (
	maxListeners = 16 // of one command
	// A command waits once each of its listeners has printAhead to take. One that has maxBacklog is dropped.
	printAhead, maxBacklog = 1 << 20, 16 << 20
	// Output of one stream is joined into pieces of up to pieceSize, and each piece counts as pieceCost more.
	pieceSize, pieceCost = 64 << 10, 64
)

var errLeftBehind = fault.New(fault.TooLarge,
	"output has been lost, because its reader fell %d MiB behind. The command has not been stopped", maxBacklog>>20)

// listener has what one reader of a launched job has yet to take.
type listener struct {
	pieces  []call.Piece
	backlog int
	dropped bool
	since   time.Time
}

func (l *launch) listen(number uint64) {
	if l.listeners == nil {
		l.listeners = map[uint64]*listener{}
	}
	l.listeners[number] = &listener{since: time.Now()}
}

func (r *listener) add(stderr bool, data []byte) {
	if r.dropped = r.dropped || r.backlog > maxBacklog; r.dropped {
		r.pieces = nil
		return
	}
	if last := len(r.pieces) - 1; last >= 0 && r.pieces[last].Stderr == stderr && len(r.pieces[last].Data)+len(data) <= pieceSize {
		r.pieces[last].Data = append(r.pieces[last].Data, data...)
	} else {
		r.pieces = append(r.pieces, call.Piece{Stderr: stderr, Data: slices.Clone(data)})
		r.backlog += pieceCost
	}
	r.backlog += len(data)
}

func (s *Session) tell(j *job, stderr bool, data []byte) {
	if l := j.launch; !l.over {
		for _, r := range l.listeners {
			r.add(stderr, data)
		}
		s.pace(j)
		l.announce()
	}
}

// pace holds a job's output back while it has listeners, and none of them has room.
func (s *Session) pace(j *job) {
	listened, room := false, j.launch.over
	for _, r := range j.launch.listeners {
		listened, room = listened || !r.dropped, room || !r.dropped && r.backlog < printAhead
	}
	s.channels.Hold(j.id.channel(stdoutRole), listened && !room)
	s.channels.Hold(j.id.channel(stderrRole), listened && !room)
}

// Listen adds a listener to a command.
func (s *Session) Listen(who api.Listener) *call.Call[api.Nothing] {
	s.mu.Lock()
	defer s.mu.Unlock()
	j, err := s.launchedJob(JobID(who.Command))
	if err == nil && len(j.launch.listeners) >= maxListeners {
		err = fault.New(fault.LimitExceeded, "a command can have %d listeners at once", maxListeners)
	} else if err == nil {
		j.launch.listen(who.Number)
		s.pace(j)
	}
	return call.Finished(api.Nothing{}, err)
}

// Leave removes a listener, if it is there.
func (s *Session) Leave(who api.Listener) *call.Call[api.Nothing] {
	s.locked(func() {
		if j := s.jobs[JobID(who.Command)]; j != nil && j.launch != nil {
			delete(j.launch.listeners, who.Number)
			s.settle(j)
		}
	})
	return call.Finished(api.Nothing{}, nil)
}

// Hear may wait for hours, so it does not keep the scheduler's background work waiting.
func (s *Session) Hear(who api.Listener) *call.Call[api.Heard] {
	return call.New[api.Heard](nil).Go(func(ctx context.Context) (heard api.Heard, _ error) {
		var since time.Time
		err := s.await(ctx, func() (*launch, error) {
			j := s.jobs[JobID(who.Command)]
			if err := s.ended(); err != nil {
				return nil, err
			} else if j == nil || j.launch == nil || j.launch.listeners[who.Number] == nil {
				return nil, errNoCommand
			}
			l, r := j.launch, j.launch.listeners[who.Number]
			if r.dropped {
				return nil, errLeftBehind
			} else if len(r.pieces) == 0 && !l.over {
				return l, nil
			}
			heard, since = api.Heard{Pieces: r.pieces, Over: l.over, ExitCode: j.exitCode, TimedOut: l.timedOut}, r.since
			r.pieces, r.backlog = nil, 0
			s.pace(j)
			return nil, nil
		})
		if err == nil && heard.Over && heard.ExitCode != 0 && s.sandbox.Limits.CanBeExceeded() {
			err = s.useDrivers(ctx, 1, func(ctx context.Context) error {
				times, err := s.generation.Exceeded(ctx)
				heard.Exceeded = exceeded(times, since, true)
				return err
			})
		}
		return heard, err
	})
}
