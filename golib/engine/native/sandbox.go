package native

import (
	"context"
	"sync"

	"deltabox/golib/api"
	"deltabox/golib/api/call"
	"deltabox/golib/driver"
	"deltabox/golib/engine/backend"
	"deltabox/golib/engine/session"
	"deltabox/golib/proxy"
)

// sandbox is a backend.Sandbox. It points at one session, which a rollback replaces.
type sandbox struct {
	session.Sandbox
	backend *Backend

	mu      sync.Mutex // guards the rest
	session *session.Session
	closed  bool
}

func (n *Backend) Open(ctx context.Context, id string, options api.SandboxOptions, network *proxy.Proxy) (backend.Sandbox, error) {
	return surviving(n, func(d *driver.Drivers) (backend.Sandbox, error) {
		config, root, err := configure(ctx, d.Files, options)
		if err != nil {
			return nil, err
		}
		if err := d.Processes.Probe(ctx, config.Engine); err != nil {
			return nil, err
		}
		files, err := d.Files.Create(ctx, root)
		if err != nil {
			return nil, err
		}
		defer n.scheduler.Later(files.Release)
		box := &sandbox{Sandbox: session.Sandbox{ID: id, Limits: backend.LimitsOf(options), Network: network}, backend: n}
		if box.session, err = n.boot(ctx, box.Sandbox, files, config); err != nil {
			return nil, err
		}
		if config.Python != "" {
			if err := box.session.StartInterpreter(ctx); err != nil {
				box.Close()
				return nil, err
			}
		}
		return box, nil
	})
}

// boot starts a session with nothing running.
func (n *Backend) boot(ctx context.Context, box session.Sandbox, files driver.SavedFiles, config session.Config) (_ *session.Session, err error) {
	d := n.drivers()
	running := session.Running{View: d.Files.Mount(ctx, files)}
	if running.Generation, running.Channels, err = d.Processes.Boot(ctx, running.View, box.Limits); err != nil {
		running.View.Close()
		return nil, err
	}
	return session.Boot(&n.scheduler, box, running, config), nil
}

// retire ends a session's calls now, and its processes off the caller's path.
func (n *Backend) retire(old *session.Session, reason error) {
	if busy := old.End(reason); n.isNeededNow(old) {
		n.tearDown(context.Background(), old)
	} else if busy {
		n.scheduler.Now(old.Destroy) // it would take more of the processor by running on
	} else {
		n.scheduler.Later(old.Destroy)
	}
}

func (b *sandbox) Close() {
	b.mu.Lock()
	wasClosed, last := b.closed, b.session
	b.closed = true
	b.mu.Unlock()
	if !wasClosed {
		b.backend.retire(last, backend.ErrClosed)
	}
}

// current is the present session. That of a closed sandbox fails every call.
func (b *sandbox) current() *session.Session {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.session
}

func (b *sandbox) Limits() driver.Limits { return b.Sandbox.Limits }

func (b *sandbox) Forward(conn proxy.Conn, port int) { b.current().Forward(conn, port) }

func (b *sandbox) Upload(hostPath, path string) *call.Call[api.Nothing] {
	return b.current().Upload(hostPath, path)
}

func (b *sandbox) Download(path, hostPath string) *call.Call[api.Nothing] {
	return b.current().Download(path, hostPath)
}

func (b *sandbox) BeginDiff(scope api.Scope) backend.Diff {
	running := b.current()
	return func(ctx context.Context, since backend.Checkpoint) (api.Diff, error) {
		earlier, err := filesOf(ctx, since)
		if err != nil {
			return api.Diff{}, err
		}
		return running.Diff(ctx, earlier, scope)
	}
}
