package filesd

import (
	"context"
	"slices"

	"deltabox/golib/fault"
	"deltabox/golib/files/filesrpc"
	"deltabox/golib/files/ledger"
	"deltabox/golib/files/pack"
	"deltabox/golib/sys/fsops"
	"deltabox/golib/vault/blocks"
)

// ownBottoms leaves out a volume's host directory, whose files keep their numbers by themselves.
func (b *base) ownBottoms(index int) []string {
	bottoms := b.volumes[index].bottoms
	if index > 0 {
		return bottoms[:len(bottoms)-1]
	}
	return bottoms
}

func (s *Service) packTable(b *base, packed *PackedBase) error {
	packed.shim, packed.devices = b.table.Stored()
	packed.identities = map[string][]ledger.Ledger{}
	for index, v := range b.volumes {
		for _, name := range b.ownBottoms(index) {
			identities, err := s.readLedger(v.identities, name)
			if err != nil {
				return err
			}
			packed.identities[v.path] = append(packed.identities[v.path], identities)
		}
	}
	return nil
}

func (s *Service) unpackTable(b *base, packed *PackedBase, id filesrpc.ID) error {
	if err := s.addTable(b, packed.shim, packed.devices); err != nil {
		return err
	}
	for index, v := range b.volumes {
		bottoms, stored := b.ownBottoms(index), packed.identities[v.path]
		for i := range min(len(bottoms), len(stored)) {
			if err := s.enterLayer(v.identities, dirName(id), bottoms[i], stored[i]); err != nil {
				return err
			}
		}
		for _, identities := range stored {
			if err := s.reserve(b, index, identities); err != nil {
				return err
			}
		}
	}
	return nil
}

func (s *Service) unpackLayer(ctx context.Context, r *blocks.Reader, stored blocks.Ref, base filesrpc.ID, index int, id filesrpc.ID) error {
	b, err := s.base(base)
	if err != nil {
		return err
	}
	identities, err := pack.UnpackLayer(ctx, r, stored, s.run.FD, dirName(id))
	if err == nil {
		err = s.enterLayer(b.volumes[index].identities, dirName(id), dirName(id), identities)
	}
	if err != nil {
		return err
	}
	return s.reserve(b, index, identities)
}

func (s *Service) reserveHeld(base filesrpc.ID, index int, all []filesrpc.Held) error {
	b, err := s.base(base)
	if err != nil || index < 0 {
		return fault.New(fault.CorruptCheckpoint, "the checkpoint is damaged: it has open files in no volume")
	}
	identities := ledger.Ledger{}
	for _, held := range all {
		identities[held.Path] = held.Identity
	}
	return s.reserve(b, index, identities)
}

// reserve keeps the numbers of a stored directory from new files. One that is a host file's own stays that file's:
// another checkpoint may show it.
func (s *Service) reserve(b *base, index int, identities ledger.Ledger) error {
	v := b.volumes[index]
	hosts := v.bottoms[len(b.ownBottoms(index)):]
	for path, id := range identities {
		isHosts := func(host string) bool {
			stat, err := fsops.Stat(s.run.FD, host+"/"+path)
			return err == nil && stat.Ino == id.Number
		}
		if id.Number == 0 || slices.ContainsFunc(hosts, isHosts) {
			continue
		}
		if err := v.identities.Reserve(id.Number); err != nil {
			return err
		}
	}
	return nil
}
