package filesd

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"slices"
	"sync"

	"deltabox/golib/driver"
	"deltabox/golib/fault"
	"deltabox/golib/files/filesrpc"
	"deltabox/golib/files/identity"
	"deltabox/golib/files/layout"
	"deltabox/golib/files/pack"
	"deltabox/golib/sys/fsops"
	"deltabox/golib/sys/ids"
	"deltabox/golib/vault/blocks"
)

// Packed is saved files in the vault.
type Packed struct {
	base    packedDir      `stored:"base"` // leads to a PackedBase
	volumes []packedVolume `stored:"volumes"`
	given   driver.Mounts  `stored:"given"`
}

// packedDir is a base or a layer. Its token tells it from one with the same files and another history.
type packedDir struct {
	token string     `stored:"token"`
	tree  blocks.Ref `stored:"tree"`
}

func (d packedDir) key() string { return d.token + d.tree.String() }

// PackedBase is a base in the vault.
type PackedBase struct {
	root          blocks.Ref     `stored:"root"`
	system        blocks.Ref     `stored:"system"`
	hostPaths     []string       `stored:"hostPaths"`
	shown         []string       `stored:"shown"` // the host directories that they led to
	release       string         `stored:"release"`
	installPrefix string         `stored:"installPrefix"`
	copies        []packedFrozen `stored:"frozen"`

	// One on an image has root and these.
	image       string         `stored:"image"`
	imageSource string         `stored:"imageSource"`
	workspace   string         `stored:"workspace"`
	owner       ids.Owner      `stored:"owner"`
	gitOrigin   []byte         `stored:"gitOrigin"`
	points      []layout.Point `stored:"points"`
	// These are of its table. listed has, for each volume's path, those of each of its base directories that lies in the store.
	shim       []byte                       `stored:"shim"`
	devices    []string                     `stored:"devices"`
	listed     map[string][]identity.List   `stored:"listed"`
	identities map[string][]identity.ByPath `stored:"identities"` // in its place, in earlier releases
}

func (p *PackedBase) workspaceSettings() workspaceSettings {
	return workspaceSettings{cmp.Or(p.workspace, driver.Workspace), p.owner, p.gitOrigin}
}

type packedVolume struct {
	path      string              `stored:"path"`
	layers    []packedLayer       `stored:"layers"`
	side      blocks.Ref          `stored:"side"`
	sideFiles []filesrpc.SideFile `stored:"held"`
	open      []string            `stored:"open"`
	// links has the names of files with several, any of which may be open. Only a checkpoint with no identities has it.
	links [][]string `stored:"links"`
}

type packedLayer struct {
	packedDir `stored:"packedDir"`
	weight    int64 `stored:"weight"`
	first     int   `stored:"first"`
	last      int   `stored:"last"`
	pinned    bool  `stored:"pinned"`
}

// packedCopy says that a directory is in the vault already. It is pinned for as long as the directory lasts.
type packedCopy struct {
	token string
	pin   *blocks.Pin
	// system is the tree of this service's own system directory, if this is a base that lies on it.
	system blocks.Ref
}

// Pack stores saved files. A directory is read the first time only.
func (s *Service) Pack(w *blocks.Writer, saved filesrpc.Saved) (packed Packed, err error) {
	b, err := s.base(saved.Base.ID)
	if err == nil {
		err = s.writeSaved(saved)
	}
	if err != nil {
		return packed, err
	}
	var system blocks.Ref
	once := func(id filesrpc.ID, put func() (blocks.Ref, error)) (dir packedDir) {
		s.mu.Lock()
		known, is := s.packed[id]
		s.mu.Unlock()
		if is {
			return packedDir{known.token, known.pin.Ref}
		}
		if dir.token = rand.Text(); err == nil {
			dir.tree, err = put()
			noted := packedCopy{token: dir.token}
			if id == saved.Base.ID {
				noted.system = system
			}
			w.PinToo(dir.tree, func(pin *blocks.Pin) { s.notePacked(id, noted, pin) })
		}
		return dir
	}
	layer := func(index int, id filesrpc.ID) packedDir {
		return once(id, func() (blocks.Ref, error) {
			identities, err := s.readIdentities(b.volumes[index].identities, dirName(id))
			if err != nil {
				return blocks.Ref{}, err
			}
			return pack.PutLayer(w, s.run.FD, dirName(id), identities)
		})
	}
	packed.given = saved.Given
	packed.base = once(saved.Base.ID, func() (blocks.Ref, error) { return s.packBase(w, b, &system) })
	for i, v := range saved.Volumes {
		volume := packedVolume{path: b.volumes[i].path, sideFiles: v.OpenFiles.SideFiles, open: v.OpenFiles.Writable}
		for _, l := range v.Layers {
			volume.layers = append(volume.layers, packedLayer{layer(i, l.ID), l.Weight, l.First, l.Last, l.Pinned})
		}
		if side := v.OpenFiles.SideDir; side != 0 {
			volume.side = once(side, func() (blocks.Ref, error) { return pack.Put(w, s.run.FD, dirName(side)) }).tree
		}
		packed.volumes = append(packed.volumes, volume)
	}
	return packed, err
}

func (s *Service) notePacked(id filesrpc.ID, noted packedCopy, pin *blocks.Pin) {
	s.mu.Lock()
	defer s.mu.Unlock()
	noted.pin = pin
	s.packed[id] = noted
}

// packBase sets system if the base lies on the service's own.
func (s *Service) packBase(w *blocks.Writer, b *base, system *blocks.Ref) (blocks.Ref, error) {
	packed := PackedBase{workspace: b.workspace, owner: b.owner, gitOrigin: b.gitOrigin, points: b.given.points}
	dirs := b.volumes[0].baseDirs
	packTable := sync.OnceValue(func() error { return s.packTable(b, &packed) })
	describe := func(root blocks.Ref) (_ blocks.Ref, err error) {
		if packed.root = root; b.image != nil {
			packed.image, packed.imageSource = b.image.ID, b.image.Source
		} else {
			packed.hostPaths, packed.installPrefix, packed.shown, packed.release = b.hostPaths, b.installPrefix, shownOf(b.mounts), hostRelease()
			packed.copies = b.packFrozen()
			if packed.system, err = s.packSystem(w, dirs[1]); dirs[1] == systemName {
				*system = packed.system
			}
		}
		if err = errors.Join(err, packTable()); err != nil {
			return blocks.Ref{}, err
		}
		return w.PutDocument(nil, &packed)
	}
	fault.Go(func() { _ = packTable() }, nil) // meanwhile; describe gets its error
	defer func() { _ = packTable() }()
	return pack.PutWithin(w, s.run.FD, dirs[0], describe)
}

// packSystem takes the service's own from another base, if one has it. Nothing is collected during a write.
func (s *Service) packSystem(w *blocks.Writer, name string) (blocks.Ref, error) {
	var known blocks.Ref
	s.mu.Lock()
	for id := range s.bases {
		known = cmp.Or(known, s.packed[id].system)
	}
	s.mu.Unlock()
	if name == systemName && !known.IsZero() {
		return known, nil
	}
	return pack.Put(w, s.run.FD, name)
}

// Outline describes the saved files, for the engine to say which of their directories it has.
func (p *Packed) Outline() filesrpc.Saved {
	saved := filesrpc.Saved{Base: filesrpc.SavedDir{Key: p.base.key()}, Given: p.given}
	for _, v := range p.volumes {
		volume := filesrpc.SavedVolume{OpenFiles: filesrpc.OpenFiles{SideFiles: v.sideFiles, Writable: v.open}}
		for _, names := range v.links {
			volume.OpenFiles.Writable = append(volume.OpenFiles.Writable, names[:min(1, len(names))]...)
		}
		for _, l := range v.layers {
			volume.Layers = append(volume.Layers, filesrpc.SavedDir{Key: l.key(), Weight: l.weight, First: l.first, Last: l.last, Pinned: l.pinned})
		}
		saved.Volumes = append(saved.Volumes, volume)
	}
	return saved
}

// Unpack makes the directories of an outline that are marked new. This host may overlay other directories
// than the one that packed it, so it gives, for each volume of the base, its place in the outline or -1.
func (s *Service) Unpack(ctx context.Context, v *blocks.Vault, p *Packed, outline filesrpc.Saved, home string) (places []int, err error) {
	err = v.Read(func(r *blocks.Reader) error {
		made := func(dir filesrpc.SavedDir, from packedDir, unpack func() error) error {
			if !dir.New {
				return nil
			}
			pin, err := v.Pin(from.tree)
			if err != nil {
				return err
			}
			s.notePacked(dir.ID, packedCopy{token: from.token}, pin)
			return unpack()
		}
		err := made(outline.Base, p.base, func() error { return s.unpackBase(ctx, r, p, outline.Base.ID, home) })
		if err == nil {
			places, err = s.placeVolumes(p, outline.Base.ID)
		}
		for i, volume := range p.volumes {
			for j, l := range volume.layers {
				if dir := outline.Volumes[i].Layers[j]; err == nil {
					err = made(dir, l.packedDir, func() error { return s.unpackLayer(ctx, r, l.tree, outline.Base.ID, slices.Index(places, i), dir.ID) })
				}
			}
			if side := outline.Volumes[i].OpenFiles.SideDir; side != 0 && err == nil {
				err = errors.Join(pack.Unpack(ctx, r, volume.side, s.run.FD, dirName(side)), s.admitSideFiles(outline.Base.ID, slices.Index(places, i), side, volume.sideFiles))
			}
		}
		return err
	})
	return places, err
}

func anotherBase(format string, args ...any) error {
	return fault.New(fault.HostUnsupported, "the checkpoint was made on another base: "+format, args...)
}

func (s *Service) unpackBase(ctx context.Context, r *blocks.Reader, p *Packed, id filesrpc.ID, home string) error {
	var packed PackedBase
	if err := r.Document(p.base.tree, nil, &packed); err != nil {
		return err
	}
	if err := layout.CheckStored(packed.workspaceSettings().workspace, packed.points); err != nil {
		return err
	}
	dir, err := fsops.MakeDir(s.run.FD, dirName(id))
	if err != nil {
		return err
	}
	defer fsops.Close(dir)
	var made *base
	if packed.image != "" {
		if packed.owner.IsHostsRoot() {
			return fault.New(fault.CorruptCheckpoint, "the checkpoint is damaged: its workspace belongs to the host's root")
		}
		if made, err = s.reopenImageBase(&packed, dirName(id)+"/r"); err == nil {
			s.addBase(id, made) // whose removal closes the image
			err = errors.Join(pack.Unpack(ctx, r, packed.root, dir, "r"), s.disownHostsRoot(made, dirName(id)))
		}
		if err != nil {
			return err
		}
		return s.unpackTable(made, &packed, id)
	}
	made = &base{workspaceSettings: packed.workspaceSettings(), hostPaths: packed.hostPaths, installPrefix: packed.installPrefix}
	made.given = newGivenMounts(packed.points)
	defer s.addBase(id, made) // whose removal releases its copies
	shown, err := s.layOutAgain(ctx, home, made, &packed, p)
	if err != nil {
		return err
	}
	if err := errors.Join(pack.Unpack(ctx, r, packed.root, dir, "r"), pack.Unpack(ctx, r, packed.system, dir, "s")); err != nil {
		return err
	}
	if err := fsops.InDir(dir, "r", shown.MakeMountPoints); err != nil {
		return err
	}
	found := len(made.copies)
	if err := s.addVolumes(ctx, made, shown, dirName(id)+"/r", dirName(id)+"/s"); err != nil {
		return err
	}
	made.unpackedFrom, made.mismatch = p.base.key(), packed.mismatch(ctx, made)
	if len(made.copies) > found || made.mismatch != nil {
		s.forgetPacked(id) // what descends from it has another base than the stored one
	}
	return s.unpackTable(made, &packed, id)
}

func (s *Service) forgetPacked(id filesrpc.ID) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.packed[id].pin.Release()
	delete(s.packed, id)
}

func (s *Service) addBase(id filesrpc.ID, made *base) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.bases[id] = made
}

func (s *Service) placeVolumes(p *Packed, id filesrpc.ID) (places []int, err error) {
	b, err := s.base(id)
	if err != nil {
		return nil, err
	}
	for _, v := range b.volumes {
		places = append(places, slices.IndexFunc(p.volumes, func(packed packedVolume) bool { return packed.path == v.path }))
	}
	for i, v := range p.volumes {
		if len(v.layers) > 0 && !slices.Contains(places, i) {
			return nil, anotherBase("it has changes under %s, which sandboxes cannot write to here", v.path)
		}
	}
	return places, nil
}
