// Package session is the engine's side of one running generation: its jobs, its REPLs and its files.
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

	"deltabox/golib/api"
	"deltabox/golib/api/call"
	"deltabox/golib/driver"
	"deltabox/golib/engine/channel"
	"deltabox/golib/engine/idle"
	"deltabox/golib/fault"
	"deltabox/golib/log"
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

// Sandbox is what a sandbox has whichever checkpoint it goes to.
type Sandbox struct {
	ID      string
	Limits  driver.Limits
	Network *proxy.Proxy // nil allows nothing
}

// Session is safe for concurrent use.
type Session struct {
	config     Config
	sandbox    Sandbox
	scheduler  *idle.Scheduler
	view       driver.View
	generation driver.Generation
	network    *network
	// inDrivers is shared by the calls on the generation and the view, and held whole by a pause. Take it before mu.
	inDrivers *semaphore.Weighted
	// begun is closed once sandbox and generation have been set.
	begun chan struct{}
	// life ends with the session; its cause is what calls then fail with.
	life context.Context
	end  context.CancelCauseFunc

	mu          sync.Mutex // guards the rest, and is never held while blocking
	channels    *channel.Set
	jobs        map[JobID]*job
	exitBytes   []byte              // a partial record from the Exits channel
	spawning    int                 // spawns whose PID is not known yet
	earlyExits  map[int]driver.Exit // ends that may be theirs
	repls       []*replClient       // the interpreter, the shell, and then the named ones
	namedEnv    []string
	proxySocket *os.File
	waiters     map[*waiter]struct{}
}

const exclusive = math.MaxInt32

var errKilled = fault.New(fault.SandboxClosed,
	"the sandbox's processes have been killed from outside; roll it back to a checkpoint, or close it")

// Blank is the state of a generation that holds only its init.
func Blank(config Config) *State {
	return &State{config: config, channels: channel.Saved{driver.Exits: {}}}
}

// Prepare takes over the view and the channels of a restore that has not been woken. It does all that can be done
// ahead of time, since even starting a goroutine wakes a thread that the sandbox's first answer must compete with.
// Call Begin or Discard, and nothing else before.
func Prepare(scheduler *idle.Scheduler, view driver.View, channels driver.Channels, state *State) *Session {
	s := &Session{
		config:      state.config,
		scheduler:   scheduler,
		view:        view,
		inDrivers:   semaphore.NewWeighted(exclusive),
		begun:       make(chan struct{}),
		jobs:        copyJobs(state.jobs),
		exitBytes:   state.exitBytes,
		network:     newNetwork(state),
		proxySocket: channels[driver.Proxy],
		waiters:     map[*waiter]struct{}{},
	}
	s.life, s.end = context.WithCancelCause(context.Background())
	s.restoreREPLs(state)
	s.channels = channel.NewSet(&s.mu, (*events)(s))
	delete(channels, driver.Proxy)

	s.mu.Lock()
	defer s.mu.Unlock()
	s.channels.Suspend()
	s.channels.Attach(state.channels, channels)
	s.serveProxy()
	return s
}

// Begin gives a prepared session to a sandbox, with its generation, which runs by now.
func (s *Session) Begin(sandbox Sandbox, generation driver.Generation) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.sandbox, s.generation = sandbox, generation
	close(s.begun)
	s.channels.Resume()
	s.resumeLaunched()
	for _, c := range s.repls {
		c.resume()
	}
}

// Discard frees a session that was never begun.
func (s *Session) Discard() {
	s.End(errKilled)
	s.free()
}

// End fails the calls in flight and all later ones. It reports whether there were any.
func (s *Session) End(reason error) (busy bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.endLocked(reason)
}

func (s *Session) endLocked(reason error) (busy bool) {
	s.end(reason)
	busy = len(s.waiters) > 0
	for l := range s.waiters {
		s.finish(l, api.Result{}, s.ended())
	}
	return busy
}

// ended is nil while the session lasts.
func (s *Session) ended() error { return context.Cause(s.life) }

// Destroy frees an ended session, once the calls that are inside its drivers have returned.
func (s *Session) Destroy() {
	_ = s.inDrivers.Acquire(context.Background(), exclusive)
	defer s.inDrivers.Release(exclusive)
	s.generation.Close()
	s.free()
}

func (s *Session) free() {
	s.view.Close()
	s.mu.Lock()
	defer s.mu.Unlock()
	s.channels.Close()
	s.proxySocket.Close()
}

// useDrivers runs work inside useDrivers, with a context that also ends with the session.
func (s *Session) useDrivers(ctx context.Context, share int64, work func(context.Context) error) error {
	ctx, cancel := context.WithCancel(log.WithSandbox(ctx, s.sandbox.ID))
	defer cancel()
	defer context.AfterFunc(s.life, cancel)()
	err := s.inDrivers.Acquire(ctx, share)
	if err == nil {
		defer s.inDrivers.Release(share)
		if err = s.ended(); err == nil {
			err = work(ctx)
		}
	}
	if ended := s.ended(); err != nil && ended != nil {
		return ended
	}
	return err
}

// background runs work inside useDrivers on a goroutine of its own, unless the session ends first.
func (s *Session) background(work func(context.Context)) {
	fault.Go(func() {
		_ = s.useDrivers(context.Background(), 1, func(ctx context.Context) error {
			work(ctx)
			return nil
		})
	}, (*events)(s).Failed)
}

// newCall tells the scheduler of the call, so that background work keeps out of its way.
func newCall[T any](s *Session) *call.Call[T] {
	s.scheduler.Begin()
	return call.New[T](s.scheduler.End)
}

// serve makes a call of work, which runs inside useDrivers.
func serve[T any](s *Session, work func(context.Context) (T, error)) *call.Call[T] {
	return newCall[T](s).Go(func(ctx context.Context) (value T, err error) {
		err = s.useDrivers(ctx, 1, func(ctx context.Context) error {
			value, err = work(ctx)
			return err
		})
		if ended := s.ended(); ended != nil {
			return value, ended // what it did has gone with the session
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
	if s.ended() != nil || s.generation.Doomed() {
		return
	}
	if id == driver.Exits {
		s.receiveExits(data)
		return
	}
	owner, use := splitChannel(id)
	if c := s.replOf(owner); c != nil {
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
