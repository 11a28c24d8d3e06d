package filesd

import (
	"context"
	"errors"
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

// storedWalks has one for each of a volume's stored lists of identities.
func (s *Service) storedWalks(b *base, index int) (walks []walk) {
	names := b.ownBaseDirs(index)
	if b.image != nil {
		return []walk{s.layerWalk(names[0]), s.imageWalk(b.image)}
	}
	for _, name := range names {
		walks = append(walks, s.layerWalk(name))
	}
	return walks
}

func (s *Service) packTable(b *base, packed *PackedBase) error {
	packed.shim, packed.devices = b.table.Stored()
	packed.listed = map[string][]identity.List{}
	for index, v := range b.volumes {
		for _, files := range s.storedWalks(b, index) {
			identities := identity.ByPath{}
			if err := files.readInto(identities, v.identities); err != nil {
				return err
			}
			packed.listed[v.path] = append(packed.listed[v.path], identities.List())
		}
	}
	return nil
}

func (s *Service) unpackTable(b *base, packed *PackedBase, id filesrpc.ID) error {
	if err := s.addTable(b, packed.shim, packed.devices); err != nil {
		return err
	}
	for index, v := range b.volumes {
		walks, stored := s.storedWalks(b, index), packed.identities[v.path]
		for _, list := range packed.listed[v.path] {
			identities, err := list.ByPath()
			if err != nil {
				return err
			}
			stored = append(stored, identities)
		}
		for i := range min(len(walks), len(stored)) {
			if err := s.recordFiles(v.identities, dirName(id), walks[i], stored[i]); err != nil {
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
		err = s.disownHostsRoot(b, dirName(id))
	}
	if err == nil {
		err = s.recordLayer(b.volumes[index].identities, dirName(id), dirName(id), identities)
	}
	if err != nil {
		return err
	}
	return s.reserve(b, index, identities)
}

func (s *Service) admitSideFiles(base filesrpc.ID, index int, dir filesrpc.ID, all []filesrpc.SideFile) error {
	b, err := s.base(base)
	if err != nil || index < 0 {
		return fault.New(fault.CorruptCheckpoint, "the checkpoint is damaged: it has open files in no volume")
	}
	identities := identity.ByPath{}
	for _, file := range all {
		identities[file.Path] = file.Identity
	}
	return errors.Join(s.disownHostsRoot(b, dirName(dir)), s.reserve(b, index, identities))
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
