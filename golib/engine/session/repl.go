package session

import (
	"context"
	"fmt"
	"path"
	"slices"
	"syscall"
	"time"

	"deltabox/golib/api"
	"deltabox/golib/api/call"
	"deltabox/golib/driver"
	"deltabox/golib/engine/descendants"
	"deltabox/golib/engine/environ"
	"deltabox/golib/engine/repl"
	"deltabox/golib/engine/repl/interpreter"
	"deltabox/golib/fault"
)

// attendance is how long a caller watches for the answer itself before it leaves that to the pumps.
const attendance = 2 * time.Millisecond

// dyingTime is how long a killed REPL may take to end, since the kernel first frees its memory.
const dyingTime = time.Second

// replState is what a checkpoint keeps of a REPL.
type replState struct {
	job        JobID        `stored:"job"`        // zero while there is none
	unreported *driver.Exit `stored:"unreported"` // it ended with nobody listening
	serial     uint64       `stored:"serial"`     // of the last request sent
	busy       bool         `stored:"busy"`       // that request has not been answered
	announced  bool         `stored:"announced"`  // it can be interrupted
	older      []int        `stored:"elders"`
	owed       repl.Force   `stored:"owed"`    // an interrupt that has not been sent yet
	tried      repl.Force   `stored:"tried"`   // the last interrupt that was owed
	stuck      bool         `stored:"stuck"`   // the request has outlasted them all
	pending    []byte       `stored:"pending"` // the start of a message; never overwritten
	version    int          `stored:"version"` // of its protocol
}

// replClient is a REPL: the interpreter or the shell. The session's lock guards it.
type replClient struct {
	replState
	session  *Session
	protocol repl.Protocol
	path     string // empty: look on the PATH

	current    *request // nil while busy: an orphan, which was restored or given up
	queue      []*request
	diedAt     time.Time // of the end that is unreported
	answeredAt time.Time // of the last request
	starting   bool
	signalling bool // no request may be sent, or the signal could hit it
	escalating bool
}

type request struct {
	*waiter
	send func() // runs when its turn has come
}

// RunCode runs Python in the interpreter.
func (s *Session) RunCode(source []byte, options api.RunOptions) *call.Call[api.Result] {
	if len(source) > interpreter.MaxSource {
		return call.Failed[api.Result](fault.New(fault.InvalidArgument, "the source is longer than %d bytes", interpreter.MaxSource))
	}
	return s.python.submit(string(source), options)
}

// Shell runs a command in the shell.
func (s *Session) Shell(command string, options api.RunOptions) *call.Call[api.Result] {
	if err := checkCommand(command); err != nil {
		return call.Failed[api.Result](err)
	}
	return s.shell.submit(command, options)
}

// StartInterpreter returns once the interpreter has been executed, long before it is ready.
func (s *Session) StartInterpreter(ctx context.Context) error {
	return s.useDrivers(ctx, 1, s.python.start)
}

// RestartInterpreter kills the interpreter, but not what it has started. The next request starts a new one.
func (s *Session) RestartInterpreter() *call.Call[api.Nothing] {
	return serve(s, func(ctx context.Context) (none api.Nothing, err error) {
		c := &s.python
		var old *job
		s.locked(func() {
			if old, c.unreported = s.jobs[c.job], nil; old == nil {
				return
			}
			s.drainOutput(old.id)
			c.release(interpreter.Restarted())
			// The next one waits, since it may need the ports, the locks or the memory of this one.
			c.replState, c.escalating, c.starting = replState{}, false, true
			old.held = true
		})
		if old == nil {
			return none, nil
		}
		descendants.Signal(context.WithoutCancel(ctx), s.generation, syscall.SIGKILL, old.pid)
		_, err = s.Wait(old.id, killPatience).Await()
		s.Forget(old.id, false)
		s.locked(func() {
			c.starting = false
			c.advance()
		})
		return none, err
	})
}

// Reseed gives the interpreter new random streams, as soon as it is between requests.
func (s *Session) Reseed() {
	s.locked(func() {
		if s.python.job != 0 {
			s.python.send(interpreter.Reseed())
		}
	})
}

func (s *Session) replOf(id JobID) *replClient {
	switch id {
	case s.python.job:
		return &s.python
	case s.shell.job:
		return &s.shell
	default:
		return nil
	}
}

func (c *replClient) saved() replState {
	state := c.replState
	state.pending = slices.Clip(state.pending)
	return state
}

func (c *replClient) send(data []byte) { c.session.channels.Send(c.job.channel(inputRole), data) }

func (c *replClient) submit(source string, options api.RunOptions) *call.Call[api.Result] {
	return c.enqueue(func() { c.send(c.protocol.Request(c.serial, source)) }, options)
}

func (c *replClient) enqueue(send func(), options api.RunOptions) *call.Call[api.Result] {
	if options.MergeOutput || options.Dir != "" || len(options.Env) > 0 || len(options.Input) > 0 ||
		len(options.Args) > 0 || options.User != "" || options.PTY {
		return call.Failed[api.Result](fault.New(fault.InvalidArgument,
			"merge_output, cwd, env, input, args, user and pty are only for db_run and db_start"))
	}
	s := c.session
	waiting := newCall[api.Result](s)
	s.mu.Lock()
	defer s.mu.Unlock()
	l := s.addWaiter(waiting, options)
	if l == nil {
		return waiting
	}
	r := &request{waiter: l, send: send}
	l.stop = func() { c.stop(r) }
	waiting.OnWait(func() {
		s.channels.Attend(attendance, func() (driver.ChannelID, bool) { return c.job.channel(replyRole), c.current == r })
	})
	if c.queue = append(c.queue, r); c.stuck {
		c.refuseLater(r)
	}
	c.advance()
	return waiting
}

// advance serves the queue as far as it can.
func (c *replClient) advance() {
	for len(c.queue) > 0 && !c.busy && !c.starting && !c.signalling {
		r := c.queue[0]
		switch {
		case c.unreported != nil:
			// Running it in a fresh REPL would hide that the state it counts on has gone.
			if c.unreported.Signal == syscall.SIGKILL && !c.diedAt.IsZero() {
				r.since = c.diedAt.Add(-dyingTime) // a limit may have done that
			}
			c.session.answer(r.waiter, c.protocol.Died(*c.unreported, true))
			c.unreported = nil
		case c.job == 0:
			c.starting = true
			c.session.background(c.startForQueue)
			return
		default:
			c.serial++
			c.current, c.busy = r, true
			c.announced = c.announced && !c.protocol.Program().AnnouncesEach
			r.send()
		}
		c.queue = slices.Delete(c.queue, 0, 1)
	}
}

func (c *replClient) startForQueue(ctx context.Context) {
	err := c.start(ctx)
	if err == nil {
		return
	}
	c.session.locked(func() {
		for _, r := range c.queue {
			c.session.finish(r.waiter, api.Result{}, err)
		}
		c.queue, c.starting = nil, false
	})
}

// start must run inside useDrivers.
func (c *replClient) start(ctx context.Context) error {
	s, program := c.session, c.protocol.Program()
	executable, err := c.find(ctx, program.Name)
	if err != nil {
		return err
	}
	env, err := environ.Merge(program.Env, s.config.Env)
	if err != nil {
		return err
	}
	command := driver.Command{
		Path: executable, Args: append([]string{executable}, program.Args...),
		Env: env, Dir: s.resolve(""), Anchored: program.Anchored,
	}
	fds := map[role]int{inputRole: program.RequestFD, stdoutRole: 1, stderrRole: program.StderrFD, replyRole: repl.ReplyFD}
	adopt := func(j *job) {
		c.replState, c.starting = replState{job: j.id, version: program.Version}, false
		c.send(program.Greeting)
		c.advance()
	}
	if err := s.spawn(ctx, command, fds, adopt); err != nil {
		return fmt.Errorf("starting %s: %w", executable, err)
	}
	return nil
}

func (c *replClient) find(ctx context.Context, name string) (string, error) {
	if c.path != "" {
		return c.path, nil
	}
	for _, directory := range environ.SearchPath(c.session.config.Env) {
		candidate := path.Join(directory, name)
		if exists, _ := c.session.view.Exists(ctx, candidate); exists {
			return candidate, nil
		}
	}
	return "", fault.New(fault.HostUnsupported, "this call needs %s, which is not on the sandbox's PATH", name)
}

func (c *replClient) received(use role, data []byte) {
	if use != replyRole {
		if c.current != nil {
			c.current.print(use == stderrRole, data)
		}
		return
	}
	c.pending = append(c.pending, data...)
	for len(c.pending) > 0 {
		message, size, err := c.protocol.Decode(c.serial, c.pending)
		if err != nil {
			c.garbled(err)
			return
		}
		if size > len(c.pending) {
			if size > cap(c.pending) {
				// Growing step by step would leave several times the size of a large reply as garbage.
				c.pending = append(make([]byte, 0, size), c.pending...)
			}
			return
		}
		c.pending = c.pending[size:]
		if c.busy {
			c.heard(message)
		}
	}
	c.pending = nil
}

func (c *replClient) heard(message repl.Message) {
	switch message.Kind {
	case repl.Noise:
	case repl.Started:
		c.announced, c.older = true, message.Older
		if c.escalating || c.owed != 0 {
			c.owed = repl.Polite
			c.signal()
		}
	case repl.Done:
		c.session.drainOutput(c.job)
		c.release(message.Reply)
		c.answeredAt = time.Now()
		c.busy, c.escalating, c.stuck, c.owed, c.tried = false, false, false, 0, 0
		c.advance()
	}
}

// release answers the current call, if there is one.
func (c *replClient) release(reply repl.Reply) {
	if c.current != nil {
		c.session.answer(c.current.waiter, reply)
		c.current = nil
	}
}

// garbled kills a REPL whose messages can no longer be told apart.
func (c *replClient) garbled(cause error) {
	c.pending, c.busy = nil, true
	if c.current != nil {
		c.current.print(true, []byte("deltabox: "+cause.Error()+"\n"))
	}
	c.session.kill(c.session.jobs[c.job].pid)
}

func (c *replClient) died(exit driver.Exit) {
	c.replState, c.escalating = replState{}, false
	if c.current == nil || c.current.cancelled {
		c.unreported, c.diedAt = &exit, time.Now()
	} else if exit.Signal == syscall.SIGKILL && time.Since(c.current.since) < dyingTime {
		// A limit may have killed it before this request was sent, though not before it answered the last.
		if c.current.since = time.Now().Add(-dyingTime); c.answeredAt.After(c.current.since) {
			c.current.since = c.answeredAt
		}
	}
	c.release(c.protocol.Died(exit, false))
	c.advance()
}
