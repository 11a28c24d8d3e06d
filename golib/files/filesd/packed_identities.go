package filesd

import (
	"context"
	"slices"

	"deltabox/golib/fault"
	"deltabox/golib/files/filesrpc"
	"deltabox/golib/files/identity"
	"deltabox/golib/files/pack"
	"deltabox/golib/sys/fsops"
	"deltabox/golib/vault/blocks"
)

// ownBaseDirs leaves out a volume's host directory, whose files keep their numbers by themselves.
func (b *base) ownBaseDirs(index int) []string {
	baseDirs := b.volumes[index].baseDirs
	if index > 0 {
		return baseDirs[:len(baseDirs)-1]
	}
	return baseDirs
}

func (s *Service) packTable(b *base, packed *PackedBase) error {
	packed.shim, packed.devices = b.table.Stored()
	packed.identities = map[string][]identity.ByPath{}
	for index, v := range b.volumes {
		for _, name := range b.ownBaseDirs(index) {
			identities, err := s.readIdentities(v.identities, name)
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
		baseDirs, stored := b.ownBaseDirs(index), packed.identities[v.path]
		for i := range min(len(baseDirs), len(stored)) {
			if err := s.recordLayer(v.identities, dirName(id), baseDirs[i], stored[i]); err != nil {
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
		err = s.recordLayer(b.volumes[index].identities, dirName(id), dirName(id), identities)
	}
	if err != nil {
		return err
	}
	return s.reserve(b, index, identities)
}

func (s *Service) reserveSideFiles(base filesrpc.ID, index int, all []filesrpc.SideFile) error {
	b, err := s.base(base)
	if err != nil || index < 0 {
		return fault.New(fault.CorruptCheckpoint, "the checkpoint is damaged: it has open files in no volume")
	}
	identities := identity.ByPath{}
	for _, file := range all {
		identities[file.Path] = file.Identity
	}
	return s.reserve(b, index, identities)
}

// reserve keeps the numbers of a stored directory from new files. One that is a host file's own stays that file's:
// another checkpoint may show it.
func (s *Service) reserve(b *base, index int, identities identity.ByPath) error {
	v := b.volumes[index]
	hosts := v.baseDirs[len(b.ownBaseDirs(index)):]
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
