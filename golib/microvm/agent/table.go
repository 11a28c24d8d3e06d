package agent

import (
	"maps"
	"slices"
	"sync"
)

// table holds values under the ids that the host has given them. The zero value is ready.
type table[Value any] struct {
	mu     sync.Mutex // guards the rest
	values map[string]Value
	sealed func(Value)
}

func (t *table[Value]) put(id string, value Value) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.sealed != nil {
		t.sealed(value)
		return
	}
	if t.values == nil {
		t.values = map[string]Value{}
	}
	t.values[id] = value
}

func (t *table[Value]) get(id string) (Value, bool) {
	t.mu.Lock()
	defer t.mu.Unlock()
	value, known := t.values[id]
	return value, known
}

func (t *table[Value]) ids() []string {
	t.mu.Lock()
	defer t.mu.Unlock()
	return slices.Collect(maps.Keys(t.values))
}

// remove passes the value, if there is one, to end.
func (t *table[Value]) remove(id string, end func(Value)) {
	t.mu.Lock()
	value, known := t.values[id]
	delete(t.values, id)
	t.mu.Unlock()
	if known {
		end(value)
	}
}

// seal ends every value, and those that calls in flight have yet to put.
func (t *table[Value]) seal(end func(Value)) {
	t.mu.Lock()
	defer t.mu.Unlock()
	for _, value := range t.values {
		end(value)
	}
	t.values, t.sealed = nil, end
}
