package engine

import (
	"context"
	"os"
	"path/filepath"
	"sync"
	"sync/atomic"

	"deltabox/golib/api/call"
	"deltabox/golib/driver"
	"deltabox/golib/fault"
)

// StoreOptions describe a store to open.
type StoreOptions struct {
	Path string // empty: $DELTABOX_HOME, else the XDG state directory
	// Getenv reads those variables. Inside a host program, os.Getenv misses changes made after loading.
	Getenv func(name string) string
	// Memory is the budget for warm checkpoints and spares. Zero keeps the present one, and a negative number is none.
	Memory int64
	// NoSpares holds until the store is closed.
	NoSpares bool
	// OpenDrivers is called when the store is first opened, and again if its drivers have died.
	OpenDrivers func(path string) (driver.Drivers, error)
}

// Stores gives each directory one Store. The zero value is ready.
type Stores struct {
	mu     sync.Mutex
	byPath map[string]*Store
}

// Store is a directory and the engine that works in it.
type Store struct {
	Path string

	stores *Stores
	engine atomic.Pointer[Engine]

	mu      sync.Mutex // held while the drivers open or close; guards the rest
	options StoreOptions
	closed  bool
}

// Open gives a *Store.
func (all *Stores) Open(options StoreOptions) *call.Call {
	return call.New(nil).Go(func(context.Context) (any, error) {
		path, err := storePath(options.Path, options.Getenv)
		if err != nil {
			return nil, err
		}
		for {
			store := all.at(path)
			if open, err := store.open(options); open {
				return store, err
			}
		}
	})
}

func (all *Stores) at(path string) *Store {
	all.mu.Lock()
	defer all.mu.Unlock()
	if all.byPath[path] == nil {
		if all.byPath == nil {
			all.byPath = map[string]*Store{}
		}
		all.byPath[path] = &Store{Path: path, stores: all}
	}
	return all.byPath[path]
}

// storePath makes the directory, so that all its spellings resolve to one.
func storePath(path string, getenv func(string) string) (string, error) {
	if path == "" {
		path = getenv("DELTABOX_HOME")
	}
	if state := getenv("XDG_STATE_HOME"); path == "" && filepath.IsAbs(state) {
		path = filepath.Join(state, "deltabox")
	}
	if path == "" {
		home := getenv("HOME")
		if home == "" {
			return "", fault.New(fault.HostUnsupported, "there is no place for the store: set DELTABOX_HOME or HOME")
		}
		path = filepath.Join(home, ".local", "state", "deltabox")
	}
	path, err := filepath.Abs(path)
	if err == nil {
		err = os.MkdirAll(path, 0o700)
	}
	if err == nil {
		path, err = filepath.EvalSymlinks(path)
	}
	if err != nil {
		return "", fault.New(fault.HostUnsupported, "the store cannot be made: %w; name another, or set DELTABOX_HOME", err)
	}
	return path, nil
}

// open reports false if the store was closed first.
func (s *Store) open(options StoreOptions) (bool, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.closed {
		return false, nil
	}
	if options.Memory == 0 {
		options.Memory = s.options.Memory
	}
	options.NoSpares = options.NoSpares || s.options.NoSpares
	s.options = options
	if s.Engine() == nil {
		return true, s.startEngine()
	}
	s.applyBudget(s.Engine())
	return true, nil
}

func (s *Store) startEngine() error {
	drivers, err := s.options.OpenDrivers(s.Path)
	if err != nil {
		return err
	}
	e := New(drivers)
	s.applyBudget(e)
	s.engine.Store(e)
	return nil
}

func (s *Store) applyBudget(e *Engine) {
	if s.options.Memory != 0 {
		e.SetMemory(max(s.options.Memory, 0))
	}
	if s.options.NoSpares {
		e.SetSpareMemory(0)
	}
}

// Engine is the present engine.
func (s *Store) Engine() *Engine { return s.engine.Load() }

// OpenSandbox is Engine.Open, but starts new drivers if the old ones have died.
func (s *Store) OpenSandbox(options Options) *call.Call {
	e := s.Engine()
	return e.urgently(func(ctx context.Context) (any, error) {
		boxes, err := e.open(ctx, options)
		if !e.hasDied(ctx, err) {
			return boxes, err
		}
		// Closing the dead engine waits for its urgent calls, and this is one of them.
		fault.Go(func() { _ = e.Close() }, nil)
		if err := s.replace(e); err != nil {
			return nil, err
		}
		return s.Engine().open(ctx, options)
	})
}

// hasDied tells drivers that have gone from a call that merely failed.
func (e *Engine) hasDied(ctx context.Context, failure error) bool {
	if failure == nil || ctx.Err() != nil {
		return false
	}
	return fault.Is(failure, fault.SandboxClosed) && e.drivers.Settle(ctx) != nil && ctx.Err() == nil
}

func (s *Store) replace(dead *Engine) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	switch {
	case s.closed:
		return errStoreClosed
	case s.Engine() != dead:
		return nil
	default:
		return s.startEngine()
	}
}

// Settle ends once no background work is left.
func (s *Store) Settle() *call.Call {
	return call.New(nil).Go(func(ctx context.Context) (any, error) { return nil, s.Engine().Settle(ctx) })
}

// Close ends the store's engine. Opening its path again makes a new store.
func (s *Store) Close() error {
	if !s.leave() {
		return nil
	}
	return s.Engine().Close()
}

func (s *Store) leave() (first bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.closed {
		return false
	}
	s.closed = true
	s.stores.mu.Lock()
	defer s.stores.mu.Unlock()
	delete(s.stores.byPath, s.Path)
	return true
}
