package engine

import (
	"context"
	"path/filepath"
	"strings"
	"sync"

	"golang.org/x/sync/semaphore"

	"deltabox/golib/api/call"
	"deltabox/golib/driver"
	"deltabox/golib/engine/history"
	"deltabox/golib/engine/session"
	"deltabox/golib/fault"
	"deltabox/golib/proxy"
)

// Sandbox points at one running session. It is safe for concurrent use.
type Sandbox struct {
	engine *Engine
	owner  history.Owner
	// It has these whichever checkpoint it goes to.
	network *proxy.Proxy
	limits  driver.Limits
	// turn orders checkpoints and rollbacks, and guards head: the checkpoint that the present state grew from.
	turn *semaphore.Weighted
	head *history.Node

	exposed Exposed

	mu      sync.Mutex // guards the rest
	session *session.Session
	closed  bool
}

// Sandboxes is what opening and forking give.
type Sandboxes []*Sandbox

// Discard closes them all.
func (boxes Sandboxes) Discard() {
	for _, box := range boxes {
		if box != nil {
			box.Close()
		}
	}
}

// ErrClosed is what the calls of a closed sandbox fail with.
var ErrClosed = fault.New(fault.SandboxClosed, "the sandbox has been closed")

// Open gives Sandboxes, with one new sandbox.
func (e *Engine) Open(options Options) *call.Call {
	return e.urgently(func(ctx context.Context) (any, error) { return e.open(ctx, options) })
}

func (e *Engine) open(ctx context.Context, options Options) (Sandboxes, error) {
	config, root, err := options.plan(ctx, e.drivers.Files)
	if err != nil {
		return nil, err
	}
	network, err := proxy.New(options.Network)
	if err != nil {
		return nil, err
	}
	if err := e.drivers.Processes.Probe(ctx, config.Engine); err != nil {
		return nil, err
	}
	snapshot, err := e.drivers.Files.Create(ctx, root)
	if err != nil {
		return nil, err
	}
	view := e.drivers.Files.Mount(snapshot)
	defer e.scheduler.Later(snapshot.Release)
	generation, channels, err := e.drivers.Processes.Boot(ctx, view, options.Limits)
	if err != nil {
		view.Close()
		return nil, err
	}
	instance := session.Instance{View: view, Generation: generation, Channels: channels, Limits: options.Limits}
	box, err := e.adopt(session.Boot(instance, config), nil, network)
	if err != nil {
		return nil, err
	}
	if config.Python != "" {
		if err := box.current().StartInterpreter(ctx); err != nil {
			box.Close()
			return nil, err
		}
	}
	return Sandboxes{box}, nil
}

// HostPath makes a path absolute, since the drivers do not share the caller's working directory.
func HostPath(path string) (string, error) {
	if path == "" {
		return "", fault.New(fault.InvalidArgument, "the host path is empty")
	}
	absolute, err := filepath.Abs(path)
	if err != nil {
		return "", fault.New(fault.OS, "finding %s: %w", path, err)
	}
	return absolute, nil
}

// adopt makes a sandbox of a session, or ends the session.
func (e *Engine) adopt(running *session.Session, head *history.Node, network *proxy.Proxy) (*Sandbox, error) {
	running.Connect(network)
	e.mu.Lock()
	defer e.mu.Unlock()
	if e.closed {
		e.retire(running, errStoreClosed)
		return nil, errStoreClosed
	}
	e.lastOwner++
	box := &Sandbox{
		engine: e, owner: e.lastOwner, network: network, limits: running.Limits(),
		turn: semaphore.NewWeighted(1), head: head, session: running,
	}
	e.sandboxes[box] = struct{}{}
	return box, nil
}

// retire ends a session's calls now, and its processes off the caller's path.
func (e *Engine) retire(old *session.Session, reason error) {
	if busy := old.End(reason); busy {
		e.scheduler.Now(old.Destroy) // it would take more of the processor by running on
	} else {
		e.scheduler.Later(old.Destroy)
	}
}

// Close ends the sandbox. Its checkpoints stay. A second call does nothing.
func (b *Sandbox) Close() {
	b.mu.Lock()
	wasClosed, last := b.closed, b.session
	b.closed = true
	b.mu.Unlock()
	if wasClosed {
		return
	}
	b.exposed.Close()
	b.engine.retire(last, ErrClosed)
	b.engine.mu.Lock()
	defer b.engine.mu.Unlock()
	delete(b.engine.sandboxes, b)
}

// Closed reports whether the sandbox has been closed, by itself or with its engine.
func (b *Sandbox) Closed() bool {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.closed
}

// current is the present session. That of a closed sandbox fails every call.
func (b *Sandbox) current() *session.Session {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.session
}

// begin starts a call on the present session.
func (b *Sandbox) begin(start func(*session.Session, *call.Call)) *call.Call {
	c := b.engine.newCall()
	start(b.current(), c)
	return c
}

func checkCommand(command string) error {
	if strings.ContainsRune(command, 0) {
		return fault.New(fault.InvalidArgument, "a command cannot hold a NUL byte")
	}
	return nil
}

// Run runs a command in a new shell, and gives a *session.Result.
func (b *Sandbox) Run(command session.Command) *call.Call {
	if err := checkCommand(command.Text); err != nil {
		return call.Finished(nil, err)
	}
	return b.begin(func(s *session.Session, c *call.Call) { s.Run(c, command) })
}

// Shell runs a command in the lasting shell, and gives a *session.Result.
func (b *Sandbox) Shell(command string, options session.Options) *call.Call {
	if err := checkCommand(command); err != nil {
		return call.Finished(nil, err)
	}
	return b.begin(func(s *session.Session, c *call.Call) { s.Shell(c, command, options) })
}

// RunCode runs Python in the lasting interpreter, and gives a *session.Result.
func (b *Sandbox) RunCode(source string, options session.Options) *call.Call {
	return b.begin(func(s *session.Session, c *call.Call) { s.RunCode(c, source, options) })
}

// Processes gives a []session.ProcessInfo.
func (b *Sandbox) Processes() *call.Call { return b.begin((*session.Session).Processes) }

// Limits hold whichever checkpoint the sandbox goes to.
func (b *Sandbox) Limits() driver.Limits { return b.limits }
