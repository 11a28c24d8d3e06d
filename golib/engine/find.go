package engine

import (
	"slices"

	"deltabox/golib/api"
	"deltabox/golib/driver"
	"deltabox/golib/engine/backend"
	"deltabox/golib/engine/history"
	"deltabox/golib/fault"
)

// Find looks for an id, and then for a name: by the sandbox's rules if that is not nil, and then among all.
func (e *Engine) Find(sandbox api.Sandbox, idOrName string) (api.CheckpointInfo, error) {
	var box *Sandbox
	if sandbox != nil {
		if box, _ = sandbox.(*Sandbox); box == nil || box.engine != e {
			return api.CheckpointInfo{}, fault.New(fault.CheckpointNotFound, "the sandbox belongs to another store")
		}
	}
	found, err := e.find(box, idOrName)
	if found == nil && err == nil {
		err = fault.New(fault.CheckpointNotFound, "no checkpoint has the id or name %q", idOrName)
	}
	if err != nil {
		return api.CheckpointInfo{}, err
	}
	return Checkpoint{e, found}.Describe()
}

// find and the functions under it give nil if there is none.
func (e *Engine) find(box *Sandbox, idOrName string) (found *history.Checkpoint, err error) {
	if driver.IsCheckpointID(idOrName) {
		if found, err = e.withID(idOrName, e.backends); found != nil || err != nil {
			return found, err
		}
	}
	if box != nil {
		if found, err = box.named(idOrName); found != nil || err != nil {
			return found, err
		}
	}
	return e.newestNamed(idOrName, e.backends)
}

func (e *Engine) withID(id string, among []backend.Backend) (*history.Checkpoint, error) {
	if found := e.history.Get(id); found != nil && !needsItsRecord(found) {
		return found, nil
	}
	for _, b := range among {
		if metadata, err := b.Metadata(id); err == nil {
			return e.adoptPersisted(b, metadata)
		} else if !fault.Is(err, fault.CheckpointNotFound) {
			return nil, err
		}
	}
	return nil, nil
}

// named looks among the sandbox's own, its ancestors, its family's and then all that it could go to.
func (b *Sandbox) named(name string) (*history.Checkpoint, error) {
	e, named := b.engine, b.engine.history.Named(name)
	if at := slices.IndexFunc(named, func(c *history.Checkpoint) bool { return c.Owner == b.id }); at >= 0 {
		return named[at], nil
	}
	families, seen := map[string]bool{b.id: true}, map[*history.Checkpoint]bool{} // an archive can name any ancestors
	for _, from := range []*history.Checkpoint{b.head.Load(), b.origin} {
		for c := from; c != nil && !seen[c]; c = e.parentOf(c) {
			if c.Name == name && name != "" && !(Checkpoint{e, c}).Released() {
				return c, nil
			}
			families[c.Family], seen[c] = true, true
		}
	}
	if at := slices.IndexFunc(named, func(c *history.Checkpoint) bool { return families[c.Family] }); at >= 0 {
		return named[at], nil
	}
	found, err := e.newestNamed(name, []backend.Backend{b.backend})
	if found != nil && e.openSandbox(found.Owner) != nil {
		return nil, fault.New(fault.CheckpointNotFound, "neither this sandbox nor its relatives have a checkpoint named %q. "+
			"The unrelated sandbox %s has one: to go there, pass its id, %s", name, found.Owner, found.ID())
	}
	return found, err
}

// newestNamed looks among this program's, and then among the persisted ones.
func (e *Engine) newestNamed(name string, among []backend.Backend) (*history.Checkpoint, error) {
	for _, c := range e.history.Named(name) {
		if slices.Contains(among, c.Backend) {
			return c, nil
		}
	}
	var newest driver.Metadata
	var in backend.Backend
	for _, b := range among {
		persisted, err := b.Named(name)
		if err != nil {
			return nil, err
		}
		for _, other := range persisted {
			if name != "" && (in == nil || other.Created > newest.Created) {
				newest, in = other, b
			}
		}
	}
	if in == nil {
		return nil, nil
	}
	return e.adoptPersisted(in, newest)
}

// parentOf gives the nearest ancestor that has not been released, whichever program made it.
func (e *Engine) parentOf(c *history.Checkpoint) *history.Checkpoint {
	parent, foreign := c.Parent()
	for i := 0; parent == nil && i < len(foreign); i++ {
		if parent = e.history.Get(foreign[i]); parent == nil {
			if metadata, err := c.Backend.Metadata(foreign[i]); err == nil {
				parent, _ = e.adoptPersisted(c.Backend, metadata)
			}
		}
	}
	return parent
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
	for _, b := range e.backends {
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
	for _, c := range e.kept() {
		all.Checkpoints = append(all.Checkpoints, Checkpoint{e, c})
	}
	return all, nil
}

func isNotPersisted(c *history.Checkpoint) bool {
	_, persisted := c.Status()
	return !persisted
}
