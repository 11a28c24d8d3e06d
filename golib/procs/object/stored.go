package object

import (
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

func (c contents) store(w *blocks.Writer) (blocks.File, error) {
	tree := w.NewTree()
	for _, k := range c.chunks {
		for i := range k.pages {
			if offset, data := c.dataOf(k, i); data != nil {
				if err := tree.PutRange(offset, data); err != nil {
					return blocks.File{}, err
				}
			}
		}
	}
	root, err := tree.Finish()
	return blocks.File{Size: c.size, Blocks: root}, err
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
