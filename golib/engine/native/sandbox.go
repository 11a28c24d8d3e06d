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
	unused  *unused // nil unless it began on a frozen Python
	mounts  driver.Mounts
	unlist  func()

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
		box := &sandbox{Sandbox: session.Sandbox{ID: id, Limits: backend.LimitsOf(options), Network: network}, backend: n, mounts: root.Mounts}
		if err = box.begin(func() (*session.Session, error) { return box.start(ctx, files, config) }); err == nil && len(root.Frozen) > 0 {
			box.unused = &unused{drivers: d, files: files, config: config, session: box.session}
		} else {
			n.scheduler.Later(files.Release)
		}
		if err != nil {
			return nil, err
		}
		return box, nil
	})
}

// begin gives a new sandbox its processors, and then its first session.
func (b *sandbox) begin(first func() (*session.Session, error)) (err error) {
	if b.Sandbox.Limits, err = withProcessors(b.Sandbox.Limits); err != nil {
		return err
	}
	if b.session, err = first(); err != nil {
		processors.Return(b.Sandbox.Limits.Processors)
		return err
	}
	b.unlist = b.backend.roster.Add(b.ID, b.Footprint)
	return nil
}

// start makes a new sandbox's session.
func (b *sandbox) start(ctx context.Context, files driver.SavedFiles, config session.Config) (*session.Session, error) {
	started, err := b.backend.boot(ctx, b.Sandbox, files, config)
	if err != nil || config.Python == "" {
		return started, err
	}
	if err := started.StartInterpreter(ctx); err != nil {
		b.backend.retire(started, backend.ErrClosed)
		return nil, err
	}
	return started, nil
}

// boot starts a session with nothing running.
func (n *Backend) boot(ctx context.Context, box session.Sandbox, files driver.SavedFiles, config session.Config) (_ *session.Session, err error) {
	d := n.drivers()
	view := d.Files.Mount(ctx, files)
	generation, channels, err := d.Processes.Boot(ctx, view, box.Limits)
	if err != nil {
		view.Close()
		return nil, err
	}
	booted := session.Prepare(&n.scheduler, view, channels, session.Blank(config))
	booted.Begin(box, generation)
	if err := booted.ConnectBlank(ctx); err != nil {
		n.retire(booted, backend.ErrClosed)
		return nil, err
	}
	return booted, nil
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
		b.unlist()
		processors.Return(b.Sandbox.Limits.Processors)
		b.backend.retire(last, backend.ErrClosed)
		b.catchUp() // which now only lets the first files go
	}
}

// current is the present session. That of a closed sandbox fails every call.
func (b *sandbox) current() *session.Session {
	b.catchUp()
	return b.present()
}

func (b *sandbox) present() *session.Session {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.session
}

func (b *sandbox) Limits() driver.Limits { return b.Sandbox.Limits }

func (b *sandbox) Forward(conn proxy.Conn, port int) { b.current().Forward(conn, port) }

func (b *sandbox) UploadAs(hostPath, path, user string) *call.Call[api.Nothing] {
	return b.current().UploadAs(hostPath, path, user)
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
