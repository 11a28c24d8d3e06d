// Package microvm is the backend that runs sandboxes inside Firecracker machines, whose agent serves the native backend.
//
// All that must be true whatever a guest says stays on the host: the state manager, and the rules and keys of the
// network. What a guest has stored is only ever opened in a guest.
package microvm

import (
	"context"
	"maps"
	"os"
	"slices"
	"sync"
	"sync/atomic"

	"deltabox/golib/api"
	"deltabox/golib/engine/backend"
	"deltabox/golib/engine/backend/roster"
	"deltabox/golib/microvm/protocol"
	"deltabox/golib/sys/rundir"
)

// Backend is a backend.Backend, which documents its methods. It starts nothing until it is used.
type Backend struct {
	store, program string
	lastProcess    atomic.Uint64
	roster         roster.Roster

	mu       sync.Mutex // guards the rest, and the counts and places of its machines and checkpoints
	run      *rundir.Dir
	silence  func()                // ends the roster's answers in run
	machines map[*machine]struct{} // until their monitors have ended
	budget   protocol.Budget
	closed   bool
}

// New takes the store's path, and that of deltabox-vm.
func New(store, program string) *Backend {
	return &Backend{store: store, program: program, roster: roster.Roster{InMicrovms: true}, machines: map[*machine]struct{}{}}
}

// SetBudget sets it for each machine by itself.
func (v *Backend) SetBudget(memory int64, noSpares bool) {
	v.mu.Lock()
	v.budget = protocol.Budget{Memory: memory, NoSpares: noSpares}
	v.mu.Unlock()
	for _, m := range v.allMachines() {
		_, _ = begin(m, protocol.SetBudget, "", m.budget()).briefly() // a late one still takes it
	}
}

// Each machine meets its own budget, collects its own garbage and schedules its own background work.

func (v *Backend) AwaitRoom(context.Context) error   { return nil }
func (v *Backend) GC(context.Context) (int64, error) { return 0, nil }
func (v *Backend) Busy(bool) (done func())           { return func() {} }

// makeDir gives a new directory, which ends with the program at the latest.
func (v *Backend) makeDir(prefix string) (dir string, err error) {
	v.mu.Lock()
	defer v.mu.Unlock()
	if v.closed {
		return "", backend.ErrStoreClosed
	}
	if v.run == nil {
		if v.run, err = rundir.Make(v.store); err != nil {
			return "", err
		}
		v.silence = v.roster.Listen(v.run.Path)
	}
	return os.MkdirTemp(v.run.Path, prefix)
}

func (v *Backend) allMachines() []*machine {
	v.mu.Lock()
	defer v.mu.Unlock()
	return slices.Collect(maps.Keys(v.machines))
}

func (v *Backend) AddStats(total *api.Stats) {
	for _, m := range v.allMachines() {
		if stats, err := begin(m, protocol.Stats, "", api.Nothing{}).briefly(); err == nil {
			total.Add(stats)
		}
	}
}

// Settle waits too until the machines that nothing needs are gone.
func (v *Backend) Settle(ctx context.Context) error {
	for _, m := range v.allMachines() {
		if _, err := begin(m, protocol.Settle, "", api.Nothing{}).finish(ctx); m.life.Err() != nil {
			<-m.gone
		} else if err != nil {
			return err
		}
	}
	return nil
}

func (v *Backend) Close() error {
	v.mu.Lock()
	v.closed = true
	v.mu.Unlock()
	machines := v.allMachines()
	for _, m := range machines {
		m.end(backend.ErrStoreClosed)
	}
	for _, m := range machines {
		<-m.gone
	}
	if v.run != nil {
		v.silence()
		v.run.Remove()
	}
	return nil
}
