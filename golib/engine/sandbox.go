package engine

import (
	"context"
	"log/slog"
	"sync/atomic"

	"golang.org/x/sync/semaphore"

	"deltabox/golib/api"
	"deltabox/golib/api/call"
	"deltabox/golib/engine/backend"
	"deltabox/golib/engine/history"
	"deltabox/golib/fault"
	"deltabox/golib/log"
	"deltabox/golib/proxy"
)

// Sandbox is an api.Sandbox. It is safe for concurrent use.
type Sandbox struct {
	api.Workload
	api.Handles
	id      string
	engine  *Engine
	backend backend.Backend
	running backend.Sandbox
	exposed exposedPorts

	// origin is the checkpoint that it was forked from, or nil, and head is the one that its present state grew from.
	origin *history.Checkpoint
	head   atomic.Pointer[history.Checkpoint]
	// changing orders checkpoints and rollbacks.
	changing *semaphore.Weighted
}

// Open makes a sandbox in a backend.
func (e *Engine) Open(in backend.Backend, options api.SandboxOptions) *call.Call[api.Sandboxes] {
	return urgently(in, func(ctx context.Context) (_ api.Sandboxes, err error) {
		id := newID()
		ctx = log.WithSandbox(ctx, id)
		defer log.Step(ctx, "open")(&err)
		network, err := networkOf(options)
		if err != nil {
			return api.Sandboxes{}, err
		}
		running, err := in.Open(ctx, id, options, network)
		if err != nil {
			return api.Sandboxes{}, err
		}
		return e.adopt(in, []string{id}, []backend.Sandbox{running}, nil)
	})
}

func networkOf(options api.SandboxOptions) (*proxy.Proxy, error) {
	network, err := proxy.New(options.Network, options.Routes)
	if err != nil {
		return nil, err
	}
	return network, network.Narrow(options.Only)
}

// adopt takes over a backend's new sandboxes, or closes them.
func (e *Engine) adopt(in backend.Backend, ids []string, running []backend.Sandbox, head *history.Checkpoint) (api.Sandboxes, error) {
	e.mu.Lock()
	defer e.mu.Unlock()
	if e.closed {
		for _, box := range running {
			box.Close()
		}
		return api.Sandboxes{}, backend.ErrStoreClosed
	}
	made := api.Sandboxes{IDs: ids}
	for i, id := range ids {
		box := &Sandbox{
			Workload: running[i], Handles: running[i], id: id, engine: e, backend: in, running: running[i],
			changing: semaphore.NewWeighted(1), origin: head,
		}
		box.head.Store(head)
		if e.sandboxes[id] = box; head != nil {
			log.Logger.LogAttrs(box.logged(context.Background()), slog.LevelDebug, "forked", slog.String("checkpoint", head.ID()))
		}
		made.Sandboxes = append(made.Sandboxes, box)
	}
	return made, nil
}

// ID is the sandbox's in the log.
func (b *Sandbox) ID() string { return b.id }

// Head gives nil if there is none.
func (b *Sandbox) Head() api.Checkpoint {
	head := b.head.Load()
	if head == nil {
		return nil
	} else if released, persisted := head.Status(); persisted && released {
		head, _ = b.engine.withID(head.ID(), b.engine.backends)
	} else if released {
		head = b.engine.parentOf(head)
	}
	if head == nil {
		return nil
	}
	return Checkpoint{b.engine, head}
}

func (b *Sandbox) logged(ctx context.Context) context.Context { return log.WithSandbox(ctx, b.id) }

// Close has ended the sandbox when it returns.
func (b *Sandbox) Close() *call.Call[api.Nothing] {
	b.exposed.close()
	b.running.Close()
	b.engine.mu.Lock()
	defer b.engine.mu.Unlock()
	if b.engine.sandboxes[b.id] == b {
		delete(b.engine.sandboxes, b.id)
	}
	return call.Finished(api.Nothing{}, nil)
}

// Closed reports whether the sandbox has been closed, by itself or with its store.
func (b *Sandbox) Closed() bool { return b.engine.openSandbox(b.id) != b }

// openSandbox gives nil if none has the id.
func (e *Engine) openSandbox(id string) *Sandbox {
	e.mu.Lock()
	defer e.mu.Unlock()
	return e.sandboxes[id]
}

// Start starts a command in the background.
func (b *Sandbox) Start(command string, options api.RunOptions) *call.Call[api.Started] {
	return b.running.Start(command, options)
}

// Upload copies a file or a tree in from the host.
func (b *Sandbox) Upload(hostPath, path string) *call.Call[api.Nothing] {
	return b.UploadAs(hostPath, path, "")
}

// UploadAs gives the copies to a user, unless that is empty.
func (b *Sandbox) UploadAs(hostPath, path, user string) *call.Call[api.Nothing] {
	hostPath, err := backend.HostPath(hostPath)
	if err != nil {
		return call.Failed[api.Nothing](err)
	}
	return b.running.UploadAs(hostPath, path, user)
}

// Download copies a file or a tree out to the host.
func (b *Sandbox) Download(path, hostPath string) *call.Call[api.Nothing] {
	hostPath, err := backend.HostPath(hostPath)
	if err != nil {
		return call.Failed[api.Nothing](err)
	}
	return b.running.Download(path, hostPath)
}

// Footprint measures it as it runs.
func (b *Sandbox) Footprint() *call.Call[api.Footprint] {
	return call.New[api.Footprint](nil).Go(func(ctx context.Context) (api.Footprint, error) { return b.running.Footprint(b.logged(ctx)) })
}

// Limit gives one of its limits.
func (b *Sandbox) Limit(which api.Limit) (int64, error) {
	all := b.running.Limits()
	limit, known := map[api.Limit]int64{
		api.LimitMemory: all.Memory, api.LimitPIDs: all.PIDs, api.LimitDisk: all.Disk, api.LimitCPUs: all.CPUs,
	}[which]
	if !known {
		return 0, fault.New(fault.InvalidArgument, "which is no DB_LIMIT_")
	}
	return limit, nil
}
