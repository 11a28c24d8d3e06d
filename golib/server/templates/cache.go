package templates

import (
	"context"
	"maps"
	"slices"
	"sync"
	"time"

	"deltabox/golib/api"
	"deltabox/golib/fault"
)

// cacheLifetime is how long a checkpoint waits for its next use.
const cacheLifetime = time.Hour

// cache has checkpoints that could be made again, and are not persisted. It is safe for concurrent use.
type cache[T any] struct {
	limit int

	mu    sync.Mutex // guards byKey, and each one's used
	byKey map[string]*cached[T]
}

type cached[T any] struct {
	checkpoint api.Checkpoint
	value      T
	used       time.Time
	users      sync.WaitGroup
}

func newCache[T any](limit int) *cache[T] {
	return &cache[T]{limit: limit, byKey: map[string]*cached[T]{}}
}

// get gives one that is usable until ctx ends, or nil.
func (c *cache[T]) get(ctx context.Context, key string) *cached[T] {
	c.mu.Lock()
	found := c.byKey[key]
	if found != nil {
		found.lend(ctx)
	}
	c.mu.Unlock()
	if found == nil || isLost(found.checkpoint) {
		return nil
	}
	return found
}

func (one *cached[T]) lend(ctx context.Context) {
	one.used = time.Now()
	one.users.Add(1)
	context.AfterFunc(ctx, one.users.Done)
}

// isLost reports a checkpoint that died with the store's helper. To evict one that is on disk does nothing.
func isLost(checkpoint api.Checkpoint) bool {
	info, err := checkpoint.Describe()
	if err == nil && !info.Warm {
		_, err = checkpoint.Evict().Await()
	}
	return fault.Is(err, fault.CheckpointNotFound)
}

// put takes over a checkpoint.
func (c *cache[T]) put(key string, checkpoint api.Checkpoint, value T) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.drop(key); len(c.byKey) >= c.limit {
		c.drop(slices.MinFunc(slices.Collect(maps.Keys(c.byKey)), func(a, b string) int { return c.byKey[a].used.Compare(c.byKey[b].used) }))
	}
	c.byKey[key] = &cached[T]{checkpoint: checkpoint, value: value, used: time.Now()}
}

func (c *cache[T]) sweep() {
	c.mu.Lock()
	defer c.mu.Unlock()
	for key, one := range c.byKey {
		if time.Since(one.used) > cacheLifetime {
			c.drop(key)
		}
	}
}

func (c *cache[T]) drop(key string) {
	if one := c.byKey[key]; one != nil {
		delete(c.byKey, key)
		fault.Go(func() {
			one.users.Wait()
			_ = one.checkpoint.Release() // it never fails
		}, nil)
	}
}
