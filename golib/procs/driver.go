// Package procs is the engine's side of the process driver, which saves and restores running processes. The helper's
// side is package procsd.
//
// No call here heeds its context once sent: each is short, and its reply holds things to free.
package procs

import (
	"context"
	"errors"
	"os"
	"sync/atomic"
	"syscall"

	"deltabox/golib/api"
	"deltabox/golib/driver"
	"deltabox/golib/fault"
	"deltabox/golib/log"
	"deltabox/golib/procs/procsrpc"
	"deltabox/golib/sys/hostfork"
	"deltabox/golib/wire"
)

// Processes is a driver.Processes.
type Processes struct {
	client *wire.Client
	statm  *os.File // the helper's
	last   atomic.Uint64
}

// New makes the driver for a helper.
func New(client *wire.Client, statm *os.File) *Processes {
	return &Processes{client: client, statm: statm}
}

// NewID gives one that has not been used with this helper.
func (p *Processes) NewID() procsrpc.ID { return procsrpc.ID(p.last.Add(1)) }

// Settle returns once everything that was closed or released has gone.
func (p *Processes) Settle() error {
	_, err := procsrpc.Settle.Call(p.client, true)
	return err
}

// Probe says why an engine cannot work.
func (p *Processes) Probe(ctx context.Context, engine driver.Engine) error {
	if engine != driver.CRIU {
		return nil
	}
	_, err := procsrpc.Probe.Call(p.client.For(ctx), engine)
	return err
}

// Boot starts a generation on a view.
func (p *Processes) Boot(ctx context.Context, view driver.View, limits driver.Limits) (driver.Generation, driver.Channels, error) {
	g := p.newGeneration()
	reply, files, err := procsrpc.Boot.CallForFiles(g.clientFor(ctx), procsrpc.BootRequest{Generation: g.id, View: view.ID(), Limits: limits})
	if err != nil {
		g.Close()
		return nil, nil, err
	}
	return g, channels(reply, files), nil
}

func channels(named procsrpc.Channels, files []*os.File) driver.Channels {
	if len(named.IDs) == 0 {
		return nil
	}
	byID := driver.Channels{}
	for i, id := range named.IDs {
		if byID[id] = files[i]; id != driver.Proxy {
			hostfork.Exclude(files[i])
		}
	}
	return byID
}

type generation struct {
	*Processes
	id       procsrpc.ID
	reusable bool // as in procsrpc.Restored, once it has been woken
	// waker is the socket that woke it, if it is a restore. Closing that takes longer than the waking did, so it waits.
	waker *os.File
	// lastContext is that of the last call that named a sandbox. The calls that have none are logged under it.
	lastContext atomic.Pointer[context.Context]
}

func (p *Processes) newGeneration() *generation {
	g, none := &generation{Processes: p, id: p.NewID()}, context.Background()
	g.lastContext.Store(&none)
	return g
}

func (g *generation) clientFor(ctx context.Context) *wire.Client {
	if id := log.Sandbox(ctx); id != "" && id != log.Sandbox(*g.lastContext.Load()) {
		named := log.WithSandbox(context.Background(), id) // ctx itself may hold far more
		g.lastContext.Store(&named)
	}
	return g.lastClient()
}

func (g *generation) lastClient() *wire.Client { return g.client.For(*g.lastContext.Load()) }

func (g *generation) Spawn(ctx context.Context, command driver.Command) (int, driver.Channels, error) {
	reply, files, err := procsrpc.Spawn.CallForFiles(g.clientFor(ctx), procsrpc.SpawnRequest{Generation: g.id, Command: command})
	if err != nil {
		return 0, nil, err
	}
	if reply.Refused != nil {
		return 0, nil, refusedProgram{reply.Refused}
	}
	return reply.PID, channels(reply.Channels, files), nil
}

// refusedProgram gives a NotExecuted its code.
type refusedProgram struct{ *driver.NotExecuted }

func (r refusedProgram) Unwrap() []error { return []error{r.NotExecuted, &fault.Error{Code: fault.OS}} }

func (g *generation) Rebuild(ctx context.Context, path string) error {
	_, err := procsrpc.Rebuild.Call(g.clientFor(ctx), procsrpc.RebuildRequest{Generation: g.id, Path: path})
	return err
}

func (g *generation) Signal(ctx context.Context, pid int, signal syscall.Signal) error {
	_, err := procsrpc.Signal.Call(g.clientFor(ctx), procsrpc.SignalRequest{Generation: g.id, PID: pid, Signal: signal})
	return err
}

func (g *generation) Dial(ctx context.Context, port int) (*os.File, error) {
	_, files, err := procsrpc.Dial.CallForFiles(g.clientFor(ctx), procsrpc.DialRequest{Generation: g.id, Port: port})
	if err != nil {
		return nil, err
	}
	return files[0], nil
}

func (g *generation) List(ctx context.Context) ([]driver.Process, error) {
	return procsrpc.List.Call(g.clientFor(ctx), g.id)
}

func (g *generation) Exceeded(ctx context.Context) (driver.Exceeded, error) {
	return procsrpc.Exceeded.Call(g.clientFor(ctx), procsrpc.ExceededRequest{Generation: g.id, Refresh: true})
}

func (g *generation) Holding(ctx context.Context, resource driver.Resource) (driver.Holding, error) {
	return procsrpc.Holding.Call(g.clientFor(ctx), procsrpc.HoldingRequest{Generation: g.id, Resource: resource})
}

func (g *generation) Footprint(ctx context.Context) (api.Footprint, error) {
	return procsrpc.Footprint.Call(g.clientFor(ctx), g.id)
}

// A dying helper loses its memory, then its descriptors, and only then does the kernel end the sandboxes.
// In between, the calls that it would have answered give ENOSYS, and the pages that it still owed are zeros.
func (g *generation) Doomed() bool {
	var pages [1]byte
	_, err := g.statm.ReadAt(pages[:], 0)
	return pages[0] == '0' || errors.Is(err, syscall.ESRCH) || errors.Is(err, os.ErrClosed)
}

func (g *generation) Close() {
	_ = g.waker.Close()
	if g.reusable {
		_, _ = procsrpc.Retire.Call(g.lastClient(), g.id) // it only saves time
	}
	procsrpc.Close.Notify(g.lastClient(), g.id)
}

func (g *generation) Pause(ctx context.Context, open []driver.ChannelID, engine driver.Engine) (driver.Pause, error) {
	inUse, err := procsrpc.Pause.Call(g.clientFor(ctx), procsrpc.PauseRequest{Generation: g.id, Open: open, Engine: engine})
	if err != nil {
		return nil, err
	}
	return &pause{g, inUse}, nil
}

type pause struct {
	generation *generation
	inUse      driver.InUse
}

func (p *pause) InUse() driver.InUse { return p.inUse }

func (p *pause) Commit(ctx context.Context, next driver.ViewID) (_ driver.SavedProcesses, err error) {
	g := p.generation
	made := &savedProcesses{Processes: g.Processes, id: g.NewID()}
	if made.costs, err = procsrpc.Commit.Call(g.clientFor(ctx), procsrpc.CommitRequest{Generation: g.id, Saved: made.id, Next: next}); err != nil {
		return nil, err
	}
	return made, nil
}

func (p *pause) Abort() {
	g := p.generation
	if _, err := procsrpc.Abort.Call(g.lastClient(), g.id); !fault.Is(err, fault.SandboxClosed) {
		log.Failure(*g.lastContext.Load(), "resuming after a failed checkpoint", err)
	}
}
