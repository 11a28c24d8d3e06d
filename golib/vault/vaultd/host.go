package vaultd

import (
	"deltabox/golib/driver"
	"deltabox/golib/files/frozen"
	"deltabox/golib/vault/blocks"
)

// HostFiles is the files driver with its frozen copies of the host's Python, which lie outside the vault.
type HostFiles[F any] interface {
	Files[F]
	// CheckHost says why the processes that were stored with some files cannot go on in a view of those.
	CheckHost(packed *F, view driver.ViewID) error
	// Hold keeps the copies that stored files lie on.
	Hold(v *blocks.Vault, packed *F, holder frozen.Holder) error
	// Sweep removes those that nothing needs.
	Sweep()
}

// holdHost has a stored checkpoint's copies last as long as a file does.
func (s *service[F, P]) holdHost(pin *blocks.Pin, holder frozen.Holder) error {
	m, err := s.read(pin)
	if err != nil {
		return err
	}
	return s.files.Hold(s.vault, &m.files, holder)
}

// pins is the holder that outlasts a kill of the helper.
func (s *service[F, P]) pins() frozen.Holder {
	return frozen.Holder{File: s.vault.PinsPath(), Kind: frozen.Program}
}
