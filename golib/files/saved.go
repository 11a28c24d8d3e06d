package files

import (
	"context"
	"slices"

	"deltabox/golib/driver"
	"deltabox/golib/fault"
	"deltabox/golib/files/filesrpc"
)

// Describe lends work the directories of saved files, to be packed.
func (f *Files) Describe(of driver.SavedFiles, work func(filesrpc.Saved) error) error {
	f.mu.Lock()
	source, err := f.own(of)
	if err != nil {
		f.mu.Unlock()
		return err
	}
	lent := f.newSavedFiles(source.state.shortened())
	saved := filesrpc.Saved{Base: filesrpc.SavedDir{ID: lent.state.base.id}, Given: lent.state.given}
	for _, v := range lent.state.volumes {
		volume := filesrpc.SavedVolume{OpenFiles: v.openFiles}
		for _, l := range v.stack {
			volume.Layers = append(volume.Layers,
				filesrpc.SavedDir{ID: l.id, Weight: l.weight, First: l.first, Last: l.last, Pinned: slices.Contains(v.pinned, l.id)})
		}
		saved.Volumes = append(saved.Volumes, volume)
	}
	f.mu.Unlock()
	defer lent.Release()
	return work(saved)
}

// own needs mu.
func (f *Files) own(of driver.SavedFiles) (*savedFiles, error) {
	source, ours := of.(*savedFiles)
	if !ours || source.files != f || source.released {
		return nil, fault.New(fault.CheckpointNotFound, "the checkpoint's files have been released")
	}
	return source, nil
}

// Unpack makes saved files from the outline of packed ones, and shares the directories that others have unpacked.
// unpack makes the rest, and gives for each volume of the base its place in the outline, or -1.
func (f *Files) Unpack(outline filesrpc.Saved, unpack func(filesrpc.Saved) ([]int, error)) (driver.SavedFiles, error) {
	f.unpacking.Lock()
	defer f.unpacking.Unlock()
	defer f.watchingPython(context.Background())()
	f.mu.Lock()
	all := state{base: f.layerFor(&outline.Base)}
	for i := range outline.Volumes {
		all.volumes = append(all.volumes, f.volumeFor(&outline.Volumes[i]))
	}
	all.each(retain)
	f.mu.Unlock()

	places, err := unpack(outline)

	f.mu.Lock()
	defer f.mu.Unlock()
	defer all.each(f.release)
	if err != nil {
		return nil, err
	}
	all.each(func(l *layer) {
		if l.key != "" {
			f.unpacked[l.key] = l
		}
	})
	placed := state{base: all.base, volumes: make([]volume, len(places)), given: outline.Given}
	for i, place := range places {
		if place >= 0 {
			placed.volumes[i] = all.volumes[place]
		}
	}
	return f.newSavedFiles(placed), nil
}

// MarkNew marks the directories of an outline that Unpack would have to make.
func (f *Files) MarkNew(outline *filesrpc.Saved) {
	f.mu.Lock()
	defer f.mu.Unlock()
	outline.Base.New = f.unpacked[outline.Base.Key] == nil
	for _, v := range outline.Volumes {
		for i := range v.Layers {
			v.Layers[i].New = f.unpacked[v.Layers[i].Key] == nil
		}
	}
}

func (f *Files) volumeFor(saved *filesrpc.SavedVolume) (v volume) {
	for i := range saved.Layers {
		l := f.layerFor(&saved.Layers[i])
		if v.stack = append(v.stack, l); saved.Layers[i].Pinned {
			v.pinned = append(v.pinned, l.id)
		}
	}
	if len(saved.OpenFiles.SideFiles) > 0 {
		v.side = &layer{id: f.newIDs(1)}
		saved.OpenFiles.SideDir = v.side.id
	}
	v.openFiles = saved.OpenFiles
	return v
}

func (f *Files) layerFor(dir *filesrpc.SavedDir) *layer {
	l := f.unpacked[dir.Key]
	if dir.New = l == nil; dir.New {
		l = &layer{id: f.newIDs(1), key: dir.Key, weight: dir.Weight, first: dir.First, last: dir.Last}
	}
	dir.ID = l.id
	return l
}
