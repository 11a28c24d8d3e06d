// Package session is the engine's side of one running generation: its jobs, its consoles and its files.
//
// What a session knows is plain data, a State, which a checkpoint saves at the paused instant.
// Who is waiting for what is not: a session that is restored finishes its work with nobody listening.
package session

import (
	"context"
	"math"
	"os"
	"sync"

	"golang.org/x/sync/semaphore"

	"deltabox/golib/api/call"
	"deltabox/golib/driver"
	"deltabox/golib/engine/channel"
	"deltabox/golib/engine/repl/interpreter"
	"deltabox/golib/engine/repl/shell"
	"deltabox/golib/fault"
	"deltabox/golib/proxy"
)

// Config is what a sandbox was made with. It goes with the state, as the files that it names do.
type Config struct {
	Env    []string      `stored:"Env"`    // the whole environment
	Python string        `stored:"Python"` // empty: look on the PATH
	Engine driver.Engine `stored:"Engine"`
	Image  string        `stored:"Image"` // the id of its container image, if it has one
	Dir    string        `stored:"Dir"`   // the workspace; empty is driver.Workspace
	User   driver.User   `stored:"User"`
}

// Instance is a running generation on its view.
type Instance struct {
	View       driver.View
	Generation driver.Generation
	Channels   driver.Channels
	Limits     driver.Limits
}

// Session is safe for concurrent use.
type Session struct {
	config     Config
	limits     driver.Limits
	view       driver.View
	generation driver.Generation
	// gate is shared by the calls on the generation and the view, and held whole by a pause. Take it before mu.
	gate        *semaphore.Weighted
	connections *semaphore.Weighted // to the gateway
	// life ends with the session; its cause is what calls then fail with.
	life context.Context
	end  context.CancelCauseFunc

	mu            sync.Mutex // guards the rest, and is never held while blocking
	channels      *channel.Set
	jobs          map[JobID]*job
	exitBytes     []byte              // a partial record from the Exits channel
	spawning      int                 // spawns whose PID is not known yet
	earlyExits    map[int]driver.Exit // ends that may be theirs
	python, shell lasting
	network       *proxy.Proxy
	gateway       *os.File
	listeners     map[*listener]struct{}
}

const wholeGate = math.MaxInt32

var errKilled = fault.New(fault.SandboxClosed,
	"the sandbox's processes have been killed from outside; roll it back to a checkpoint, or close it")

// Boot starts a session on a generation that holds only its init.
func Boot(instance Instance, config Config) *Session {
	return Restore(instance, &State{config: config, channels: channel.Saved{driver.Exits: {}}})
}

// Restore starts a session on a clone of the image that was taken with state.
func Restore(instance Instance, state *State) *Session {
	s := &Session{
		config:      state.config,
		limits:      instance.Limits,
		view:        instance.View,
		generation:  instance.Generation,
		gate:        semaphore.NewWeighted(wholeGate),
		connections: semaphore.NewWeighted(maxConnections),
		jobs:        copyJobs(state.jobs),
		exitBytes:   state.exitBytes,
		listeners:   map[*listener]struct{}{},
	}
	s.life, s.end = context.WithCancelCause(context.Background())
	s.python = lasting{session: s, protocol: interpreter.Protocol{}, path: s.config.Python, consoleState: state.python}
	s.shell = lasting{session: s, protocol: shell.Protocol{}, consoleState: state.shell}
	s.channels = channel.NewSet(&s.mu, (*events)(s))

	s.mu.Lock()
	defer s.mu.Unlock()
	s.gateway = instance.Channels[driver.Proxy]
	delete(instance.Channels, driver.Proxy)
	s.channels.Attach(state.channels, instance.Channels)
	s.python.resume()
	s.shell.resume()
	return s
}

// End fails the calls in flight and all later ones. It reports whether there were any.
func (s *Session) End(reason error) (busy bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.endLocked(reason)
}

func (s *Session) endLocked(reason error) (busy bool) {
	s.end(reason)
	busy = len(s.listeners) > 0
	for l := range s.listeners {
		s.finish(l, nil, s.ended())
	}
	return busy
}

// ended is nil while the session lasts.
func (s *Session) ended() error { return context.Cause(s.life) }

// Destroy frees an ended session, once the calls that are inside its drivers have returned.
func (s *Session) Destroy() {
	_ = s.gate.Acquire(context.Background(), wholeGate)
	defer s.gate.Release(wholeGate)
	s.generation.Close()
	s.view.Close()
	s.mu.Lock()
	defer s.mu.Unlock()
	s.channels.Close()
	s.gateway.Close()
}

// pass runs work inside the gate, with a context that also ends with the session.
func (s *Session) pass(ctx context.Context, share int64, work func(context.Context) error) error {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	defer context.AfterFunc(s.life, cancel)()
	err := s.gate.Acquire(ctx, share)
	if err == nil {
		defer s.gate.Release(share)
		if err = s.ended(); err == nil {
			err = work(ctx)
		}
	}
	if ended := s.ended(); err != nil && ended != nil {
		return ended
	}
	return err
}

// background runs work inside the gate on a goroutine of its own, unless the session ends first.
func (s *Session) background(work func(context.Context)) {
	fault.Go(func() {
		_ = s.pass(context.Background(), 1, func(ctx context.Context) error {
			work(ctx)
			return nil
		})
	}, (*events)(s).Failed)
}

// serve finishes a call with the outcome of work, which runs inside the gate.
func (s *Session) serve(c *call.Call, work func(context.Context) (any, error)) {
	c.Go(func(ctx context.Context) (value any, err error) {
		err = s.pass(ctx, 1, func(ctx context.Context) error {
			value, err = work(ctx)
			return err
		})
		if ended := s.ended(); ended != nil {
			return nil, ended // what it did has gone with the session
		}
		return value, err
	})
}

// locked runs work under the lock, for timers and cancellations. A panic ends the session and not the host.
func (s *Session) locked(work func()) {
	s.mu.Lock()
	defer s.mu.Unlock()
	var err error
	defer func() {
		if err != nil {
			s.endLocked(err)
		}
	}()
	defer fault.Recover(&err)
	if s.ended() == nil {
		work()
	}
}

// events keeps the methods of channel.Owner out of Session's.
type events Session

func (e *events) Received(id driver.ChannelID, data []byte) {
	s := (*Session)(e)
	if s.ended() != nil {
		return
	}
	if id == driver.Exits {
		s.receiveExits(data)
		return
	}
	owner, use := splitChannel(id)
	if c := s.consoleOf(owner); c != nil {
		c.received(use, data)
	} else if j := s.jobs[owner]; j != nil {
		s.receiveOutput(j, use == stderrRole, data)
	}
}

func (e *events) Ended(id driver.ChannelID) {
	if id == driver.Exits {
		(*Session)(e).endLocked(errKilled)
	}
}

func (e *events) Failed(err error) { (*Session)(e).End(err) }
