// Package store opens a store, and joins its parts: the state manager, the backends and their drivers, and the
// programs that fetch images and build microVMs. Its Library is the whole API.
package store

import (
	"context"
	"sync"

	"deltabox/golib/api"
	"deltabox/golib/api/call"
	"deltabox/golib/driver"
	"deltabox/golib/engine"
	"deltabox/golib/engine/native"
	"deltabox/golib/microvm"
)

// store is an api.Store.
type store struct {
	*engine.Engine
	library      *Library
	path, helper string
	native       *native.Backend
	microVMs     *microvm.Backend

	mu       sync.Mutex // held while the drivers open; guards the rest
	memory   int64
	noSpares bool
	closed   bool
}

// open reports false if the store was closed first.
func (s *store) open(options api.StoreOptions) (bool, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.closed {
		return false, nil
	}
	if s.Engine == nil {
		var err error
		s.helper = options.Helper
		if s.native, err = native.New(func() (driver.Drivers, error) { return s.library.OpenDrivers(s.path, s.helper) }); err != nil {
			return true, err
		}
		s.microVMs = microvm.New(s.path, s.program(vmProgram))
		s.Engine = engine.New(s.native, s.microVMs)
	}
	if s.noSpares = s.noSpares || options.NoSpares; options.Memory != 0 {
		s.memory = options.Memory
	}
	if options.Memory != 0 || options.NoSpares {
		for _, b := range s.Backends() {
			b.SetBudget(s.memory, s.noSpares)
		}
	}
	return true, nil
}

// OpenSandbox picks the backend.
func (s *store) OpenSandbox(options api.SandboxOptions) *call.Call[api.Sandboxes] {
	options = withGitOrigin(options)
	options = withHostPython(options)
	if options.MicrovmBase != "" {
		return s.Open(s.microVMs, options)
	}
	return s.Open(s.native, options)
}

// Load gives the checkpoint to the backend that took it.
func (s *store) Load(hostPath string) *call.Call[api.CheckpointInfo] {
	if microvm.IsArchive(hostPath) {
		return s.LoadInto(s.microVMs, hostPath)
	}
	return s.LoadInto(s.native, hostPath)
}

// Close leaves the path free for a new store.
func (s *store) Close() *call.Call[api.Nothing] {
	return call.Go(nil, func(context.Context, call.Progress) (api.Nothing, error) {
		s.mu.Lock()
		s.closed = true
		s.library.forget(s)
		s.mu.Unlock()
		return api.Nothing{}, s.Engine.Close()
	})
}
