package identity

// Shown gives the device and the identity that the shim shows for a file of any mount, and whether that is a volume.
func (t *Table) Shown(f File) (device uint64, id Identity, inVolume bool) {
	t.mu.Lock()
	defer t.mu.Unlock()
	m := t.mounts[f.Device]
	if m == nil {
		return f.Device, Identity{f.Inode, f.Changed, f.Born}, false
	}
	if device = t.hash.at(m.place).number; m.volume == nil {
		return device, Identity{f.Inode, f.Changed, f.Born}, false
	}
	return device, m.volume.show(f, m.find(f)), true
}

// NeedsPreparing reports whether the shim would send a file to the helper before it moves or replaces it.
func (m *Mount) NeedsPreparing(f File) bool {
	m.table.mu.Lock()
	defer m.table.mu.Unlock()
	p := m.find(f)
	if p == 0 || m.table.hash.at(p).flags&isKnown == 0 {
		return !f.IsDir() && f.Changed <= m.since()
	}
	e := m.table.hash.at(p)
	if e.flags&isLower != 0 {
		return !f.IsDir()
	}
	return f.Changed == e.realChanged && f.Changed != e.changed
}
