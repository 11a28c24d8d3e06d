package identity

import "math"

// Volume is a stack of layers in all its states. It has an entry for each file of each layer, by the kernel's number.
//
// A number outlives the inode that first showed it, in that file's copies. So the inode gets a vacant entry,
// with a fresh number for the file that the kernel gives it to next.
type Volume struct {
	table  *Table
	device uint64
	mixed  bool
}

// Volume gives the one at a path. mixed says that some layer is on another file system than the store.
func (t *Table) Volume(path string, mixed bool) *Volume {
	t.mu.Lock()
	defer t.mu.Unlock()
	return &Volume{t, t.deviceAt(path), mixed}
}

func (v *Volume) key(inode uint64) key { return key{v.device | allMounts, inode} }

func isVacant(e *entry) bool { return e.flags == 0 }

// find is the shim's search. DeltaFS gives a file's copies its number, so there can be several entries.
func (v *Volume) find(f File, mounted int64) place {
	h, k := v.table.hash, v.key(f.Inode)
	if p := h.find(k, func(e *entry) bool { return e.since <= mounted && e.realChanged == f.Changed }); p != 0 {
		return p
	}
	return h.find(k, func(e *entry) bool { return e.since <= mounted })
}

// show is the shim's correction. p may be zero.
func (v *Volume) show(f File, p place) Identity {
	shown := Identity{f.Inode, f.Changed, f.Born}
	if p == 0 {
		if v.mixed && f.Inode&otherFileSystem != 0 {
			shown.Number ^= otherFileSystem
		} else if v.mixed {
			shown.Number ^= storeTag
		}
		return shown
	}
	e := v.table.hash.at(p)
	if shown.Number = e.number; e.flags&isKnown == 0 {
		return shown
	}
	// Each copy-up of a child changes a merged directory, unannounced, but leaves its modification time. A real change
	// to its entries sets both times, and the helper is told of any other.
	switch merged := f.IsDir() && e.flags&isLower != 0; {
	case (merged || f.Changed == e.realChanged) && f.Modified == e.realModified:
		shown.Changed = e.changed
	case merged && f.Modified < f.Changed:
		shown.Changed = max(f.Modified, e.changed)
	}
	if f.Born <= e.realChanged || e.flags&isLower != 0 {
		shown.Born = e.born
	}
	return shown
}

// Identity gives that of a layer's file.
func (v *Volume) Identity(f File) Identity {
	v.table.mu.Lock()
	defer v.table.mu.Unlock()
	return v.show(f, v.find(f, math.MaxInt64))
}

func describe(k key, f File, id Identity, flags uint32) entry {
	return entry{
		key: k, flags: isKnown | flags, number: id.Number,
		realChanged: f.Changed, realModified: f.Modified, changed: id.Changed, born: id.Born,
	}
}

// Layer is the entries of one directory.
type Layer struct {
	volume *Volume
	places []place
	linked map[uint64]bool // the files with several names
}

// NewLayer starts one. It holds the table until Forget.
func (v *Volume) NewLayer() *Layer {
	v.table.mu.Lock()
	defer v.table.mu.Unlock()
	v.table.users++
	return &Layer{volume: v, linked: map[uint64]bool{}}
}

// Add gives a file of the layer an identity, unless it has one under another name.
func (l *Layer) Add(f File, id Identity) (err error) {
	if f.Links > 1 && !f.IsDir() {
		if l.linked[f.Inode] {
			return nil
		}
		l.linked[f.Inode] = true
	}
	t, k := l.volume.table, l.volume.key(f.Inode)
	t.mu.Lock()
	defer t.mu.Unlock()
	p := t.hash.find(k, isVacant)
	if p != 0 {
		t.hash.set(p, describe(k, f, id, isLower))
	} else if p, err = t.hash.add(describe(k, f, id, isLower)); err != nil {
		return err
	}
	l.places = append(l.places, p)
	return nil
}

// Forget must come before the layer's files are removed.
func (l *Layer) Forget() {
	t := l.volume.table
	for _, p := range l.places {
		t.mu.Lock()
		e := t.hash.at(p)
		switch {
		case t.reusesInodes:
			t.hash.set(p, entry{number: t.freshNumber()})
		case e.number == e.inode || t.hash.find(e.key, func(other *entry) bool { return other != e }) != 0:
			t.hash.remove(p)
		default: // DeltaFS shows it for as long as it caches the file, whichever layer then has that
			t.hash.set(p, entry{number: e.number})
		}
		t.mu.Unlock()
	}
	t.Release()
}

// Reserve keeps new files from showing a number that has come from another table. Mounts that exist already
// are left as they are: one of them may have such a file, and none has the other.
func (v *Volume) Reserve(number uint64) (err error) {
	t := v.table
	t.mu.Lock()
	defer t.mu.Unlock()
	if v.mixed {
		number ^= storeTag
	}
	if number < rootNumber && t.hash.find(v.key(number), nil) == 0 {
		_, err = t.hash.add(entry{key: v.key(number), number: t.freshNumber(), since: t.now()})
	}
	return err
}
