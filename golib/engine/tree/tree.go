// Package tree keeps a store's checkpoints: their names, their ancestry and how long their contents last.
package tree

import (
	"cmp"
	"crypto/rand"
	"encoding/hex"
	"maps"
	"slices"
	"sync"

	"deltabox/golib/engine/session"
	"deltabox/golib/fault"
)

// Owner tells apart the sandboxes that take checkpoints. Zero is none.
type Owner uint64

// Tree is safe for concurrent use. Its lock is held only for bookkeeping.
type Tree struct {
	free func(session.Contents)

	mu   sync.Mutex // guards the rest, and the mutable fields of its nodes
	live map[string]*Node
	last uint64
}

// Node is a checkpoint.
type Node struct {
	ID, Name string

	tree   *Tree
	owner  Owner
	serial uint64

	parent   *Node
	contents session.Contents
	users    int
	released bool
}

// New makes an empty tree. free gets the contents of a released checkpoint once nothing uses them.
func New(free func(session.Contents)) *Tree { return &Tree{free: free, live: map[string]*Node{}} }

// Add takes over contents as a new checkpoint. parent may be nil or released.
func (t *Tree) Add(name string, owner Owner, parent *Node, contents session.Contents) *Node {
	var id [8]byte
	_, _ = rand.Read(id[:]) // it never fails
	t.mu.Lock()
	defer t.mu.Unlock()
	t.last++
	node := &Node{
		ID: hex.EncodeToString(id[:]), Name: name,
		tree: t, owner: owner, serial: t.last, parent: nearestLive(parent), contents: contents,
	}
	t.live[node.ID] = node
	return node
}

// Find looks for an id, then for the newest checkpoint with that name: the owner's first, then anybody's.
func (t *Tree) Find(idOrName string, owner Owner) (*Node, error) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if node := t.live[idOrName]; node != nil {
		return node, nil
	}
	var best *Node
	for _, node := range t.live {
		if node.Name == "" || node.Name != idOrName {
			continue
		}
		own := node.owner == owner
		if best == nil || (own == (best.owner == owner) && node.serial > best.serial) || (own && best.owner != owner) {
			best = node
		}
	}
	if best == nil {
		return nil, fault.New(fault.CheckpointNotFound, "no checkpoint has the id or name %q", idOrName)
	}
	return best, nil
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

// Parent is the nearest ancestor that has not been released, or nil.
func (n *Node) Parent() *Node {
	n.tree.mu.Lock()
	defer n.tree.mu.Unlock()
	n.parent = nearestLive(n.parent)
	return n.parent
}

// Released reports whether the checkpoint has been given up.
func (n *Node) Released() bool {
	n.tree.mu.Lock()
	defer n.tree.mu.Unlock()
	return n.released
}

// Use keeps the contents alive until Done, even if the checkpoint is released meanwhile.
func (n *Node) Use() (session.Contents, error) {
	n.tree.mu.Lock()
	defer n.tree.mu.Unlock()
	if n.released {
		return session.Contents{}, fault.New(fault.CheckpointNotFound, "checkpoint %s has been released", n.ID)
	}
	n.users++
	return n.contents, nil
}

// Done ends a Use.
func (n *Node) Done() { n.update(func() { n.users-- }) }

// Release gives the checkpoint up. A second call does nothing.
func (n *Node) Release() {
	n.update(func() {
		n.released, n.parent = true, nearestLive(n.parent)
		delete(n.tree.live, n.ID)
	})
}

func (n *Node) update(change func()) {
	n.tree.mu.Lock()
	change()
	var unused session.Contents
	if n.released && n.users == 0 {
		unused, n.contents = n.contents, unused
	}
	n.tree.mu.Unlock()
	if unused.State != nil {
		n.tree.free(unused)
	}
}

func nearestLive(node *Node) *Node {
	for node != nil && node.released {
		node = node.parent
	}
	return node
}
