package session

import (
	"context"
	"errors"
	"slices"
	"syscall"
	"time"

	"deltabox/golib/api"
	"deltabox/golib/api/call"
	"deltabox/golib/engine/output"
	"deltabox/golib/fault"
)

// maxUnsent is how much input may wait for a process that does not read it.
const maxUnsent = 256 << 20

var errNoJob = fault.New(fault.RolledBack,
	"the process does not exist in the sandbox's present state: roll back to a checkpoint that was taken after its start")

// watcher waits for a background job.
type watcher struct {
	*waiter
	reads bool // output ends the wait too, and is taken
}

// Start starts a background job, and gives the handle that is made of it.
func (s *Session) Start(command string, options api.RunOptions, handle func(JobID) api.Process) *call.Call[api.Started] {
	if err := checkCommand(command, options.Args...); err != nil {
		return call.Failed[api.Started](err)
	} else if options.Timeout != 0 || options.Stream {
		return call.Failed[api.Started](fault.New(fault.InvalidArgument, "timeout_ms and stream are not for db_start"))
	}
	return serve(s, func(ctx context.Context) (started api.Started, err error) {
		err = s.spawnCommand(ctx, command, options, true, func(j *job) {
			j.held, j.unread = true, output.NewCapture(int(options.MaxOutput))
			started = api.Started{Process: handle(j.id), PID: j.pid, Running: true}
		})
		return started, err
	})
}

// Wait ends once the job has, or the timeout, which may be zero or call.Forever, has passed.
func (s *Session) Wait(id JobID, timeout time.Duration) *call.Call[api.Result] {
	return s.watch(id, timeout, false)
}

// Read is Wait, but it takes the job's unread output, and stops waiting when there is some.
func (s *Session) Read(id JobID, timeout time.Duration) *call.Call[api.Result] {
	return s.watch(id, timeout, true)
}

func (s *Session) watch(id JobID, timeout time.Duration, reads bool) *call.Call[api.Result] {
	s.mu.Lock()
	defer s.mu.Unlock()
	j, err := s.heldJob(id)
	if err != nil {
		return call.Failed[api.Result](err)
	}
	c := newCall[api.Result](s)
	w := &watcher{waiter: s.addWaiter(c, api.RunOptions{Timeout: timeout}), reads: reads}
	w.timedOut = timeout == 0
	w.stop = func() { s.wakeWatchers(j) }
	j.watchers = append(j.watchers, w)
	s.wakeWatchers(j)
	return c
}

func (s *Session) wakeWatchers(j *job) {
	j.watchers = slices.DeleteFunc(j.watchers, func(w *watcher) bool {
		switch {
		case w.finished:
		case w.cancelled:
			s.finish(w.waiter, api.Result{}, call.ErrCancelled)
		case j.exited || w.timedOut || (w.reads && !j.unread.Empty()):
			var result api.Result
			if w.reads {
				result = resultOf(j.unread.Take())
			}
			result.Running, result.ExitCode = !j.exited, j.exitCode
			s.finish(w.waiter, result, nil)
		}
		return w.finished
	})
}

func (s *Session) heldJob(id JobID) (*job, error) {
	if err := s.ended(); err != nil {
		return nil, err
	}
	if j := s.jobs[id]; j != nil && j.held {
		return j, nil
	}
	return nil, errNoJob
}

// Send queues input for a job.
func (s *Session) Send(id JobID, data []byte, closeInput bool) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	j, err := s.heldJob(id)
	if err != nil {
		return err
	}
	if s.channels.Unsent(id.channel(inputRole)) > maxUnsent {
		return fault.New(fault.LimitExceeded, "the process has not read the last %d MiB of its input", maxUnsent>>20)
	}
	return s.send(j, data, closeInput)
}

func (s *Session) send(j *job, data []byte, closeInput bool) error {
	input := j.id.channel(inputRole)
	if len(data) > 0 && !s.channels.IsOpen(input) {
		return fault.New(fault.OS, "the process has ended or its input is closed: %w", syscall.EPIPE)
	}
	if j.terminal {
		s.typeKeys(j, data, closeInput)
		return nil
	}
	s.channels.Send(input, data)
	if closeInput {
		s.channels.CloseInput(input)
	}
	return nil
}

// Kill signals a job's process group.
func (s *Session) Kill(id JobID, signal syscall.Signal) *call.Call[api.Nothing] {
	return serve(s, func(ctx context.Context) (api.Nothing, error) {
		group, err := s.groupOf(id)
		if group != 0 {
			err = s.signalGroup(ctx, group, signal)
		}
		return api.Nothing{}, err
	})
}

// signalGroup takes it as no error that the group has ended.
func (s *Session) signalGroup(ctx context.Context, group int, signal syscall.Signal) error {
	if err := s.generation.Signal(ctx, -group, signal); !errors.Is(err, syscall.ESRCH) {
		return err
	}
	return nil
}

func (s *Session) canPrint(id JobID) bool {
	return s.channels.IsOpen(id.channel(stdoutRole)) || s.channels.IsOpen(id.channel(stderrRole))
}

// groupOf gives zero once the job has ended and nothing holds its output: its number may be another's by then.
func (s *Session) groupOf(id JobID) (int, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	j, err := s.heldJob(id)
	if err != nil || (j.exited && !s.canPrint(id)) {
		return 0, err
	}
	return j.pid, nil
}

// Forget drops what is kept for a job's handle, and kills the job if asked to.
func (s *Session) Forget(id JobID, kill bool) {
	s.locked(func() {
		j := s.jobs[id]
		if j == nil {
			return
		}
		j.held = false
		j.unread.Take()
		if j.exited {
			delete(s.jobs, id)
		} else if kill {
			s.kill(j.pid)
		}
	})
}
