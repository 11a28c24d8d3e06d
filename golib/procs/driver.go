// Package procs is the engine's side of the process driver, which saves and restores running processes. The helper's
// side is package procsd.
//
// No call here heeds its context once sent: each is short, and its reply holds things to free.
package procs

import (
	"context"
	"os"
	"sync/atomic"
	"syscall"

	"deltabox/golib/driver"
	"deltabox/golib/procs/procsrpc"
	"deltabox/golib/sys/hostfork"
	"deltabox/golib/wire"
)

// Processes is a driver.Processes.
type Processes struct {
	client *wire.Client
	last   atomic.Uint64
}

// New makes the driver for a helper.
func New(client *wire.Client) *Processes { return &Processes{client: client} }

// NewID gives one that has not been used with this helper.
func (p *Processes) NewID() procsrpc.ID { return procsrpc.ID(p.last.Add(1)) }

// Settle returns once everything that was closed or released has gone.
func (p *Processes) Settle() error {
	_, err := procsrpc.Settle.Call(p.client, true)
	return err
}

// Probe says why an engine cannot work.
func (p *Processes) Probe(_ context.Context, engine driver.Engine) error {
	if engine != driver.CRIU {
		return nil
	}
	_, err := procsrpc.Probe.Call(p.client, engine)
	return err
}

// Boot starts a generation on a view.
func (p *Processes) Boot(_ context.Context, view driver.View, limits driver.Limits) (driver.Generation, driver.Channels, error) {
	g := &generation{p, p.NewID()}
	reply, files, err := procsrpc.Boot.CallForFiles(p.client, procsrpc.BootRequest{Generation: g.id, View: view.ID(), Limits: limits})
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
	id procsrpc.ID
}

func (g *generation) Spawn(_ context.Context, command driver.Command) (int, driver.Channels, error) {
	reply, files, err := procsrpc.Spawn.CallForFiles(g.client, procsrpc.SpawnRequest{Generation: g.id, Command: command})
	if err != nil {
		return 0, nil, err
	}
	return reply.PID, channels(reply.Channels, files), nil
}

func (g *generation) Signal(_ context.Context, pid int, signal syscall.Signal) error {
	_, err := procsrpc.Signal.Call(g.client, procsrpc.SignalRequest{Generation: g.id, PID: pid, Signal: signal})
	return err
}

func (g *generation) Dial(_ context.Context, port int) (*os.File, error) {
	_, files, err := procsrpc.Dial.CallForFiles(g.client, procsrpc.DialRequest{Generation: g.id, Port: port})
	if err != nil {
		return nil, err
	}
	return files[0], nil
}

func (g *generation) List(context.Context) ([]driver.Process, error) {
	return procsrpc.List.Call(g.client, g.id)
}

func (g *generation) Exceeded(context.Context) (driver.Exceeded, error) {
	return procsrpc.Exceeded.Call(g.client, procsrpc.ExceededRequest{Generation: g.id, Refresh: true})
}

func (g *generation) Close() { procsrpc.Close.Notify(g.client, g.id) }

func (g *generation) Pause(_ context.Context, open []driver.ChannelID, engine driver.Engine) (driver.Pause, error) {
	inUse, err := procsrpc.Pause.Call(g.client, procsrpc.PauseRequest{Generation: g.id, Open: open, Engine: engine})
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

func (p *pause) Commit(_ context.Context, next driver.ViewID) (_ driver.SavedProcesses, err error) {
	g := p.generation
	made := &savedProcesses{Processes: g.Processes, id: g.NewID()}
	if made.costs, err = procsrpc.Commit.Call(g.client, procsrpc.CommitRequest{Generation: g.id, Saved: made.id, Next: next}); err != nil {
		return nil, err
	}
	return made, nil
}

func (p *pause) Abort() { _, _ = procsrpc.Abort.Call(p.generation.client, p.generation.id) }
