package blocks

// RecordPath is the file that lasts for as long as a checkpoint is persisted.
func (v *Vault) RecordPath(id string) string { return v.path(recordsDir, id) }

// PinsPath is the file that lasts for as long as this program's pins do. There must have been one.
func (v *Vault) PinsPath() string {
	v.pins.mu.Lock()
	defer v.pins.mu.Unlock()
	return v.pins.file.Name()
}
