package vaultd

import (
	"golang.org/x/sys/unix"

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

// holdAgain is for a record that no copy has a link to: its store may have been copied, or moved to another disk.
func (s *service[F, P]) holdAgain(pin *blocks.Pin, checkpoint string) {
	var stat unix.Stat_t
	if record := s.record(checkpoint); unix.Stat(record.File, &stat) == nil && stat.Nlink == 1 {
		_ = s.holdHost(pin, record) // damage is reported when the checkpoint is opened, and the next program tries again
	}
}

func (s *service[F, P]) record(checkpoint string) frozen.Holder {
	return frozen.Holder{File: s.vault.RecordPath(checkpoint), Kind: frozen.Record}
}

// pins is the holder that outlasts a kill of the helper.
func (s *service[F, P]) pins() frozen.Holder {
	return frozen.Holder{File: s.vault.PinsPath(), Kind: frozen.Program}
}
