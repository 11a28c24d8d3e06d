package microvm

import (
	"context"
	"os"
	"path/filepath"

	"golang.org/x/sync/semaphore"

	"deltabox/golib/api/call"
	"deltabox/golib/driver"
	"deltabox/golib/engine"
	"deltabox/golib/engine/history"
	"deltabox/golib/fault"
	"deltabox/golib/microvm/control"
	"deltabox/golib/microvm/protocol"
)

var errReleased = fault.New(fault.CheckpointNotFound, "the checkpoint has been released")

// Checkpoint is one of a sandbox in a machine. Its methods are engine.Checkpoint's.
type Checkpoint struct {
	fleet  *Fleet
	node   *history.Node
	shape  control.Shape
	limits driver.Limits
	// moving is held while it is brought to a machine or to the disk.
	moving *semaphore.Weighted

	// The fleet's lock guards the rest.
	holds int // the program's, and those of calls
	// home is where its forks go, and it keeps that alive. Other machines have it only for their own rollbacks.
	home   *machine
	copies map[*machine]struct{}
	// archive is its file in a directory of the run, once it has one.
	archive string
}

// NewCheckpoint is a checkpoint that was taken for the caller, and is released if nobody collects it.
type NewCheckpoint struct{ *Checkpoint }

// Discard releases it.
func (c NewCheckpoint) Discard() { c.Release() }

// Info needs no question to the machine.
func (c NewCheckpoint) Info() engine.Info { return engine.Info{Created: c.node.Created, Warm: true} }

// add gives the checkpoint with the record's id, and whether that is new.
func (f *Fleet) add(r record, owner history.Owner, parent *history.Node, home *machine) (*Checkpoint, bool) {
	f.mu.Lock()
	defer f.mu.Unlock()
	node := f.tree.Add(r.label(), owner, parent, nil)
	if known := f.checkpoints[node]; known != nil {
		return known, false
	}
	c := &Checkpoint{
		fleet: f, node: node, shape: r.Shape, limits: driver.Limits(r.Limits), moving: semaphore.NewWeighted(1),
		holds: 1, home: home, copies: map[*machine]struct{}{},
	}
	if f.checkpoints[node] = c; home != nil {
		home.users++
	}
	return c, true
}

func (f *Fleet) at(node *history.Node) *Checkpoint {
	f.mu.Lock()
	defer f.mu.Unlock()
	return f.checkpoints[node]
}

// Checkpoint gives a NewCheckpoint.
func (b *Sandbox) Checkpoint(name string) *call.Call {
	return async(func(ctx context.Context, _ *call.Call) (any, error) {
		made, err := b.checkpoint(ctx, name)
		if err != nil {
			return nil, err
		}
		return NewCheckpoint{made}, nil
	})
}

func (b *Sandbox) checkpoint(ctx context.Context, name string) (*Checkpoint, error) {
	if err := b.turn.Acquire(ctx, 1); err != nil {
		return nil, err
	}
	defer b.turn.Release(1)
	m, label := b.machine, history.NewLabel(name)
	if _, err := b.begin(protocol.Request{Op: protocol.Checkpoint, Checkpoint: label.ID}).finish(ctx); err != nil {
		m.tell(protocol.Request{Op: protocol.Release, Checkpoint: label.ID}) // the call may have been abandoned too late
		return nil, err
	}
	made, _ := m.fleet.add(newRecord(label, m.spec.Shape, b.limits), history.Owner(b.id), b.head, m)
	b.head = made.node
	return made, nil
}

// Rollback goes to any checkpoint of the fleet that has the same base.
func (b *Sandbox) Rollback(target *Checkpoint) *call.Call {
	if b.Closed() {
		return failed(engine.ErrClosed)
	}
	return target.holding(func(ctx context.Context, _ *call.Call) (any, error) {
		if err := b.turn.Acquire(ctx, 1); err != nil {
			return nil, err
		}
		defer b.turn.Release(1)
		err := target.bringTo(ctx, b.machine)
		if err == nil {
			_, err = b.begin(protocol.Request{Op: protocol.Rollback, Checkpoint: target.ID()}).finish(ctx)
		}
		if err == nil {
			b.head = target.node
		}
		return nil, err
	})
}

// Diff gives the workspace's []driver.Change since a checkpoint, or since its start if that is nil.
func (b *Sandbox) Diff(since *Checkpoint) *call.Call {
	return async(func(ctx context.Context, _ *call.Call) (any, error) { return diff(ctx, b.machine, b.begin, since) })
}

// Diff is the same for a checkpoint's workspace.
func (c *Checkpoint) Diff(since *Checkpoint) *call.Call {
	return c.atHome(func(ctx context.Context, m *machine) (any, error) {
		return diff(ctx, m, func(request protocol.Request) *exchange {
			request.Checkpoint = c.ID()
			return m.begin(request)
		}, since)
	})
}

func diff(ctx context.Context, m *machine, begin func(protocol.Request) *exchange, since *Checkpoint) (any, error) {
	request := protocol.Request{Op: protocol.Diff}
	if since != nil {
		if err := since.hold(); err != nil {
			return nil, err
		}
		defer since.drop()
		if err := since.bringTo(ctx, m); err != nil {
			return nil, err
		}
		request.Since = since.ID()
	}
	reply, err := begin(request).finish(ctx)
	if err != nil {
		return nil, err
	}
	return reply.Changes, nil
}

// hold keeps it usable until drop, even if it is released meanwhile.
func (c *Checkpoint) hold() error {
	c.fleet.mu.Lock()
	defer c.fleet.mu.Unlock()
	if c.Released() {
		return errReleased
	}
	c.holds++
	return nil
}

func (c *Checkpoint) drop() {
	c.fleet.mu.Lock()
	c.holds--
	last := c.holds == 0
	c.fleet.mu.Unlock()
	if !last {
		return
	}
	for _, m := range c.machines() {
		m.tell(protocol.Request{Op: protocol.Release, Checkpoint: c.ID()})
	}
	if c.home != nil {
		c.home.leave()
	}
	if c.archive != "" {
		_ = os.RemoveAll(filepath.Dir(c.archive))
	}
}

func (c *Checkpoint) holding(work func(context.Context, *call.Call) (any, error)) *call.Call {
	if err := c.hold(); err != nil {
		return failed(err)
	}
	return async(func(ctx context.Context, running *call.Call) (any, error) {
		defer c.drop()
		return work(ctx, running)
	})
}

// machines lists the living ones that have it.
func (c *Checkpoint) machines() (all []*machine) {
	c.fleet.mu.Lock()
	defer c.fleet.mu.Unlock()
	if c.home != nil && c.home.life.Err() == nil {
		all = append(all, c.home)
	}
	for m := range c.copies {
		if m.life.Err() == nil {
			all = append(all, m)
		} else {
			delete(c.copies, m)
		}
	}
	return all
}

// ID is unique.
func (c *Checkpoint) ID() string { return c.node.ID }

// Name is a label.
func (c *Checkpoint) Name() string { return c.node.Name }

// Info describes it. It is not warm if its machines do not say so in time.
func (c *Checkpoint) Info() engine.Info {
	info := engine.Info{Created: c.node.Created}
	_, info.Persisted = c.node.Status()
	for _, m := range c.machines() {
		if reply, err := m.askBriefly(protocol.Request{Op: protocol.Warm, Checkpoint: c.ID()}); err == nil && reply.Flag {
			info.Warm = true
			break
		}
	}
	return info
}

// Memory gives, as an int64, the bytes that it holds in all its machines.
func (c *Checkpoint) Memory() *call.Call {
	return c.holding(func(ctx context.Context, _ *call.Call) (any, error) { return c.askAll(ctx, protocol.Memory) })
}

// Evict moves it to the disks of its machines.
func (c *Checkpoint) Evict() *call.Call {
	return c.holding(func(ctx context.Context, _ *call.Call) (any, error) {
		_, err := c.askAll(ctx, protocol.Evict)
		return nil, err
	})
}

func (c *Checkpoint) askAll(ctx context.Context, op protocol.Op) (sum int64, err error) {
	for _, m := range c.machines() {
		reply, err := m.ask(ctx, protocol.Request{Op: op, Checkpoint: c.ID()})
		if err == nil {
			sum += min(max(reply.Number, 0), m.capacity())
		} else if m.life.Err() == nil {
			return 0, err
		}
	}
	return sum, nil
}

// Parent is the nearest ancestor that has not been released, or nil.
func (c *Checkpoint) Parent() *Checkpoint {
	node, elders := c.node.Parent()
	parent := c.fleet.at(node)
	for i := 0; parent == nil && i < len(elders); i++ {
		parent, _ = c.fleet.Get(elders[i])
	}
	return parent
}

// Released reports whether the checkpoint has been given up, by itself or with its store.
func (c *Checkpoint) Released() bool {
	released, _ := c.node.Status()
	return released
}

// Release gives the checkpoint up. Its record stays if it is persisted.
func (c *Checkpoint) Release() {
	c.fleet.mu.Lock()
	first := !c.Released()
	c.node.Release()
	delete(c.fleet.checkpoints, c.node)
	c.fleet.mu.Unlock()
	if first {
		c.drop()
	}
}
