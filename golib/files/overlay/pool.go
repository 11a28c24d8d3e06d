package overlay

import (
	"slices"
	"strings"
	"time"

	"deltabox/golib/sys/fsops"
)

const (
	// ahead is how many slots, and how many overlays of each host directory, are made before they are needed.
	ahead = 3
	// maxReusable bounds a Reusable.
	maxReusable = 72
	// refillDelay keeps a replacement from competing, for the directory's lock and a processor, with the call that took one.
	refillDelay = 5 * time.Millisecond
)

// pool is overlays of one kind that are made in the background. Mounter.mu guards it.
type pool struct {
	ready   []*Overlay
	pending int
	dropped bool
}

func pop(from *[]*Overlay) (taken *Overlay) {
	if last := len(*from) - 1; last >= 0 {
		taken, *from = (*from)[last], (*from)[:last]
	}
	return taken
}

// take gives what is ready, or nil, and orders what the pool then lacks.
func (m *Mounter) take(from *pool, produce func() (*Overlay, error)) *Overlay {
	m.mu.Lock()
	defer m.mu.Unlock()
	taken := pop(&from.ready)
	due := time.Now().Add(refillDelay)
	for !m.closed && len(from.ready)+from.pending < ahead {
		from.pending++
		m.background.Add(func() {
			time.Sleep(time.Until(due))
			made, err := produce()
			m.mu.Lock()
			defer m.mu.Unlock()
			from.pending--
			if err == nil && from.dropped {
				m.background.Add(made.destroy)
			} else if err == nil { // else the call that finds none tries for itself, and reports
				from.ready = append(from.ready, made)
			}
		})
	}
	return taken
}

// Reusable keeps overlays of a host directory that nothing was written to, with their warm caches, to use again.
// Those caches miss the host's changes, so only the views of one base may share a Reusable. Mounter.mu guards it.
type Reusable struct {
	ready  []*Overlay
	closed bool
}

// MountUntouched is Mount for a host directory, its frozen copy or both, with no layers over them. reusable may be nil.
func (m *Mounter) MountUntouched(lowers []string, reusable *Reusable) (o *Overlay, err error) {
	lower := strings.Join(lowers, ":")
	m.mu.Lock()
	if reusable != nil {
		o = pop(&reusable.ready)
	}
	if m.untouched[lower] == nil {
		m.untouched[lower] = &pool{}
	}
	fresh := m.untouched[lower]
	m.mu.Unlock()
	mount := func() (*Overlay, error) { return m.Mount(lowers) }
	if o == nil {
		o = m.take(fresh, mount)
	}
	if o == nil {
		if o, err = mount(); err != nil {
			return nil, err
		}
	}
	o.reusable = reusable
	return o, nil
}

// CanMount reports whether the kernel takes a directory as a lower.
func (m *Mounter) CanMount(lower string) bool {
	o, err := m.Mount([]string{lower})
	if err == nil {
		o.Release()
	}
	return err == nil
}

// Forget drops the overlays that were made ahead on a directory.
func (m *Mounter) Forget(lower string) {
	m.mu.Lock()
	defer m.mu.Unlock()
	for lowers, made := range m.untouched {
		if !m.closed && slices.Contains(strings.Split(lowers, ":"), lower) {
			for _, o := range made.ready {
				m.background.Add(o.destroy)
			}
			made.ready, made.dropped = nil, true
			delete(m.untouched, lowers)
		}
	}
}

// ForbidReuse keeps the overlay from being used again: something may still refer to it, or its upper has been sealed.
func (o *Overlay) ForbidReuse() { o.noReuse.Store(true) }

// recycle reports whether an overlay that has no reference left was kept.
func (o *Overlay) recycle() bool {
	if o.reusable == nil || o.noReuse.Load() {
		return false
	}
	if _, _, changed, err := o.Changes(); changed || err != nil {
		return false
	}
	o.mounter.mu.Lock()
	defer o.mounter.mu.Unlock()
	if o.reusable.closed || len(o.reusable.ready) == maxReusable {
		return false
	}
	o.references.Store(1)
	o.reusable.ready = append(o.reusable.ready, o)
	return true
}

// Changes gives the names in the upper directory and its attributes, and whether they are new.
func (o *Overlay) Changes() (names []string, attributes fsops.Attributes, changed bool, err error) {
	if names, err = fsops.Names(o.Upper); err == nil {
		attributes, err = fsops.ReadAttributes(o.Upper)
	}
	return names, attributes, len(names) > 0 || !attributes.Same(o.initial), err
}

// Discard empties a Reusable for good.
func (m *Mounter) Discard(reusable *Reusable) {
	m.mu.Lock()
	defer m.mu.Unlock()
	for _, o := range reusable.ready {
		m.background.Add(o.destroy)
	}
	reusable.ready, reusable.closed = nil, true
}
