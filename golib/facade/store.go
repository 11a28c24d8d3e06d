package facade

import (
	"cmp"
	"context"
	"maps"
	"slices"
	"sync"

	"deltabox/golib/api/call"
	"deltabox/golib/driver"
	"deltabox/golib/engine"
	"deltabox/golib/fault"
	"deltabox/golib/microvm"
)

// Stores gives each directory one Store. The zero value is ready.
type Stores struct {
	local engine.Stores

	mu     sync.Mutex
	joined map[*engine.Store]*Store
}

// Store is an engine.Store, and the microVMs that work in its directory.
type Store struct {
	*engine.Store
	stores *Stores
	fleet  *microvm.Fleet
}

// then gives a call that ends with the outcome of next, which gets the value of first.
func then(first *call.Call, next func(context.Context, any) (any, error)) *call.Call {
	return call.New(nil).Go(func(ctx context.Context) (any, error) {
		defer context.AfterFunc(ctx, first.Cancel)()
		value, err := first.Await()
		if err != nil {
			return nil, err
		}
		return next(ctx, value)
	})
}

// Open gives a *Store. monitor is the path of deltabox-vm.
func (all *Stores) Open(options engine.StoreOptions, monitor string) *call.Call {
	return then(all.local.Open(options), func(_ context.Context, opened any) (any, error) {
		local, _ := opened.(*engine.Store)
		all.mu.Lock()
		if all.joined == nil {
			all.joined = map[*engine.Store]*Store{}
		}
		if all.joined[local] == nil {
			all.joined[local] = &Store{local, all, microvm.NewFleet(local.Path, monitor, options.Getenv)}
		}
		store := all.joined[local]
		all.mu.Unlock()
		store.fleet.SetBudget(options.Memory, options.NoSpares)
		return store, nil
	})
}

// Close ends every sandbox and checkpoint.
func (s *Store) Close() error {
	err := s.Store.Close()
	s.fleet.Close()
	s.stores.mu.Lock()
	defer s.stores.mu.Unlock()
	delete(s.stores.joined, s.Store)
	return err
}

// OpenSandbox makes it in a new microVM on that base, unless the base is empty.
func (s *Store) OpenSandbox(base string, options engine.Options) *call.Call {
	if base != "" {
		return s.fleet.Open(base, options)
	}
	return s.Store.OpenSandbox(options)
}

// Settle ends once no background work is left.
func (s *Store) Settle() *call.Call {
	return then(s.Store.Settle(), func(ctx context.Context, _ any) (any, error) { return nil, s.fleet.Settle(ctx) })
}

// Stats gives the counters.
func (s *Store) Stats() engine.Stats {
	stats := s.Engine().Stats()
	s.fleet.AddStats(&stats)
	return stats
}

// Checkpoints lists this program's and the persisted ones, oldest first.
func (s *Store) Checkpoints() (all []Checkpoint, err error) {
	local, err := s.Engine().Checkpoints()
	guests := s.fleet.Checkpoints()
	for _, checkpoint := range local { // each list keeps its own order, even if the clock was set back
		for ; len(guests) > 0 && created(guests[0]) < created(checkpoint); guests = guests[1:] {
			all = append(all, guests[0])
		}
		all = append(all, checkpoint)
	}
	for _, checkpoint := range guests {
		all = append(all, checkpoint)
	}
	return all, err
}

func created(checkpoint Checkpoint) int64 {
	nanoseconds, _ := checkpoint.Origin()
	return nanoseconds
}

// Find is engine.Engine's. For a sandbox, which may be nil, a name finds a checkpoint of its own kind first.
func (s *Store) Find(idOrName string, from Sandbox) (Checkpoint, error) {
	outside, _ := from.(*engine.Sandbox)
	inside, _ := from.(*microvm.Sandbox)
	if inside != nil {
		if found, err := s.findInside(idOrName, inside); found != nil || err != nil {
			return found, err
		}
	}
	local, missing := s.Engine().Find(idOrName, outside)
	switch {
	case missing == nil && (from != nil || local.ID() == idOrName):
		return local, nil
	case missing != nil && !fault.Is(missing, fault.CheckpointNotFound):
		return nil, missing
	}
	guest, err := s.findInside(idOrName, nil)
	switch {
	case err != nil || guest == nil && missing != nil:
		return nil, cmp.Or(err, missing)
	case guest == nil:
		return local, nil
	case missing == nil && guest.ID() != idOrName:
		return slices.MaxFunc([]Checkpoint{local, guest}, byPrecedence), nil
	default:
		return guest, nil
	}
}

func (s *Store) findInside(idOrName string, from *microvm.Sandbox) (Checkpoint, error) {
	found, err := s.fleet.Get(idOrName)
	if found == nil && err == nil {
		found = s.fleet.Named(idOrName, from)
	}
	if found == nil {
		return nil, err
	}
	return found, nil
}

// byPrecedence puts this program's after the persisted ones, and then the newer after the older.
func byPrecedence(a, b Checkpoint) int {
	createdA, elsewhereA := a.Origin()
	createdB, elsewhereB := b.Origin()
	switch {
	case elsewhereA == elsewhereB:
		return cmp.Compare(createdA, createdB)
	case elsewhereA:
		return -1
	default:
		return 1
	}
}

// Load gives the checkpoint that was saved to a file, in the kind of sandbox that took it.
func (s *Store) Load(path string) *call.Call {
	if microvm.IsArchive(path) {
		return s.fleet.Load(path)
	}
	return s.Engine().Load(path)
}

// Collect is engine.Engine's. Each microVM collects by itself.
func (s *Store) Collect() *call.Call { return s.Engine().Collect() }

// Usage gives a driver.Usage.
func (s *Store) Usage() *call.Call {
	return then(s.Engine().Usage(), func(_ context.Context, value any) (any, error) {
		local, _ := value.(driver.Usage)
		usage := driver.Usage{Total: local.Total, Checkpoints: map[string]driver.Size{}, Damaged: map[string]string{}}
		maps.Copy(usage.Checkpoints, local.Checkpoints)
		maps.Copy(usage.Damaged, local.Damaged)
		s.fleet.AddUsage(&usage)
		return usage, nil
	})
}

// RemoveDamaged removes a persisted checkpoint that Usage lists as damaged.
func (s *Store) RemoveDamaged(id string) *call.Call {
	if found, err := s.fleet.RemoveDamaged(id); found {
		return call.Finished(nil, err)
	}
	return s.Engine().RemoveDamaged(id)
}
