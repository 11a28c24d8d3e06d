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
	"deltabox/golib/engine/repl/shell"
	"deltabox/golib/fault"
)

// attendance is how long a caller watches for the answer itself before it leaves that to the pumps.
const attendance = 2 * time.Millisecond

// dyingTime is how long a killed REPL may take to end, since the kernel first frees its memory.
const dyingTime = time.Second

// The places of a session's REPLs.
const (
	pythonREPL = iota
	shellREPL
	firstNamedREPL
)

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
	count      uint64       `stored:"count"`   // for api.Tally
	given      []string     `stored:"given"`   // the session's namedEnv, as it last got that
}

// replClient is a REPL: an interpreter or a shell. The session's lock guards it.
type replClient struct {
	replState
	identity // zero unless it has a name
	session  *Session
	protocol repl.Protocol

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
	send    func(*replClient) // runs when its turn has come
	printed int
}

// RunCode runs Python in the interpreter, or code in a named one.
func (s *Session) RunCode(source []byte, options api.RunOptions) *call.Call[api.Result] {
	if len(source) > interpreter.MaxSource {
		return call.Failed[api.Result](fault.New(fault.InvalidArgument, "the source is longer than %d bytes", interpreter.MaxSource))
	}
	if _, err := environ.Merge(nil, options.Env); err != nil && options.Interpreter != "" {
		return call.Failed[api.Result](err)
	}
	return s.submit(pythonREPL, string(source), options)
}

// Shell runs a command in the shell.
func (s *Session) Shell(command string, options api.RunOptions) *call.Call[api.Result] {
	if err := checkCommand(command); err != nil {
		return call.Failed[api.Result](err)
	}
	return s.submit(shellREPL, command, options)
}

// StartInterpreter returns once the interpreter has been executed, long before it is ready.
func (s *Session) StartInterpreter(ctx context.Context) error {
	return s.useDrivers(ctx, 1, s.repls[pythonREPL].start)
}

// RestartInterpreter kills the interpreter, but not what it has started. The next request starts a new one.
func (s *Session) RestartInterpreter() *call.Call[api.Nothing] {
	return serve(s, func(ctx context.Context) (api.Nothing, error) {
		s.mu.Lock()
		c := s.repls[pythonREPL]
		s.mu.Unlock()
		return api.Nothing{}, c.end(func(pid int) { descendants.Signal(context.WithoutCancel(ctx), s.generation, syscall.SIGKILL, pid) })
	})
}

// end must run inside useDrivers.
func (c *replClient) end(kill func(pid int)) error {
	s := c.session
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
		return nil
	}
	kill(old.pid)
	_, err := s.Wait(old.id, killPatience).Await()
	s.Forget(old.id, false)
	s.locked(func() {
		c.starting = false
		c.advance()
	})
	return err
}

// Reseed gives the interpreters new random streams, as soon as they are between requests.
func (s *Session) Reseed() {
	s.locked(func() {
		for _, c := range s.repls {
			if c.job != 0 {
				c.send(c.protocol.Reseed())
			}
		}
	})
}

func (s *Session) restoreREPLs(state *State) {
	s.repls = []*replClient{
		pythonREPL: {session: s, protocol: interpreter.Protocol{}, replState: state.python},
		shellREPL:  {session: s, protocol: shell.Protocol{}, replState: state.shell},
	}
	s.namedEnv = state.namedEnv
	for _, named := range state.named {
		s.repls = append(s.repls, s.newNamed(named))
	}
}

func (s *Session) replOf(id JobID) *replClient {
	for _, c := range s.repls {
		if c.job == id {
			return c
		}
	}
	return nil
}

func (c *replClient) saved() replState {
	state := c.replState
	state.pending = slices.Clip(state.pending)
	return state
}

func (c *replClient) send(data []byte) { c.session.channels.Send(c.job.channel(inputRole), data) }

func (s *Session) submit(unnamed int, source string, options api.RunOptions) *call.Call[api.Result] {
	return s.enqueue(unnamed, options, func(c *replClient) {
		cell := repl.Cell{Serial: c.serial, Source: source, Passing: options.Env}
		if c.name != "" {
			c.prepareNamed(&cell)
		}
		c.send(c.protocol.Request(cell))
	})
}

// enqueue makes a request of the REPL that the options name, or else of the unnamed one.
func (s *Session) enqueue(unnamed int, options api.RunOptions, send func(*replClient)) *call.Call[api.Result] {
	if options.MergeOutput || options.Dir != "" || len(options.Env) > 0 && options.Interpreter == "" || len(options.Input) > 0 ||
		len(options.Args) > 0 || options.User != "" || options.PTY {
		return call.Failed[api.Result](fault.New(fault.InvalidArgument,
			"merge_output, cwd, env, input, args, user and pty are only for db_run and db_start"))
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	c := s.repls[unnamed]
	if options.Interpreter != "" {
		if c = s.named(options.Interpreter); c == nil {
			return call.Failed[api.Result](errNoInterpreter(options.Interpreter))
		}
	}
	waiting := newCall[api.Result](s)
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
			r.send(c)
		}
		c.queue = slices.Delete(c.queue, 0, 1)
	}
}

func (c *replClient) startForQueue(ctx context.Context) {
	if err := c.start(ctx); err != nil {
		c.session.locked(func() {
			c.failQueue(err)
			c.starting = false
		})
	}
}

func (c *replClient) failQueue(err error) {
	for _, r := range c.queue {
		c.session.finish(r.waiter, api.Result{}, err)
	}
	c.queue = nil
}

func (r *request) print(stderr bool, data []byte) {
	r.printed += len(data)
	r.waiter.print(stderr, data)
}

// start must run inside useDrivers.
func (c *replClient) start(ctx context.Context) error {
	s, program := c.session, c.protocol.Program()
	var given []string
	if c.name != "" {
		s.locked(func() { given = s.namedEnv })
	}
	user, env, err := s.logIn(ctx, c.user)
	if err != nil {
		return err
	}
	if env, err = environ.Merge(slices.Concat(program.Env, env), given); err != nil {
		return err
	}
	executable, err := s.findProgram(ctx, program.Name, env)
	if err != nil {
		return err
	}
	args := slices.Concat(program.Launcher, []string{executable}, program.Args)
	command := driver.Command{Path: args[0], Args: args, Env: env, Dir: s.resolve(c.dir), Anchored: program.Anchored}
	fds := map[role]int{inputRole: program.RequestFD, stdoutRole: 1, stderrRole: program.StderrFD, replyRole: repl.ReplyFD}
	adopt := func(j *job) {
		if !slices.Contains(s.repls, c) {
			s.kill(j.pid) // it has been removed meanwhile
			return
		}
		c.replState, c.starting = replState{job: j.id, version: program.Version, given: given}, false
		c.send(program.Greeting)
		c.advance()
	}
	if err := s.spawnAs(ctx, user, command, fds, adopt); err != nil {
		return fmt.Errorf("starting %s: %w", executable, err)
	}
	return nil
}

func (s *Session) findProgram(ctx context.Context, name string, env []string) (string, error) {
	if name == interpreter.Executable && s.config.Python != "" {
		return s.config.Python, nil
	}
	for _, directory := range environ.SearchPath(env) {
		candidate := path.Join(directory, name)
		if exists, _ := s.view.Exists(ctx, candidate); exists {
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
		if c.name != "" {
			tally := api.Tally{Count: c.count, Printed: uint64(c.current.printed + len(reply.Notice))}
			reply.Displays = append(reply.Displays, tally.Display())
		}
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
	c.replState, c.escalating = replState{count: c.count}, false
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
