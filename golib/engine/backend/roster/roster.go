// Package roster tells other programs which sandboxes a backend has.
//
// Nothing is written or measured until one asks, by connecting to a socket in the backend's run directory. It sends
// nothing. It gets lines of JSON: the entries, and then a report on each. Releases share a store, so names there stay.
package roster

import (
	"context"
	"maps"
	"slices"
	"sync"
	"time"

	"deltabox/golib/api"
)

// Measure fails with fault.SandboxClosed once the sandbox has no processes.
type Measure func(context.Context) (api.Footprint, error)

// Roster is safe for concurrent use. The zero value is empty.
type Roster struct {
	InMicrovms bool

	mu      sync.Mutex // guards entries
	entries map[*entry]struct{}
}

type entry struct {
	ID        string    `json:"id"`
	Created   time.Time `json:"created"`
	InMicrovm bool      `json:"inMicrovm"`
	measure   Measure
}

type report struct {
	Index     int   `json:"index"`
	Ended     bool  `json:"ended"`
	Measured  bool  `json:"measured"`
	Memory    int64 `json:"memory"`
	Disk      int64 `json:"disk"`
	Processes int64 `json:"processes"`
}

// Add lists a new sandbox until remove is called.
func (r *Roster) Add(id string, measure Measure) (remove func()) {
	added := &entry{id, time.Now(), r.InMicrovms, measure}
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.entries == nil {
		r.entries = map[*entry]struct{}{}
	}
	r.entries[added] = struct{}{}
	return func() {
		r.mu.Lock()
		defer r.mu.Unlock()
		delete(r.entries, added)
	}
}

func (r *Roster) all() []*entry {
	r.mu.Lock()
	defer r.mu.Unlock()
	return slices.Collect(maps.Keys(r.entries))
}
