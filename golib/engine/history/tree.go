// Package history keeps the names and the ancestry of the checkpoints that a program has.
package history

import (
	"cmp"
	"crypto/rand"
	"encoding/hex"
	"maps"
	"slices"
	"sync"
	"time"

	"deltabox/golib/driver"
	"deltabox/golib/engine/cache"
)

// Owner tells apart the sandboxes that take checkpoints.
type Owner int64

// The owners that are no sandbox.
const (
	Program   Owner = 0  // it loaded the checkpoint
	Elsewhere Owner = -1 // it was found among the persisted ones
)

// A label names this many of the nearest ancestors, and as many persisted ones beyond.
const labelledAncestors = 32

// Tree is safe for concurrent use. Its lock is held only for bookkeeping.
type Tree struct {
	mu     sync.Mutex // guards the rest, and the mutable fields of its nodes
	live   map[string]*Node
	newest int64
}

// Node is a checkpoint.
type Node struct {
	ID, Name string
	Created  time.Time
	Image    string
	Item     *cache.Item
	Owner    Owner

	tree   *Tree
	serial int64 // orders this program's, even if the clock is set back

	parent *Node
	// elders are the ancestors above the topmost node, which other programs made. They are known by id.
	elders              []string
	released, persisted bool
}

// New makes an empty tree.
func New() *Tree { return &Tree{live: map[string]*Node{}} }

// NewLabel names a checkpoint that is being taken.
func NewLabel(name string) driver.Metadata {
	var id [8]byte
	_, _ = rand.Read(id[:]) // it never fails
	return driver.Metadata{ID: hex.EncodeToString(id[:]), Name: name, Created: time.Now().UnixNano()}
}

// Add gives the node with the label's id, which has the item unless it was there already. parent may be nil or released.
func (t *Tree) Add(label driver.Metadata, owner Owner, parent *Node, item *cache.Item) *Node {
	t.mu.Lock()
	defer t.mu.Unlock()
	if known := t.live[label.ID]; known != nil {
		return known
	}
	node := &Node{
		ID: label.ID, Name: label.Name, Created: label.Time(), Image: label.Image, Item: item, Owner: owner,
		tree: t, serial: label.Created, parent: parent, elders: label.Ancestors, persisted: owner == Elsewhere,
	}
	if owner > Program {
		t.newest = max(t.newest+1, label.Created)
		node.serial = t.newest
	}
	node.skipReleased()
	t.live[node.ID] = node
	return node
}

// Get gives nil if no checkpoint has the id.
func (t *Tree) Get(id string) *Node {
	t.mu.Lock()
	defer t.mu.Unlock()
	return t.live[id]
}

// Named gives the newest of this program's checkpoints with that name, the owner's first, or nil.
func (t *Tree) Named(name string, owner Owner) (best *Node) {
	t.mu.Lock()
	defer t.mu.Unlock()
	isOwn := func(node *Node) bool { return owner > Program && node.Owner == owner }
	for _, node := range t.live {
		if name == "" || node.Name != name || node.Owner == Elsewhere {
			continue
		}
		if best == nil || isOwn(node) == isOwn(best) && node.serial > best.serial || isOwn(node) && !isOwn(best) {
			best = node
		}
	}
	return best
}

// All lists the checkpoints, oldest first.
func (t *Tree) All() []*Node {
	t.mu.Lock()
	defer t.mu.Unlock()
	return slices.SortedFunc(maps.Values(t.live), func(a, b *Node) int { return cmp.Compare(a.serial, b.serial) })
}

// Len counts the checkpoints.
func (t *Tree) Len() int {
	t.mu.Lock()
	defer t.mu.Unlock()
	return len(t.live)
}

// skipReleased needs the lock. A persisted checkpoint that this program has let go of can be found again by its id.
func (n *Node) skipReleased() {
	for gone := n.parent; gone != nil && gone.released; gone = n.parent {
		if n.parent, n.elders = gone.parent, gone.elders; gone.persisted {
			n.parent, n.elders = nil, append([]string{gone.ID}, gone.ancestors()...)
		}
	}
}

// Parent is the nearest ancestor that has not been released. If that is nil, elders may name some.
func (n *Node) Parent() (parent *Node, elders []string) {
	n.tree.mu.Lock()
	defer n.tree.mu.Unlock()
	n.skipReleased()
	return n.parent, n.elders
}

// Label describes the checkpoint to other programs.
func (n *Node) Label() driver.Metadata {
	n.tree.mu.Lock()
	defer n.tree.mu.Unlock()
	return driver.Metadata{ID: n.ID, Name: n.Name, Created: n.Created.UnixNano(), Ancestors: n.ancestors(), Image: n.Image}
}

func (n *Node) ancestors() (ids []string) {
	const limit = 2 * labelledAncestors
	for ; n.parent != nil && len(ids) < limit; n = n.parent {
		if above := n.parent; above.persisted || !above.released && len(ids) < labelledAncestors {
			ids = append(ids, above.ID)
		}
	}
	return append(ids, n.elders[:min(len(n.elders), limit-len(ids))]...)
}

// Status reports whether the checkpoint has been given up, and whether it was last known to have a record.
func (n *Node) Status() (released, persisted bool) {
	n.tree.mu.Lock()
	defer n.tree.mu.Unlock()
	return n.released, n.persisted
}

// SetPersisted notes whether it has a record.
func (n *Node) SetPersisted(persisted bool) {
	n.tree.mu.Lock()
	defer n.tree.mu.Unlock()
	n.persisted = persisted
}

// Release takes the checkpoint out of the tree. A second call does nothing.
func (n *Node) Release() {
	n.tree.mu.Lock()
	defer n.tree.mu.Unlock()
	if !n.released {
		n.released = true
		n.skipReleased()
		delete(n.tree.live, n.ID)
	}
}
