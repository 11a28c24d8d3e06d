package overlay

import (
	"time"

	"deltabox/golib/sys/fsops"
)

const (
	// ahead is how many slots, and how many overlays of each host directory, are made before they are needed.
	ahead = 3
	// maxUsed bounds a Used.
	maxUsed = 72
	// restockDelay keeps a replacement from competing, for the directory's lock and a processor, with the call that took one.
	restockDelay = 5 * time.Millisecond
)

// stock is like things that are made in the background. Yard.mu guards it.
type stock struct {
	ready   []*Overlay
	ordered int
}

func pop(from *[]*Overlay) (taken *Overlay) {
	if last := len(*from) - 1; last >= 0 {
		taken, *from = (*from)[last], (*from)[:last]
	}
	return taken
}

// take gives what is ready, or nil, and orders what the stock then lacks.
func (y *Yard) take(from *stock, produce func() (*Overlay, error)) *Overlay {
	y.mu.Lock()
	defer y.mu.Unlock()
	taken := pop(&from.ready)
	due := time.Now().Add(restockDelay)
	for !y.closed && len(from.ready)+from.ordered < ahead {
		from.ordered++
		y.background.Add(func() {
			time.Sleep(time.Until(due))
			made, err := produce()
			y.mu.Lock()
			defer y.mu.Unlock()
			from.ordered--
			if err == nil { // else the call that finds none tries for itself, and reports
				from.ready = append(from.ready, made)
			}
		})
	}
	return taken
}

// Used keeps overlays of a host directory that nothing was written to, with their warm caches, to use again.
// Those caches miss the host's changes, so only the views of one base may share a Used. Yard.mu guards it.
type Used struct {
	ready  []*Overlay
	closed bool
}

// MountPristine is Mount for a host directory with no layers over it. used may be nil.
func (y *Yard) MountPristine(lower string, used *Used) (o *Overlay, err error) {
	y.mu.Lock()
	if used != nil {
		o = pop(&used.ready)
	}
	if y.pristine[lower] == nil {
		y.pristine[lower] = &stock{}
	}
	fresh := y.pristine[lower]
	y.mu.Unlock()
	mount := func() (*Overlay, error) { return y.Mount([]string{lower}) }
	if o == nil {
		o = y.take(fresh, mount)
	}
	if o == nil {
		if o, err = mount(); err != nil {
			return nil, err
		}
	}
	o.used = used
	return o, nil
}

// CanMount reports whether MountPristine works.
func (y *Yard) CanMount(lower string) bool {
	y.mu.Lock()
	fresh := y.pristine[lower]
	proven := fresh != nil && len(fresh.ready) > 0
	y.mu.Unlock()
	if proven {
		return true
	}
	o, err := y.MountPristine(lower, nil)
	if err != nil {
		return false
	}
	y.mu.Lock()
	defer y.mu.Unlock()
	y.pristine[lower].ready = append(y.pristine[lower].ready, o)
	return true
}

// Spoil keeps the overlay from being used again: something may still refer to it, or its upper has been sealed.
func (o *Overlay) Spoil() { o.spoiled.Store(true) }

// recycle reports whether an overlay that has no reference left was kept.
func (o *Overlay) recycle() bool {
	if o.used == nil || o.spoiled.Load() {
		return false
	}
	if _, _, changed, err := o.Changes(); changed || err != nil {
		return false
	}
	o.yard.mu.Lock()
	defer o.yard.mu.Unlock()
	if o.used.closed || len(o.used.ready) == maxUsed {
		return false
	}
	o.references.Store(1)
	o.used.ready = append(o.used.ready, o)
	return true
}

// Changes gives the names in the upper directory and its attributes, and whether they are new.
func (o *Overlay) Changes() (names []string, attributes fsops.Attributes, changed bool, err error) {
	if names, err = fsops.Names(o.Upper); err == nil {
		attributes, err = fsops.ReadAttributes(o.Upper)
	}
	return names, attributes, len(names) > 0 || !attributes.Same(o.initial), err
}

// Discard empties a Used for good.
func (y *Yard) Discard(used *Used) {
	y.mu.Lock()
	defer y.mu.Unlock()
	for _, o := range used.ready {
		y.background.Add(o.destroy)
	}
	used.ready, used.closed = nil, true
}
