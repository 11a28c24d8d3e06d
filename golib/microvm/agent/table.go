package agent

import (
	"maps"
	"slices"
	"sync"
)

// table holds values under the names that the host has given them. The zero value is ready.
type table[Key comparable, Value any] struct {
	mu     sync.Mutex // guards the rest
	values map[Key]Value
	sealed func(Value)
}

func (t *table[Key, Value]) put(key Key, value Value) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.sealed != nil {
		t.sealed(value)
		return
	}
	if t.values == nil {
		t.values = map[Key]Value{}
	}
	t.values[key] = value
}

func (t *table[Key, Value]) get(key Key) (Value, bool) {
	t.mu.Lock()
	defer t.mu.Unlock()
	value, known := t.values[key]
	return value, known
}

func (t *table[Key, Value]) keys() []Key {
	t.mu.Lock()
	defer t.mu.Unlock()
	return slices.Collect(maps.Keys(t.values))
}

// remove passes the value, if there is one, to end.
func (t *table[Key, Value]) remove(key Key, end func(Value)) {
	t.mu.Lock()
	value, known := t.values[key]
	delete(t.values, key)
	t.mu.Unlock()
	if known {
		end(value)
	}
}

// seal ends every value, and those that calls in flight have yet to put.
func (t *table[Key, Value]) seal(end func(Value)) {
	t.mu.Lock()
	defer t.mu.Unlock()
	for _, value := range t.values {
		end(value)
	}
	t.values, t.sealed = nil, end
}
