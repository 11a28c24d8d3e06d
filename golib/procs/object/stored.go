package object

import (
	"sync/atomic"

	"deltabox/golib/vault/blocks"
	"deltabox/golib/vault/codec"
)

// Storing lets a schema store a Set, with the contents of its nameless files in the vault.
// Only encoding uses w, and only decoding uses r.
func Storing(schema *codec.Schema, w *blocks.Writer, r *blocks.Reader) {
	schema.Allow(storedTypes)
	codec.Convert(schema,
		func(c contents) (blocks.File, error) { return c.store(w) },
		func(file blocks.File) (contents, error) { return loadContents(r, file) })
}

// storedTypes has each type that the interfaces of a Set can hold, under its stored name, which must never change.
var storedTypes = map[string]any{
	"*object.counter":       &counter{},
	"*object.deadProcFile":  &deadProcFile{},
	"*object.deletedFile":   &deletedFile{},
	"*object.fifoEnd":       &fifoEnd{},
	"*object.foreign":       &foreign{},
	"*object.listing":       &listing{},
	"*object.memoryFile":    &memoryFile{},
	"*object.namedFile":     &namedFile{},
	"*object.pipeEnd":       &pipeEnd{},
	"*object.poller":        &poller{},
	"*object.processHandle": &processHandle{},
	"*object.signalReader":  &signalReader{},
	"*object.socket":        &socket{},
	"*object.terminalEnd":   &terminalEnd{},
	"*object.timer":         &timer{},
	"*object.viewFile":      &viewFile{},
	"*object.watcher":       &watcher{},
	"*object.heldLocks":     &heldLocks{},
	"*object.network":       &network{},
	"*object.signalling":    &signalling{},
	"*object.terminalSet":   &terminalSet{},
	"object.pollerEntries":  pollerEntries{},
	"object.ipcObjects":     ipcObjects{},
	"*object.messageQueue":  &messageQueue{},
	"*object.segment":       &segment{},
	"*object.semaphores":    &semaphores{},
}

// storedTree is a file in the vault that has some chunks.
type storedTree struct {
	blocks.File
	writer *blocks.Writer
	// hold is nil until the write has succeeded.
	hold atomic.Pointer[Hold]
}

// Hold keeps stored blocks until release is called. It gives false if they may have been freed or damaged.
type Hold func() (release func(), held bool)

// NoteStored lets later writes take over the blocks of the contents that a write has stored.
func (s *Set) NoteStored(w *blocks.Writer, hold Hold) {
	for _, k := range s.chunks {
		if tree := k.stored.Load(); tree != nil && tree.writer == w {
			tree.hold.Store(&hold)
		}
	}
}

// isWhole needs to hold the tree only for a moment, since nothing is freed during a write.
func (t *storedTree) isWhole() bool {
	if t == nil || t.hold.Load() == nil {
		return false
	}
	release, held := (*t.hold.Load())()
	if held {
		release()
	}
	return held
}

func (c contents) store(w *blocks.Writer) (file blocks.File, err error) {
	tree, whole := w.NewTree(), map[*storedTree]bool{}
	for rest := c.chunks; len(rest) > 0 && err == nil; {
		old, n := rest[0].stored.Load(), 1
		if _, known := whole[old]; !known {
			whole[old] = old.isWhole()
		}
		// The last block's length is the file's business, not the chunk's.
		fits := func(k *chunk) bool { return old.Size == c.size || k.offset+window <= min(old.Size, c.size) }
		if whole[old] && fits(rest[0]) {
			for n < len(rest) && rest[n].stored.Load() == old && rest[n].offset == rest[n-1].offset+window && fits(rest[n]) {
				n++
			}
			err = tree.Keep(old.Blocks, rest[0].offset/blocks.BlockSize, rest[n-1].span().end/blocks.BlockSize)
		} else {
			err = c.storeChunk(tree, rest[0])
		}
		rest = rest[n:]
	}
	if file.Size = c.size; err == nil {
		file.Blocks, err = tree.Finish()
	}
	if err != nil {
		return file, err
	}
	stored := &storedTree{File: file, writer: w}
	for _, k := range c.chunks {
		k.stored.Store(stored)
	}
	return file, nil
}

func (c *contents) storeChunk(tree *blocks.Tree, k *chunk) error {
	for i := range k.pages {
		if offset, data := c.dataOf(k, i); data != nil {
			if err := tree.PutRange(offset, data); err != nil {
				return err
			}
		}
	}
	return nil
}

func loadContents(r *blocks.Reader, file blocks.File) (contents, error) {
	c := contents{size: file.Size}
	var loaded int64
	err := r.Runs(file, func(offset int64, data []byte) error {
		loaded += int64(len(data))
		for len(data) > 0 {
			if start := offset - offset%window; len(c.chunks) == 0 || c.chunks[len(c.chunks)-1].offset != start {
				c.chunks = append(c.chunks, &chunk{offset: start})
			}
			n := min(int64(len(data)), window-offset%window)
			c.chunks[len(c.chunks)-1].put(offset, data[:n], nil)
			offset, data = offset+n, data[n:]
		}
		return checkContents(loaded)
	})
	return c, err
}
