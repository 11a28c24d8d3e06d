package engine

import (
	"slices"

	"deltabox/golib/api"
	"deltabox/golib/driver"
	"deltabox/golib/engine/backend"
	"deltabox/golib/engine/history"
	"deltabox/golib/fault"
)

// Find looks for an id, then for the newest checkpoint with that name: those of the sandbox, if it is not nil,
// then this program's, then the persisted ones. Those that the sandbox could go to come before all others.
func (e *Engine) Find(sandbox api.Sandbox, idOrName string) (api.CheckpointInfo, error) {
	var found *history.Checkpoint
	var err error
	if sandbox != nil {
		box, is := sandbox.(*Sandbox)
		if !is || box.engine != e {
			return api.CheckpointInfo{}, fault.New(fault.CheckpointNotFound, "the sandbox belongs to another store")
		}
		found, err = e.find(idOrName, box.id, []backend.Backend{box.backend})
	}
	if found == nil && err == nil {
		found, err = e.find(idOrName, "", e.Backends())
	}
	if found == nil && err == nil {
		err = fault.New(fault.CheckpointNotFound, "no checkpoint has the id or name %q", idOrName)
	}
	if err != nil {
		return api.CheckpointInfo{}, err
	}
	return Checkpoint{e, found}.Describe()
}

// find gives nil if there is none.
func (e *Engine) find(idOrName, sandbox string, among []backend.Backend) (*history.Checkpoint, error) {
	found := e.history.Get(idOrName)
	if found == nil {
		found = e.history.Named(idOrName, sandbox, among)
	}
	if found != nil && !needsItsRecord(found) {
		return found, nil
	}
	for _, b := range among {
		if metadata, err := b.Metadata(idOrName); err == nil {
			return e.adoptPersisted(b, metadata)
		} else if !fault.Is(err, fault.CheckpointNotFound) {
			return nil, err
		}
	}
	var newest driver.Metadata
	var in backend.Backend
	for _, b := range among {
		persisted, err := b.List()
		if err != nil {
			return nil, err
		}
		for _, other := range persisted {
			if idOrName != "" && other.Name == idOrName && (in == nil || other.Created > newest.Created) {
				newest, in = other, b
			}
		}
	}
	if in == nil {
		return nil, nil
	}
	return e.adoptPersisted(in, newest)
}

// needsItsRecord reports a checkpoint that is gone once another program removes its record.
func needsItsRecord(c *history.Checkpoint) bool {
	return c.Owner == history.Elsewhere && !c.Contents.Pinned()
}

func (e *Engine) adoptPersisted(in backend.Backend, metadata driver.Metadata) (c *history.Checkpoint, err error) {
	if c = e.history.Get(metadata.ID); c == nil {
		c = e.history.Prepare(in, metadata, history.Elsewhere, nil)
		if c.Contents, err = in.Persisted(c); err != nil {
			return nil, err
		}
		c = e.history.Add(c)
	}
	c.SetPersisted(true)
	return c, nil
}

// Checkpoints lists this program's and the persisted ones, oldest first.
func (e *Engine) Checkpoints() (all api.Checkpoints, _ error) {
	// Those that are persisted from here on are not in doubt, whatever the lists say.
	doubted := map[string]*history.Checkpoint{}
	for _, c := range slices.DeleteFunc(e.history.All(), isNotPersisted) {
		doubted[c.ID()] = c
	}
	for _, b := range e.Backends() {
		persisted, err := b.List()
		if err != nil {
			return all, err
		}
		for _, metadata := range persisted {
			if _, err := e.adoptPersisted(b, metadata); err == nil { // or it has just been removed
				delete(doubted, metadata.ID)
			}
		}
	}
	for id, c := range doubted { // another program has removed them, or they are damaged
		if _, err := c.Backend.Metadata(id); fault.Is(err, fault.CheckpointNotFound) {
			c.SetPersisted(false)
		}
		if needsItsRecord(c) {
			release(c)
		}
	}
	for _, c := range e.history.All() {
		all.Checkpoints = append(all.Checkpoints, Checkpoint{e, c})
	}
	return all, nil
}

func isNotPersisted(c *history.Checkpoint) bool {
	_, persisted := c.Status()
	return !persisted
}
