// Package history keeps the names and the ancestry of the checkpoints that a program has.
package history

import (
	"cmp"
	"iter"
	"maps"
	"slices"
	"sync"

	"golang.org/x/sync/semaphore"

	"deltabox/golib/driver"
	"deltabox/golib/engine/backend"
)

// The owners of a checkpoint that are no sandbox. Any other is the id of the sandbox that took it.
const (
	Loaded    = "loaded"
	Elsewhere = "elsewhere" // it was found among the persisted ones
)

// Metadata names this many of the nearest ancestors, and as many persisted ones beyond.
const namedAncestors = 32

// Tree is safe for concurrent use. Its lock is held only for bookkeeping.
type Tree struct {
	mu     sync.Mutex // guards the rest, and the private fields of its checkpoints
	live   map[string]*Checkpoint
	newest int64
}

// Checkpoint is one's place in a tree. It is a backend.History.
type Checkpoint struct {
	Name    string
	Created int64
	Owner   string
	// Family is shared by all that descend, in this program, from one new sandbox or one stored checkpoint.
	Family  string
	Backend backend.Backend
	// Contents must be set before it is added.
	Contents backend.Checkpoint
	// Recording is held while its record is written or removed.
	Recording *semaphore.Weighted

	tree      *Tree
	id, image string
	serial    int64 // orders this program's, even if the clock is set back

	parent *Checkpoint
	// foreign are the ancestors above the topmost parent, which other programs made. They are known by id.
	foreign             []string
	released, persisted bool
}

// New makes an empty tree.
func New() *Tree { return &Tree{live: map[string]*Checkpoint{}} }

// Prepare gives a checkpoint that nothing finds until it is added. parent may be nil or released.
func (t *Tree) Prepare(in backend.Backend, metadata driver.Metadata, owner string, parent *Checkpoint) *Checkpoint {
	family := owner
	if parent != nil {
		family = parent.Family
	} else if owner == Loaded || owner == Elsewhere {
		family = metadata.ID
	}
	return &Checkpoint{
		Family: family, Recording: semaphore.NewWeighted(1),
		Name: metadata.Name, Created: metadata.Created, Owner: owner, Backend: in, tree: t, id: metadata.ID, image: metadata.Image,
		serial: metadata.Created, parent: parent, foreign: metadata.Ancestors, persisted: owner == Elsewhere,
	}
}

// Add gives the checkpoint with that one's id: another, if there was one already.
func (t *Tree) Add(c *Checkpoint) *Checkpoint {
	t.mu.Lock()
	defer t.mu.Unlock()
	if known := t.live[c.id]; known != nil {
		return known
	}
	if c.Owner != Loaded && c.Owner != Elsewhere {
		t.newest = max(t.newest+1, c.Created)
		c.serial = t.newest
	}
	c.skipReleased()
	t.live[c.id] = c
	return c
}

// Get gives nil if no checkpoint has the id.
func (t *Tree) Get(id string) *Checkpoint {
	t.mu.Lock()
	defer t.mu.Unlock()
	return t.live[id]
}

// Named lists this program's checkpoints with that name, the newest first.
func (t *Tree) Named(name string) (named []*Checkpoint) {
	t.mu.Lock()
	defer t.mu.Unlock()
	for _, c := range t.live {
		if name != "" && c.Name == name && c.Owner != Elsewhere {
			named = append(named, c)
		}
	}
	slices.SortFunc(named, func(a, b *Checkpoint) int { return cmp.Compare(b.serial, a.serial) })
	return named
}

// All lists the checkpoints, oldest first.
func (t *Tree) All() []*Checkpoint {
	t.mu.Lock()
	defer t.mu.Unlock()
	return slices.SortedFunc(maps.Values(t.live), func(a, b *Checkpoint) int { return cmp.Compare(a.serial, b.serial) })
}

// ID is unique.
func (c *Checkpoint) ID() string { return c.id }

// skipReleased needs the lock. A persisted checkpoint that this program has let go of can be found again by its id.
func (c *Checkpoint) skipReleased() {
	for gone := c.parent; gone != nil && gone.released; gone = c.parent {
		if c.parent, c.foreign = gone.parent, gone.foreign; gone.persisted {
			c.parent, c.foreign = nil, append([]string{gone.id}, gone.ancestorIDs()...)
		}
	}
}

// Parent is the nearest ancestor that has not been released. If that is nil, foreign may name some.
func (c *Checkpoint) Parent() (parent *Checkpoint, foreign []string) {
	c.tree.mu.Lock()
	defer c.tree.mu.Unlock()
	c.skipReleased()
	return c.parent, c.foreign
}

// Ancestors gives the contents of those that this program has, the nearest first.
func (c *Checkpoint) Ancestors() iter.Seq[backend.Checkpoint] {
	return func(yield func(backend.Checkpoint) bool) {
		for above, _ := c.Parent(); above != nil && yield(above.Contents); {
			above, _ = above.Parent()
		}
	}
}

// Metadata describes the checkpoint to other programs.
func (c *Checkpoint) Metadata() driver.Metadata {
	c.tree.mu.Lock()
	defer c.tree.mu.Unlock()
	return driver.Metadata{ID: c.id, Name: c.Name, Created: c.Created, Ancestors: c.ancestorIDs(), Image: c.image}
}

func (c *Checkpoint) ancestorIDs() (ids []string) {
	const limit = 2 * namedAncestors
	for ; c.parent != nil && len(ids) < limit; c = c.parent {
		if above := c.parent; above.persisted || !above.released && len(ids) < namedAncestors {
			ids = append(ids, above.id)
		}
	}
	return append(ids, c.foreign[:min(len(c.foreign), limit-len(ids))]...)
}

// Status reports whether the checkpoint has been given up, and whether it was last known to have a record.
func (c *Checkpoint) Status() (released, persisted bool) {
	c.tree.mu.Lock()
	defer c.tree.mu.Unlock()
	return c.released, c.persisted
}

// SetPersisted notes whether it has a record.
func (c *Checkpoint) SetPersisted(persisted bool) {
	c.tree.mu.Lock()
	defer c.tree.mu.Unlock()
	c.persisted = persisted
}

// Forget takes the checkpoint out of the tree, if it was ever added. A second call does nothing.
func (c *Checkpoint) Forget() {
	c.tree.mu.Lock()
	defer c.tree.mu.Unlock()
	if !c.released {
		c.released = true
		c.skipReleased()
		delete(c.tree.live, c.id)
	}
}
