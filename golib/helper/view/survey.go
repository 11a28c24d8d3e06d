package view

import (
	"errors"

	"golang.org/x/sys/unix"

	"deltabox/golib/helper/identity"
	"deltabox/golib/helper/view/layer"
	"deltabox/golib/helper/view/ledger"
)

// survey is what the stopped processes of a tree see of the files that are about to make a layer.
type survey struct {
	tree       *Tree
	index      int
	identities ledger.Ledger
	inodes     map[string]uint64 // as the overlay shows them
}

// survey takes the upper directory of a volume, or a copy of a part of it.
func (t *Tree) survey(index, dir int) (*survey, error) {
	s := &survey{tree: t, index: index, identities: ledger.Ledger{}, inodes: map[string]uint64{}}
	return s, ledger.Walk(dir, t.overlays[index].Root, func(path string, f identity.File) error {
		s.identities[path], s.inodes[path] = t.shown[index].Identity(f), f.Inode
		return nil
	})
}

// enterSealed passes the identities on to the layer that the files have moved to, and gives its weight.
func (s *survey) enterSealed(name string, top int) (weight int64, err error) {
	service, volume := s.tree.service, s.tree.base.volumes[s.index].identities
	add, renumbered := adding(service.newEntries(volume, name), volume, s.identities), false
	err = ledger.Walk(top, top, func(path string, f identity.File) error {
		share := int64(f.Links)
		if f.IsDir() {
			share = 1
		}
		if path != ledger.Root {
			weight += layer.Weight(&unix.Stat_t{Blocks: f.Blocks}) / share
		}
		if service.yard.Switchable && path != ledger.Root {
			// DeltaFS notes its number in a copy's attributes, which only files and directories can have.
			f.Inode, renumbered = s.inodes[path], renumbered || f.Type != unix.S_IFREG && !f.IsDir()
		}
		return add(path, f)
	})
	if err == nil && renumbered {
		err = service.enterLayer(volume, name, name, s.identities)
	}
	return weight, err
}

// enterCopied passes the identities on to a layer of copies, while the files stay where they are.
func (s *survey) enterCopied(name string) error {
	return s.tree.inVolume(s.index, func(l *lifting) error {
		for path, inode := range s.inodes {
			own, err := statPath(l.upper, path)
			if err == nil && own.Inode == inode && path != ledger.Root {
				err = l.mount.Share(own)
			}
			if err != nil && !errors.Is(err, unix.ENOENT) {
				return err
			}
		}
		return l.service.enterLayer(l.base.volumes[l.index].identities, name, name, s.identities)
	})
}

// keepAll gives the files their identities again, after a seal has been taken back.
func (s *survey) keepAll() error {
	return s.tree.inVolume(s.index, func(l *lifting) (err error) {
		for path, id := range s.identities {
			err = errors.Join(err, l.keep(path, id))
		}
		return err
	})
}
