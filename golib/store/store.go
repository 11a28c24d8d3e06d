// Package store opens a store, and joins its parts: the state manager, the backends and their drivers, and the
// programs that fetch images and build microVMs. Its Library is the whole API.
package store

import (
	"context"
	"sync"

	"deltabox/golib/api"
	"deltabox/golib/api/call"
	"deltabox/golib/engine"
	"deltabox/golib/engine/backend"
	"deltabox/golib/engine/native"
	"deltabox/golib/microvm"
)

// store is an api.Store.
type store struct {
	*engine.Engine
	library      *Library
	path, helper string
	microVMs     *microvm.Backend

	mu       sync.Mutex // held while the drivers open; guards the rest
	native   *native.Backend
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
		drivers, err := s.library.OpenDrivers(s.path, options.Helper)
		if err != nil {
			return true, err
		}
		s.helper, s.native = options.Helper, native.New(drivers)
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

func (s *store) nativeBackend() *native.Backend {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.native
}

// OpenSandbox starts new drivers if the old ones have died.
func (s *store) OpenSandbox(options api.SandboxOptions) *call.Call[api.Sandboxes] {
	options = withHostPython(options)
	if options.MicrovmBase != "" {
		return s.Open(s.microVMs, options)
	}
	in := s.nativeBackend()
	return call.New[api.Sandboxes](in.Busy(true)).Go(func(ctx context.Context) (api.Sandboxes, error) {
		opened, err := s.Open(in, options).Within(ctx)
		if !in.HasDied(ctx, err) {
			return opened, err
		}
		if err := s.replace(in); err != nil {
			return opened, err
		}
		return s.Open(s.nativeBackend(), options).Within(ctx)
	})
}

func (s *store) replace(dead *native.Backend) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.closed {
		return backend.ErrStoreClosed
	} else if s.native != dead {
		return nil
	}
	drivers, err := s.library.OpenDrivers(s.path, s.helper)
	if err != nil {
		return err
	}
	s.native = native.New(drivers)
	s.native.SetBudget(s.memory, s.noSpares)
	s.Replace(dead, s.native)
	return nil
}

// Load gives the checkpoint to the backend that took it.
func (s *store) Load(hostPath string) *call.Call[api.CheckpointInfo] {
	if microvm.IsArchive(hostPath) {
		return s.LoadInto(s.microVMs, hostPath)
	}
	return s.LoadInto(s.nativeBackend(), hostPath)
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
