package filesd

import (
	"context"
	"errors"
	"sync"
	"time"

	"deltabox/golib/fault/failpoint"
	"deltabox/golib/files/copyout"
	"deltabox/golib/files/filesrpc"
	"deltabox/golib/files/identity"
	"deltabox/golib/files/layer"
	"deltabox/golib/files/reserve"
	"deltabox/golib/sys/fsops"
)

// A small layer is only read while the sandbox is stopped. It is written a moment later, or by whatever needs it first.
// If that fails, it stays in memory, and each use tries again.

const (
	// draftDelay keeps the writing from competing with the end of the checkpoint, and with the sandbox's first answer.
	draftDelay = 4 * time.Millisecond
	maxDrafts  = 32
)

// roomForDraft is what the disk must have free. With less, the checkpoint itself finds out whether its layer fits.
var roomForDraft = reserve.Amount{Bytes: 64 << 20, Inodes: 4096}

// draft is a copied layer that has yet to be written.
type draft struct {
	*copyout.Draft
	volume     *identity.Volume
	identities identity.ByPath
	due        time.Time

	mu     sync.Mutex      // held while it is written
	hold   *identity.Layer // keeps the table; nil once it is written or dropped
	failed bool            // Service.mu guards it
}

// draftLayer reads the changes of a volume, and passes the identities of their files on.
func (t *Tree) draftLayer(index int, changes *copyout.Changes) (*draft, error) {
	d := &draft{volume: t.base.volumes[index].identities, identities: identity.ByPath{}}
	return d, t.inVolume(index, func(l *lockedVolume) (err error) {
		d.Draft, err = changes.Draft(func(path string, own uint64) error {
			f, err := statPath(l.root, path)
			if err != nil {
				return err
			}
			if d.identities[path] = l.mount.Identity(f); f.Inode != own || path == identity.RootPath {
				return nil
			}
			return l.mount.Share(f)
		})
		return err
	})
}

// addLayer writes a draft, at once unless it can wait.
func (s *Service) addLayer(id filesrpc.ID, d *draft) error {
	d.hold, d.due = d.volume.NewLayer(), time.Now().Add(draftDelay)
	canWait := d.Whole && reserve.Free(s.run.Path).Covers(roomForDraft)
	s.mu.Lock()
	for _, other := range s.drafts {
		canWait = canWait && !other.failed && len(s.drafts) < maxDrafts
	}
	s.drafts[id] = d
	s.mu.Unlock()
	if !canWait {
		return s.writeLayers(id)
	}
	time.AfterFunc(draftDelay, func() {
		s.background.Add(func() { warn("write a checkpoint's files", s.writeLayers(id)) })
	})
	return nil
}

func (s *Service) draftOf(id filesrpc.ID) *draft {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.drafts[id]
}

// writeLayers must come before any use of the directories of layers that no mount has had.
func (s *Service) writeLayers(ids ...filesrpc.ID) error {
	for _, id := range ids {
		if err := s.endDraft(id, s.writeDraft); err != nil {
			return err
		}
	}
	return nil
}

// dropDraft must come before the removal of a layer.
func (s *Service) dropDraft(id filesrpc.ID) {
	_ = s.endDraft(id, func(string, *draft) error { return nil })
}

func (s *Service) endDraft(id filesrpc.ID, end func(name string, d *draft) error) error {
	d := s.draftOf(id)
	if d == nil {
		return nil
	}
	d.mu.Lock()
	defer d.mu.Unlock()
	if d.hold == nil {
		return nil
	}
	err := end(dirName(id), d)
	if err == nil {
		d.hold.Forget()
		d.hold = nil
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	if d.failed = err != nil; !d.failed {
		delete(s.drafts, id)
	}
	return err
}

func (s *Service) writeDraft(name string, d *draft) error {
	top, err := fsops.MakeDir(s.run.FD, name)
	if err == nil {
		defer fsops.Close(top)
		err = errors.Join(d.Write(top), failpoint.Check("files-draft"))
	}
	if err == nil {
		err = s.recordLayer(d.volume, name, name, d.identities)
	}
	if err != nil {
		s.forget(name)
		fsops.Discard(context.Background(), s.run.FD, name)
	}
	return err
}

// writeSaved is writeLayers for all of some saved files.
func (s *Service) writeSaved(saved filesrpc.Saved) (err error) {
	for _, v := range saved.Volumes {
		for i := 0; i < len(v.Layers) && err == nil; i++ {
			err = s.writeLayers(v.Layers[i].ID)
		}
	}
	return err
}

// writeDrafts leaves any failure to the uses of that layer.
func (s *Service) writeDrafts() {
	for _, id := range s.draftIDs() {
		_ = s.writeLayers(id)
	}
}

func (s *Service) draftIDs() (ids []filesrpc.ID) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for id := range s.drafts {
		ids = append(ids, id)
	}
	return ids
}

// openStack opens some layers of a volume, and its base.
func (s *Service) openStack(b *base, index int, layers []filesrpc.ID) (layer.Dir, error) {
	if err := s.writeLayers(layers...); err != nil {
		return nil, err
	}
	return layer.OpenStack(s.run.FD, b.lowers(index, layers))
}
