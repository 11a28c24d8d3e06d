// Package microvm runs sandboxes inside Firecracker machines, where the same engine is the agent.
//
// It keeps on the host all that must be true whatever a guest says: which sandboxes and checkpoints there are, their
// names and ancestry, and the rules and keys of the network. What a guest has stored is only ever opened in a guest.
package microvm

import (
	"context"
	"maps"
	"os"
	"slices"
	"sync"
	"sync/atomic"

	"deltabox/golib/api/call"
	"deltabox/golib/engine"
	"deltabox/golib/engine/history"
	"deltabox/golib/fault"
	"deltabox/golib/microvm/protocol"
	"deltabox/golib/sys/rundir"
)

var errStoreClosed = fault.New(fault.SandboxClosed, "the store has been closed")

// Fleet is the machines of one store. It starts nothing until it is used, and is safe for concurrent use.
type Fleet struct {
	store, program string
	getenv         func(string) string
	tree           *history.Tree
	serial         atomic.Uint64 // of sandboxes and processes

	mu          sync.Mutex // guards the rest, and the counts and places of its machines and checkpoints
	run         *rundir.Dir
	machines    map[*machine]struct{} // until their monitors have ended
	sandboxes   map[*Sandbox]struct{}
	checkpoints map[*history.Node]*Checkpoint
	memory      int64
	noSpares    bool
	closed      bool
}

// NewFleet takes the path of deltabox-vm.
func NewFleet(store, program string, getenv func(string) string) *Fleet {
	return &Fleet{
		store: store, program: program, getenv: getenv, tree: history.New(),
		machines: map[*machine]struct{}{}, sandboxes: map[*Sandbox]struct{}{}, checkpoints: map[*history.Node]*Checkpoint{},
	}
}

// SetBudget takes the fields of engine.StoreOptions, for each machine by itself.
func (f *Fleet) SetBudget(memory int64, noSpares bool) {
	if memory == 0 && !noSpares {
		return
	}
	f.mu.Lock()
	if memory != 0 {
		f.memory = memory
	}
	f.noSpares = f.noSpares || noSpares
	f.mu.Unlock()
	for _, m := range f.allMachines() {
		_, _ = m.askBriefly(protocol.Request{Op: protocol.SetBudget, Budget: m.budget()}) // a late one still takes it
	}
}

// makeDir gives a new directory, which ends with the program at the latest.
func (f *Fleet) makeDir(prefix string) (dir string, err error) {
	f.mu.Lock()
	defer f.mu.Unlock()
	if f.closed {
		return "", errStoreClosed
	}
	if f.run == nil {
		if f.run, err = rundir.Make(f.store); err != nil {
			return "", err
		}
	}
	return os.MkdirTemp(f.run.Path, prefix)
}

func (f *Fleet) allMachines() []*machine {
	f.mu.Lock()
	defer f.mu.Unlock()
	return slices.Collect(maps.Keys(f.machines))
}

// AddStats adds its own counts, and those that its machines report.
func (f *Fleet) AddStats(total *engine.Stats) {
	for _, m := range f.allMachines() {
		if reply, err := m.askBriefly(protocol.Request{Op: protocol.Stats}); err == nil && reply.Stats != nil {
			s := reply.Stats
			for sum, count := range map[*int64]int64{
				&total.MemoryBudget: s.MemoryBudget, &total.Warm: s.Warm, &total.WarmBytes: s.WarmBytes, &total.ColdBytes: s.ColdBytes,
				&total.Evictions: s.Evictions, &total.ColdRestores: s.ColdRestores, &total.Lightweight: s.Lightweight,
				&total.Spares: s.Spares, &total.Bytes: s.Bytes, &total.Hits: s.Hits, &total.Misses: s.Misses,
			} {
				*sum += min(max(count, 0), maxMemoryMiB<<20)
			}
		}
	}
	f.mu.Lock()
	defer f.mu.Unlock()
	total.Sandboxes += int64(len(f.sandboxes))
	total.Checkpoints += int64(len(f.checkpoints))
}

// Settle returns once no machine has background work, and those that nothing needs are gone.
func (f *Fleet) Settle(ctx context.Context) error {
	for _, m := range f.allMachines() {
		if _, err := m.ask(ctx, protocol.Request{Op: protocol.Settle}); m.life.Err() != nil {
			<-m.gone
		} else if err != nil {
			return err
		}
	}
	return nil
}

// Close ends every machine. Persisted checkpoints stay.
func (f *Fleet) Close() {
	f.mu.Lock()
	wasClosed := f.closed
	f.closed = true
	sandboxes, checkpoints := slices.Collect(maps.Keys(f.sandboxes)), slices.Collect(maps.Values(f.checkpoints))
	f.mu.Unlock()
	if wasClosed {
		return
	}
	machines := f.allMachines()
	for _, box := range sandboxes {
		box.Close()
	}
	for _, checkpoint := range checkpoints {
		checkpoint.Release()
	}
	for _, m := range machines {
		m.end(errStoreClosed)
	}
	for _, m := range machines {
		<-m.gone
	}
	if f.run != nil {
		f.run.Remove()
	}
}

// async runs work as a call, which it is given for its output and progress.
func async(work func(context.Context, *call.Call) (any, error)) *call.Call {
	c := call.New(nil)
	return c.Go(func(ctx context.Context) (any, error) { return work(ctx, c) })
}

func failed(err error) *call.Call { return call.Finished(nil, err) }
