package microvm

import (
	"context"
	"os"
	"path/filepath"

	"golang.org/x/sync/semaphore"

	"deltabox/golib/api"
	"deltabox/golib/driver"
	"deltabox/golib/engine/backend"
	"deltabox/golib/fault"
	"deltabox/golib/microvm/control"
	"deltabox/golib/microvm/protocol"
)

// checkpoint is a backend.Checkpoint, whose contents are in machines or in an archive.
type checkpoint struct {
	backend.History
	backend *Backend
	shape   control.Shape
	limits  driver.Limits
	// moving is held while it is brought to a machine or to the disk.
	moving *semaphore.Weighted

	// The backend's lock guards the rest.
	released bool
	holds    int // the program's, and those of calls
	// home is where its forks go, and it keeps that alive. Other machines have it only for their own rollbacks.
	home   *machine
	copies map[*machine]struct{}
	// archive is its file in a directory of the run, once it has one.
	archive string
}

// newCheckpoint takes a home, which may be nil.
func (v *Backend) newCheckpoint(history backend.History, shape control.Shape, limits driver.Limits, home *machine) *checkpoint {
	v.mu.Lock()
	defer v.mu.Unlock()
	if home != nil {
		home.users++
	}
	return &checkpoint{
		History: history, backend: v, shape: shape, limits: limits, moving: semaphore.NewWeighted(1),
		holds: 1, home: home, copies: map[*machine]struct{}{},
	}
}

func (b *sandbox) Checkpoint(ctx context.Context, history backend.History, forFork bool) (backend.Checkpoint, error) {
	m, arguments := b.machine, protocol.CheckpointArguments{ID: history.ID(), ForFork: forFork}
	for parent := range history.Ancestors() {
		arguments.Parent = parent.ID()
		break
	}
	if err := beginOn(b, protocol.Checkpoint, arguments).run(ctx); err != nil {
		begin(m, protocol.Release, history.ID(), api.Nothing{}).inBackground() // the call may have been abandoned too late
		return nil, err
	}
	return m.backend.newCheckpoint(history, m.spec.Shape, b.limits, m), nil
}

// Rollback goes to any checkpoint that has the same base.
func (b *sandbox) Rollback(ctx context.Context, c backend.Checkpoint) error {
	return b.rollback(ctx, c, protocol.Rollback)
}

func (b *sandbox) RollbackFiles(ctx context.Context, c backend.Checkpoint) error {
	return b.rollback(ctx, c, protocol.RollbackFiles)
}

func (b *sandbox) rollback(ctx context.Context, c backend.Checkpoint, method protocol.Method[string, api.Nothing]) error {
	id, err := b.machine.bring(ctx, c)
	if err != nil {
		return err
	}
	b.rollbacks.Add(1)
	return beginOn(b, method, id).run(ctx)
}

func (b *sandbox) RollbackAtOnce(backend.Checkpoint) (done bool, err error) { return false, nil }

// BeginDiff counts rollbacks, since one could reach the agent while the other checkpoint is being brought.
func (b *sandbox) BeginDiff(scope api.Scope) backend.Diff {
	rollbacks := b.rollbacks.Load()
	return func(ctx context.Context, since backend.Checkpoint) (api.Diff, error) {
		id, err := b.machine.bring(ctx, since)
		if err != nil {
			return api.Diff{}, err
		}
		var x *exchange[api.Diff]
		if scope.Raw {
			x = beginOn(b, protocol.RawDiff, protocol.RawDiffArguments{Since: id, Paths: scope.Paths})
		} else {
			x = beginOn(b, protocol.Diff, id)
		}
		overtaken := b.rollbacks.Load() != rollbacks
		diff, err := x.finish(ctx)
		if overtaken {
			return api.Diff{}, backend.ErrRolledBack
		}
		return diff, err
	}
}

func (c *checkpoint) Diff(ctx context.Context, since backend.Checkpoint) (api.Diff, error) {
	m, err := c.findHome(ctx)
	if err != nil {
		return api.Diff{}, err
	}
	id, err := m.bring(ctx, since)
	if err != nil {
		return api.Diff{}, err
	}
	return begin(m, protocol.CheckpointDiff, c.ID(), id).finish(ctx)
}

func (c *checkpoint) Hold() error {
	c.backend.mu.Lock()
	defer c.backend.mu.Unlock()
	if c.released {
		return fault.New(fault.CheckpointNotFound, "checkpoint %s has been released", c.ID())
	}
	c.holds++
	return nil
}

func (c *checkpoint) Done() {
	c.backend.mu.Lock()
	c.holds--
	last := c.holds == 0
	c.backend.mu.Unlock()
	if !last {
		return
	}
	for _, m := range c.machines() {
		begin(m, protocol.Release, c.ID(), api.Nothing{}).inBackground()
	}
	if c.home != nil {
		c.home.leave()
	}
	if c.archive != "" {
		_ = os.RemoveAll(filepath.Dir(c.archive))
	}
}

func (c *checkpoint) Release() {
	c.backend.mu.Lock()
	first := !c.released
	c.released = true
	c.backend.mu.Unlock()
	if first {
		c.Done()
	}
}

// machines lists the living ones that have it.
func (c *checkpoint) machines() (all []*machine) {
	c.backend.mu.Lock()
	defer c.backend.mu.Unlock()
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

func (c *checkpoint) Lost() bool {
	home, archive := c.place()
	return home != nil && home.life.Err() != nil && archive == "" && len(c.machines()) == 0
}

// Warm is false if its machines do not say so in time.
func (c *checkpoint) Warm() bool {
	for _, m := range c.machines() {
		if warm, _ := begin(m, protocol.Warm, c.ID(), api.Nothing{}).briefly(); warm {
			return true
		}
	}
	return false
}

// Memory is what it holds in all its machines.
func (c *checkpoint) Memory(ctx context.Context) (sum int64, _ error) {
	for _, m := range c.machines() {
		bytes, err := begin(m, protocol.Memory, c.ID(), api.Nothing{}).finish(ctx)
		if err != nil && m.life.Err() == nil {
			return 0, err
		}
		sum += min(max(bytes, 0), m.capacity())
	}
	return sum, nil
}

// Evict moves it to the disks of its machines.
func (c *checkpoint) Evict(ctx context.Context) error {
	for _, m := range c.machines() {
		if err := begin(m, protocol.Evict, c.ID(), api.Nothing{}).run(ctx); err != nil && m.life.Err() == nil {
			return err
		}
	}
	return nil
}

func (c *checkpoint) Pinned() bool {
	_, archive := c.place()
	return archive != ""
}
