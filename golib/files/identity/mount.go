package identity

import "errors"

// Mount is a real device. That of a volume has entries of its own, for the files of its upper directory that
// stand for others.
type Mount struct {
	table  *Table
	volume *Volume // nil unless it is an overlay
	real   uint64
	place  place
	own    []place
	// originals are the inodes of lower files that the overlay goes on showing for their copies.
	originals map[uint64]bool
	users     int
}

// Attach has a device that is no volume's show as the one at a path, unless it shows as another already.
func (t *Table) Attach(path string, device uint64) (*Mount, error) {
	t.mu.Lock()
	defer t.mu.Unlock()
	e := entry{key: key{device: device}, number: t.deviceAt(path)}
	if path == "/proc" {
		e.flags = isProc
	}
	return t.attach(nil, e)
}

// Attach makes an overlay the volume's. top is the root of its first lower directory.
func (v *Volume) Attach(root, top File) (*Mount, error) {
	t := v.table
	t.mu.Lock()
	defer t.mu.Unlock()
	e := entry{key: key{device: root.Device}, flags: isVolume, number: v.device}
	if v.mixed {
		e.flags |= isMixed
	}
	m, err := t.attach(v, e)
	if err == nil && m.users == 1 {
		err = m.keepRoot(root, top)
	}
	return m, err
}

func (t *Table) attach(v *Volume, e entry) (*Mount, error) {
	m := t.mounts[e.device]
	if m == nil {
		e.since = t.now()
		p, err := t.hash.add(e)
		if err != nil {
			return nil, err
		}
		m = &Mount{table: t, volume: v, real: e.device, place: p, originals: map[uint64]bool{}}
		t.mounts[m.real] = m
	}
	m.users++
	t.users++
	return m, nil
}

// An overlay's root is its upper directory, whatever lies under it.
func (m *Mount) keepRoot(root, top File) error {
	id := m.volume.show(top, m.volume.find(top, m.since()))
	id.Number = rootNumber
	return m.keep(root, id, isLower)
}

// Renew is for an overlay that has taken its upper directory's files as a new layer.
func (m *Mount) Renew(root, top File) error {
	t := m.table
	t.mu.Lock()
	defer t.mu.Unlock()
	m.dropOwn()
	e := *t.hash.at(m.place)
	e.since = t.now()
	t.hash.set(m.place, e)
	return m.keepRoot(root, top)
}

// Release must come before the kernel can give the device to another mount. It accepts nil.
func (m *Mount) Release() {
	if m == nil {
		return
	}
	t := m.table
	t.mu.Lock()
	defer t.mu.Unlock()
	if m.users--; m.users == 0 {
		m.dropOwn()
		t.hash.remove(m.place)
		delete(t.mounts, m.real)
	}
	t.release()
}

func (m *Mount) dropOwn() {
	for _, p := range m.own {
		m.table.hash.remove(p)
	}
	m.own = nil
}

// Has reports whether a file is on this device.
func (m *Mount) Has(f File) bool { return f.Device == m.real }

func (m *Mount) since() int64 { return m.table.hash.at(m.place).since }

func (m *Mount) find(f File) place {
	if p := m.table.hash.find(key{m.real, f.Inode}, nil); p != 0 {
		return p
	}
	return m.volume.find(f, m.since())
}

// Identity gives what processes see of a file of the overlay.
func (m *Mount) Identity(f File) Identity {
	m.table.mu.Lock()
	defer m.table.mu.Unlock()
	return m.volume.show(f, m.find(f))
}

// Keep gives a file of the upper directory an identity. Its change time holds until the file changes.
func (m *Mount) Keep(f File, id Identity) error {
	m.table.mu.Lock()
	defer m.table.mu.Unlock()
	return m.keep(f, id, 0)
}

// KeepCopy is Keep for a file that the overlay shows under the inode of its original. own is the copy itself.
func (m *Mount) KeepCopy(shown, own File, id Identity) error {
	m.table.mu.Lock()
	defer m.table.mu.Unlock()
	m.originals[shown.Inode] = true
	return errors.Join(m.keep(shown, id, 0), m.keep(own, id, 0))
}

// KeepMerged is Keep for a directory that a lower layer has too.
func (m *Mount) KeepMerged(f File, id Identity) error {
	m.table.mu.Lock()
	defer m.table.mu.Unlock()
	return m.keep(f, id, isLower)
}

// IsMerged reports a directory of a lower layer, unless Keep has been called for it since.
func (m *Mount) IsMerged(f File) bool {
	m.table.mu.Lock()
	defer m.table.mu.Unlock()
	p := m.find(f)
	return f.IsDir() && p != 0 && m.table.hash.at(p).flags&isLower != 0
}

func (m *Mount) keep(f File, id Identity, flags uint32) error {
	h, e := m.table.hash, describe(key{m.real, f.Inode}, f, id, flags)
	if p := h.find(e.key, nil); p != 0 {
		h.set(p, e)
		return nil
	}
	p, err := h.add(e)
	if err == nil {
		m.own = append(m.own, p)
	}
	return err
}

// Share is for a file that was made in the upper directory, and whose number is about to pass to a copy.
// It goes on showing that here, but once it has gone, its inode shows another on any other mount.
func (m *Mount) Share(f File) error {
	t, v := m.table, m.volume
	t.mu.Lock()
	defer t.mu.Unlock()
	if !t.reusesInodes || m.originals[f.Inode] {
		return nil
	}
	here, p := m.find(f), v.find(f, m.since())
	id := v.show(f, here)
	if p != 0 && !isVacant(t.hash.at(p)) || id.Number != v.show(f, p).Number { // it does so already
		return nil
	}
	if here == p { // the mount has no entry of its own
		if err := m.keep(f, id, 0); err != nil {
			return err
		}
	}
	vacant := entry{key: v.key(f.Inode), number: t.freshNumber()}
	if p = t.hash.find(vacant.key, nil); p != 0 {
		t.hash.set(p, vacant)
		return nil
	}
	_, err := t.hash.add(vacant)
	return err
}

// IsNew reports whether a file is younger than the mount.
func (m *Mount) IsNew(f File) bool {
	m.table.mu.Lock()
	defer m.table.mu.Unlock()
	return f.Changed > m.since()
}

// IsPlainlyNew reports a file of the upper directory that shows its own change time, and so is ready for any change.
func (m *Mount) IsPlainlyNew(f File) bool {
	m.table.mu.Lock()
	defer m.table.mu.Unlock()
	p := m.find(f)
	if p == 0 || m.table.hash.at(p).flags&isKnown == 0 {
		return f.Changed > m.since()
	}
	e := m.table.hash.at(p)
	return e.flags&isLower == 0 && (f.Changed != e.realChanged || f.Changed == e.changed)
}

// Busy holds up the calls that look at the overlay's files, until the function that it gives is called.
func (m *Mount) Busy() (done func()) {
	toggle := func() {
		m.table.mu.Lock()
		defer m.table.mu.Unlock()
		e := *m.table.hash.at(m.place)
		e.flags ^= isBusy
		m.table.hash.set(m.place, e)
	}
	toggle()
	return toggle
}
