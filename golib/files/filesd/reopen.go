package filesd

import (
	"context"

	"golang.org/x/sys/unix"

	"deltabox/golib/fault"
	"deltabox/golib/files/copyout"
	"deltabox/golib/files/filesrpc"
	"deltabox/golib/files/identity"
	"deltabox/golib/files/openfiles"
	"deltabox/golib/sys/fsops"
)

// reopening puts the files that a checkpoint's processes have open for writing in a new upper directory.
type reopening struct {
	*lockedVolume
	baseID   filesrpc.ID
	previous *largeFiles // of the mounts that the processes come from, if any
	known    map[string]largeFile
}

// copyUpOpen comes before anything opens those files again.
func (s *Service) copyUpOpen(m *view, t *Tree) error {
	for index, v := range t.volumes {
		if len(v.OpenFiles.SideFiles)+len(v.OpenFiles.Writable) == 0 {
			continue
		}
		r := reopening{baseID: m.request.Base, known: map[string]largeFile{}}
		if m.request.Previous != 0 {
			previous, err := s.await(m.request.Previous)
			if err != nil {
				return err
			}
			r.previous = previous.large[index]
		}
		err := t.inVolume(index, func(l *lockedVolume) error {
			r.lockedVolume = l
			return r.run(v.OpenFiles)
		})
		if err != nil {
			return err
		}
		m.large[index].known.Store(&r.known)
	}
	return nil
}

func (r *reopening) run(open filesrpc.OpenFiles) error {
	beside := map[string]bool{}
	for _, file := range open.SideFiles {
		var err error
		if beside[file.Path] = true; len(file.Deltas) > 0 {
			err = r.placeChanged(file.Path, largeFile{side: open.SideDir, chain: file.Deltas, id: file.Identity})
		} else if file.Identity.Number != 0 {
			err = r.keep(file.Path, file.Identity)
		}
		if err != nil {
			return fsops.PathError("restore the open file", file.Path, err)
		}
	}
	for _, path := range open.Writable {
		if _, done := r.known[path]; done || beside[path] {
			continue
		}
		if err := r.placeUnchanged(path); err != nil {
			return fsops.PathError("copy the open file", path, err)
		}
	}
	return nil
}

func (r *reopening) origin(path string) (string, error) {
	return r.service.findOrigin(r.base, r.index, r.volumes[r.index].Layers, -1, path)
}

func (r *reopening) placeChanged(path string, f largeFile) (err error) {
	if f.origin, err = r.origin(path); err != nil {
		return err
	}
	if f.origin == "" {
		return fault.New(fault.CorruptCheckpoint, "the checkpoint's files are damaged: they lack the file's earlier state")
	}
	return r.place(path, f, r.service.takeHanded(r.previous, path))
}

// placeUnchanged is for a file that the stack shows as it should be.
func (r *reopening) placeUnchanged(path string) (err error) {
	s := r.service
	var f largeFile
	if handed := s.takeHanded(r.previous, path); handed != nil || s.hasLeftover(r.baseID, path) {
		if f.origin, err = r.origin(path); err != nil {
			return err
		}
		if original, err := identity.Stat(s.run.FD, f.origin); f.origin != "" && err == nil && original.Size >= largeFrom {
			f.id = r.mount.Identity(original)
			return r.place(path, f, handed)
		}
	}
	if _, err := r.copyUp(path, 0, identity.ToWrite); isOutOfReach(err) {
		return nil
	} else if err != nil {
		return err
	}
	if stat, err := fsops.Stat(r.upper, path); err != nil || !s.isLarge(path, &stat) {
		return nil //nolint:nilerr // it is then like any other file
	}
	if f.origin, err = r.origin(path); f.origin == "" {
		return err
	}
	return r.note(path, f)
}

// place takes the very file that has the version, or nil.
func (r *reopening) place(path string, f largeFile, handed *leftover) (err error) {
	if handed != nil {
		err = r.adopt(handed, path)
	} else {
		err = r.remake(path, f)
	}
	if err == nil {
		err = r.keep(path, f.id)
	}
	if err != nil {
		return err
	}
	return r.note(path, f)
}

func (r *reopening) remake(path string, f largeFile) error {
	s := r.service
	version, err := f.open(s.run.FD)
	if err != nil {
		return err
	}
	defer version.Close()
	left := s.takeLeftover(r.baseID, f.origin)
	if left == nil {
		return openfiles.Refill(r.root, r.upper, path, path, version)
	}
	if err = s.mend(left, version); err == nil {
		err = r.adopt(left, path)
	}
	if err != nil {
		fsops.Discard(context.Background(), s.run.FD, left.name)
	}
	return err
}

// note takes the stamp of a file that has a version.
func (r *reopening) note(path string, f largeFile) error {
	shown, err := statPath(r.root, path)
	if err != nil {
		return err
	}
	var stat unix.Stat_t
	if stat, err = fsops.Stat(r.upper, path); err != nil {
		return err
	}
	f.id, f.size, f.stamp = r.mount.Identity(shown), stat.Size, copyout.StampOf(&stat)
	f.doubtful = r.service.times.Doubts(f.stamp, false)
	r.known[path] = f
	return nil
}
