package session

import (
	"context"
	"slices"
	"syscall"
	"time"

	"deltabox/golib/api"
	"deltabox/golib/api/call"
	"deltabox/golib/driver"
	"deltabox/golib/fault"
)

const (
	maxLaunched = 1024
	maxLabels   = 32 << 20 // bytes in all
	// feedAhead is how much unread input makes a Feed wait.
	feedAhead = 4 << 20
)

var errNoCommand = fault.New(fault.OS, "the command has ended: %w", syscall.ESRCH)

// launch is what a job has if it is one of api.Handles.
type launch struct {
	label    []byte        `stored:"label"`
	tethered bool          `stored:"tethered"`
	left     time.Duration `stored:"left"` // until its timeout, if it has one
	killed   bool          `stored:"killed"`
	timedOut bool          `stored:"timedOut"`

	over      bool                 `stored:"-"`
	deadline  time.Time            `stored:"-"`
	disarm    func()               `stored:"-"`
	listeners map[uint64]*listener `stored:"-"`
	changed   chan struct{}        `stored:"-"` // made by a waiter, closed by the next change
}

func (l *launch) saved() *launch {
	saved := &launch{label: l.label, tethered: l.tethered, left: l.left, killed: l.killed, timedOut: l.timedOut}
	if !l.deadline.IsZero() {
		saved.left = max(time.Until(l.deadline), 1)
	}
	return saved
}

func (l *launch) announce() {
	if l.changed != nil {
		close(l.changed)
		l.changed = nil
	}
}

// Launch starts a command with its first listener.
func (s *Session) Launch(options api.RunOptions, how api.Launching) *call.Call[api.Command] {
	if err := checkCommand("", options.Args...); err != nil {
		return call.Failed[api.Command](err)
	}
	return serve(s, func(ctx context.Context) (command api.Command, _ error) {
		commands, labels := s.commands(), len(options.Label)
		for _, other := range commands {
			labels += len(other.Label)
		}
		if len(commands) >= maxLaunched || labels > maxLabels {
			return command, fault.New(fault.LimitExceeded,
				"a sandbox can run %d commands at once, with %d MiB of arguments and variables in all", maxLaunched, maxLabels>>20)
		}
		err := s.spawnCommand(ctx, "", options, how.Input, func(j *job) {
			j.launch = &launch{label: options.Label, tethered: how.Tethered, left: options.Timeout}
			j.launch.listen(how.Listener)
			s.arm(j)
			command = api.Command{ID: api.CommandID(j.id), PID: j.pid}
		})
		return command, err
	})
}

// resumeLaunched is called when a restored session begins.
func (s *Session) resumeLaunched() {
	for _, j := range s.jobs {
		if j.launch != nil {
			s.arm(j)
			s.settle(j)
		}
	}
}

func (s *Session) arm(j *job) {
	l := j.launch
	if l.left <= 0 {
		return
	}
	l.deadline = time.Now().Add(l.left)
	ctx, cancel := context.WithDeadline(s.life, l.deadline) // a plain timer would keep an ended session in memory
	l.disarm = cancel
	context.AfterFunc(ctx, func() {
		s.locked(func() {
			if !l.over {
				l.timedOut = true
				s.cutShort(j)
				s.settle(j)
			}
		})
	})
}

// cutShort spares what a command that has ended left in the background, such as a server.
func (s *Session) cutShort(j *job) {
	if j.launch.killed = true; !j.exited {
		s.background(func(ctx context.Context) { _ = s.signalGroup(ctx, j.pid, syscall.SIGKILL) }) // or the session is ending
	}
}

// settle follows each change to a launched job: it finds whether that is over, and whether it is still needed.
func (s *Session) settle(j *job) {
	l := j.launch
	if l.tethered && len(l.listeners) == 0 && !l.killed {
		s.cutShort(j)
	}
	if !l.over && j.exited && (l.killed || j.terminal || !s.canPrint(j.id)) {
		s.drainOutput(j.id)
		if l.over = true; l.disarm != nil {
			l.disarm()
		}
	}
	if l.over && len(l.listeners) == 0 {
		delete(s.jobs, j.id)
	}
	s.pace(j)
	l.announce()
}

func (e *events) Emptied(id driver.ChannelID) {
	owner, _ := splitChannel(id)
	if s := (*Session)(e); s.jobs[owner] != nil && s.jobs[owner].launch != nil {
		s.settle(s.jobs[owner])
	}
}

func (s *Session) launchedJob(id JobID) (*job, error) {
	if err := s.ended(); err != nil {
		return nil, err
	}
	if j := s.jobs[id]; j != nil && j.launch != nil && !j.launch.over {
		return j, nil
	}
	return nil, errNoCommand
}

// Commands leaves out those that have been killed, however soon it is asked.
func (s *Session) Commands() *call.Call[[]api.Command] { return call.Finished(s.commands(), s.ended()) }

func (s *Session) commands() (commands []api.Command) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, j := range s.jobs {
		if l := j.launch; l != nil && !l.over && !l.killed {
			commands = append(commands, api.Command{ID: api.CommandID(j.id), PID: j.pid, Label: l.label})
		}
	}
	slices.SortFunc(commands, func(a, b api.Command) int { return a.PID - b.PID })
	return commands
}

// await runs try under the lock, now and after each change to the launch that it gives, until it gives none.
func (s *Session) await(ctx context.Context, try func() (*launch, error)) error {
	attempt := func() (<-chan struct{}, error) {
		s.mu.Lock()
		defer s.mu.Unlock()
		l, err := try()
		if l == nil {
			return nil, err
		} else if l.changed == nil {
			l.changed = make(chan struct{})
		}
		return l.changed, nil
	}
	for {
		changed, err := attempt()
		if changed == nil {
			return err
		}
		select {
		case <-changed:
		case <-s.life.Done():
			return s.ended()
		case <-ctx.Done():
			return call.ErrCancelled
		}
	}
}

// Feed queues all of the data, or none.
func (s *Session) Feed(command api.CommandID, data []byte, closeInput bool) *call.Call[api.Nothing] {
	return call.New[api.Nothing](nil).Go(func(ctx context.Context) (api.Nothing, error) {
		return api.Nothing{}, s.await(ctx, func() (*launch, error) {
			j, err := s.launchedJob(JobID(command))
			if err != nil {
				return nil, err
			} else if len(data) > 0 && s.channels.Unsent(j.id.channel(inputRole)) >= feedAhead {
				return j.launch, nil
			}
			return nil, s.send(j, data, closeInput)
		})
	})
}

// SignalCommand signals a command's group. After SIGKILL, the command no longer waits for what has left the group.
func (s *Session) SignalCommand(command api.CommandID, signal int) *call.Call[api.Nothing] {
	return serve(s, func(ctx context.Context) (none api.Nothing, _ error) {
		s.mu.Lock()
		j, err := s.launchedJob(JobID(command))
		s.mu.Unlock()
		if err == nil {
			err = s.signalGroup(ctx, j.pid, syscall.Signal(signal))
		}
		if err == nil && syscall.Signal(signal) == syscall.SIGKILL {
			s.locked(func() {
				j.launch.killed = true
				s.settle(j)
			})
		}
		return none, err
	})
}

// ResizeCommand sets the size of a command's terminal.
func (s *Session) ResizeCommand(command api.CommandID, rows, columns int) *call.Call[api.Nothing] {
	return s.resize(s.launchedJob, JobID(command), rows, columns)
}
