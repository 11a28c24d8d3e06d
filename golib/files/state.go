package files

import (
	"context"
	"slices"

	"deltabox/golib/driver"
	"deltabox/golib/files/filesrpc"
)

// layer is a counted directory of the helper. Bases and side files use only its id and its count.
type layer struct {
	id         filesrpc.ID
	key        string // if it was unpacked from the vault
	references int
	weight     int64
	// It has the changes of these steps of its volume's history. A sealed layer has one step.
	first, last int
	// merged are layers that do what this one and some before it do. It has a reference to each.
	merged  []*layer
	merging bool
	// failures counts the merges that ended with this layer and failed.
	failures int
}

func retain(l *layer) { l.references++ }

// release drops a reference. The caller holds mu.
func (f *Files) release(l *layer) {
	if l.references--; l.references > 0 {
		return
	}
	for _, merged := range l.merged {
		f.release(merged)
	}
	l.merged = nil
	if f.unpacked[l.key] == l {
		delete(f.unpacked, l.key)
	}
	f.discarded++
	if f.garbage = append(f.garbage, l.id); len(f.garbage) > 1 {
		return
	}
	f.background(func() {
		f.mu.Lock()
		ids := f.garbage
		f.garbage = nil
		f.mu.Unlock()
		_, err := filesrpc.Remove.Call(f.client, ids)
		warn(context.Background(), "remove layers", err)
		f.mu.Lock()
		defer f.mu.Unlock()
		f.removed += len(ids)
	})
}

// state is the files at one instant. It is never changed, and owns no reference by itself.
type state struct {
	base    *layer
	volumes []volume
	given   driver.Mounts
}

type volume struct {
	stack     stack
	pinned    []filesrpc.ID // layers that must stay themselves: a merge would reorder a half-read directory
	side      *layer
	openFiles filesrpc.OpenFiles
}

func (s state) each(visit func(*layer)) {
	visit(s.base)
	for _, v := range s.volumes {
		for _, l := range v.stack {
			visit(l)
		}
		if v.side != nil {
			visit(v.side)
		}
	}
}

// with is the state in which one volume is another.
func (s state) with(index int, v volume) state {
	s.volumes = slices.Clone(s.volumes)
	s.volumes[index] = v
	return s
}

// shortened is the same state in as few layers as the finished merges allow.
func (s state) shortened() state {
	s.volumes = slices.Clone(s.volumes)
	for i, v := range s.volumes {
		s.volumes[i].stack = v.stack.shortened(v.pinned)
	}
	return s
}

func (s state) mounts() filesrpc.MountRequest {
	mounts := filesrpc.MountRequest{Base: s.base.id, Volumes: make([]filesrpc.Volume, len(s.volumes)), Given: s.given}
	for i, v := range s.volumes {
		mounts.Volumes[i] = filesrpc.Volume{Layers: v.stack.ids(), OpenFiles: v.openFiles}
	}
	return mounts
}
