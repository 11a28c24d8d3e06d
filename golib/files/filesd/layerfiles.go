package filesd

import (
	"errors"
	"slices"
	"strings"

	"golang.org/x/sys/unix"

	"deltabox/golib/files/identity"
	"deltabox/golib/files/layer"
)

// layerFiles is what the stopped processes of a tree see of the files that are about to make a layer.
type layerFiles struct {
	tree  *Tree
	index int
	files []layerFile
}

type layerFile struct {
	identity.LayerFile
	id identity.Identity
}

// listFiles takes the upper directory of a volume.
func (t *Tree) listFiles(index, dir int) (*layerFiles, error) {
	s := &layerFiles{tree: t, index: index}
	return s, identity.WalkLayer(dir, t.overlays[index].Root, func(e identity.LayerFile) error {
		s.files = append(s.files, layerFile{e, t.shown[index].Identity(e.File)})
		return nil
	})
}

func (s *layerFiles) identities() identity.ByPath {
	identities := make(identity.ByPath, len(s.files))
	for i := range s.files {
		identities[s.files[i].Path] = s.files[i].id
	}
	return identities
}

// disturbed gives, by their own numbers, the files that a seal may have renamed or set aside, and their directories.
func (s *layerFiles) disturbed(open []string) map[uint64]bool {
	inodes, open := map[uint64]bool{}, slices.Sorted(slices.Values(open))
	anyDirectory := false
	for i := range s.files {
		f := &s.files[i]
		if _, isOpen := slices.BinarySearch(open, f.Path); isOpen || !strings.Contains(f.Path, "/") {
			inodes[f.Own], anyDirectory = true, anyDirectory || isOpen
		}
	}
	for i := 0; anyDirectory && i < len(s.files); i++ {
		if s.files[i].IsDir() {
			inodes[s.files[i].Own] = true
		}
	}
	return inodes
}

// recordSealed passes the identities on to the layer that the files have moved to, and gives its weight.
func (s *layerFiles) recordSealed(name string, top int, open []string) (weight int64, err error) {
	service, volume := s.tree.service, s.tree.base.volumes[s.index].identities
	entries, disturbed, renumbered := service.newEntries(volume, name), s.disturbed(open), false
	for i := range s.files {
		before := &s.files[i]
		f := before.File
		if f.Inode = before.Own; disturbed[before.Own] {
			f, err = statPath(top, before.Path)
			if errors.Is(err, unix.ENOENT) {
				if err = s.shareSetAside(before); err == nil {
					continue
				}
			}
			if err != nil {
				return 0, err
			}
		}
		if before.Path != identity.RootPath {
			weight += weightOf(f)
			if service.mounter.Switchable {
				// DeltaFS notes its number in a copy's attributes, which only files and directories can have.
				f.Inode, renumbered = before.Inode, renumbered || f.Type != unix.S_IFREG && !f.IsDir()
			}
		}
		if err := entries.Add(f, before.id); err != nil {
			return 0, err
		}
	}
	if renumbered {
		return weight, service.recordLayer(volume, name, name, s.identities())
	}
	return weight, nil
}

// shareSetAside is for an open file that is kept beside the layer. Each mount gets a copy, which shows its number.
func (s *layerFiles) shareSetAside(f *layerFile) error {
	if f.Inode != f.Own {
		return nil
	}
	return s.tree.shown[s.index].Share(f.File)
}

// weightOf shares a file's weight among its names.
func weightOf(f identity.File) int64 {
	weight := layer.Weight(&unix.Stat_t{Blocks: f.Blocks})
	if f.IsDir() {
		return weight
	}
	return weight / int64(f.Links)
}

// keepAll gives the files their identities again, after a seal has been taken back.
func (s *layerFiles) keepAll() error {
	return s.tree.inVolume(s.index, func(l *lockedVolume) (err error) {
		for i := range s.files {
			err = errors.Join(err, l.keep(s.files[i].Path, s.files[i].id))
		}
		return err
	})
}
