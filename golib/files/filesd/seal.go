package filesd

import (
	"errors"
	"fmt"
	"slices"

	"golang.org/x/sys/unix"

	"deltabox/golib/driver"
	"deltabox/golib/fault/failpoint"
	"deltabox/golib/files/filesrpc"
	"deltabox/golib/files/layer"
	"deltabox/golib/files/openfiles"
	"deltabox/golib/sys/fsops"
)

// sealing is a seal that may yet be taken back.
type sealing struct {
	journals []layer.Journal // one for each volume
	fds      []int           // which they use
}

func (w *sealing) revert() (err error) {
	defer fsops.Close(w.fds...)
	for index := range w.journals {
		err = errors.Join(err, w.journals[index].Revert())
	}
	return err
}

func (s *Service) seal(request filesrpc.SealRequest) ([]filesrpc.Sealed, error) {
	m, err := s.await(request.View)
	if err != nil {
		return nil, err
	}
	open := make([][]driver.OpenFile, len(m.overlays))
	for _, file := range request.InUse.Files {
		if index, relative := m.base.volumeOf(file.Path); index >= 0 {
			file.Path = relative
			open[index] = append(open[index], file)
		}
	}
	work := &sealing{journals: make([]layer.Journal, len(m.overlays))}
	sealed := make([]filesrpc.Sealed, len(m.overlays))
	plans, err := s.planCopies(m, request, open)
	for index := 0; index < len(sealed) && err == nil; index++ {
		if id := request.First + filesrpc.ID(2*index); plans != nil {
			sealed[index], err = s.copyVolume(m, index, id, request.Copies[index].OpenFiles.SideDir, open[index], plans[index], work)
		} else {
			sealed[index], err = s.sealVolume(m, index, id, open[index], work)
		}
	}
	if err == nil {
		err = failpoint.Check("files-seal")
	}
	if err != nil {
		return nil, fmt.Errorf("seal the sandbox's files: %w", errors.Join(err, work.revert()))
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	if m.sealed != nil {
		fsops.Close(m.sealed.fds...) // the view stayed on its mounts at the last checkpoint
	}
	m.sealed = work
	return sealed, nil
}

func writable(open []driver.OpenFile) (paths []string) {
	for _, file := range open {
		if file.Writable {
			paths = append(paths, file.Path)
		}
	}
	return paths
}

func (s *Service) sealVolume(m *view, index int, id filesrpc.ID, open []driver.OpenFile, work *sealing) (filesrpc.Sealed, error) {
	state, mounted := m.request.Volumes[index], m.overlays[index]
	sealed := filesrpc.Sealed{InUse: len(open) > 0, Switchable: s.mounter.Switchable, OpenFiles: filesrpc.OpenFiles{Writable: writable(open)}}
	journal := &work.journals[index]
	names, attributes, changed, err := mounted.Changes()
	if err != nil {
		return sealed, err
	}
	layers, top := state.Layers, -1
	var upper *layerFiles
	var small []string
	large := &largeSurvey{view: m, service: s, index: index, layers: layers, open: open, kept: map[string]largeFile{}}
	if changed {
		mounted.ForbidReuse()
		if err := mounted.Flush(); err != nil {
			return sealed, err
		}
		if small, err = large.sortOut(id+1, journal); err != nil {
			return sealed, err
		}
		if upper, err = m.tree.listFiles(index, mounted.Upper); err != nil {
			return sealed, err
		}
		journal.Add(func() error { // a rename has changed the times of some files, and the layer has taken their inodes
			s.forget(dirName(id))
			return upper.keepAll()
		})
		if top, err = fsops.MakeDir(s.run.FD, dirName(id)); err != nil {
			return sealed, err
		}
		work.fds = append(work.fds, top)
		// Not RemoveAll: if a step cannot be taken back, the files are at least still there.
		journal.Add(func() error { return unix.Unlinkat(s.run.FD, dirName(id), unix.AT_REMOVEDIR) })
		if err := layer.Seal(mounted.Upper, names, attributes, top, journal); err != nil {
			return sealed, err
		}
		layers, sealed.Layer = slices.Concat([]filesrpc.ID{id}, layers), id
	}

	if len(open) > 0 {
		stack, err := layer.OpenStack(s.run.FD, m.base.lowers(index, layers))
		if err != nil {
			return sealed, err
		}
		defer stack.Close()
		if changed && !sealed.Switchable && len(sealed.OpenFiles.Writable) > 0 { // DeltaFS copies a file only when it is written
			extraction := openfiles.Extraction{
				Run: s.run.FD, Top: top, Stack: stack, Journal: journal, SharesBlocks: s.reflink,
				Previous: state.OpenFiles, PreviousSide: dirName(state.OpenFiles.SideDir), Side: dirName(id + 1), Trash: mounted.Trash(),
				Identities: upper.identities(), Volume: m.base.volumes[index].identities,
			}
			if sealed.OpenFiles.SideFiles, err = extraction.Extract(small); err != nil {
				return sealed, err
			}
			for path := range large.kept {
				name, err := extraction.Discard(path)
				if err != nil {
					return sealed, err
				}
				journal.Add(s.handOver(m.large[index], path, name))
			}
			sealed.OpenFiles.SideFiles = append(sealed.OpenFiles.SideFiles, large.sideFiles()...)
			if len(sealed.OpenFiles.SideFiles) > 0 {
				sealed.OpenFiles.SideDir = id + 1
			}
		}
		pinned, err := openfiles.Pins(stack, open, sealed.Switchable)
		if err != nil {
			return sealed, err
		}
		for _, place := range pinned {
			if place < len(layers) {
				sealed.Pinned = append(sealed.Pinned, layers[place])
			}
		}
	}
	if changed {
		sealed.Weight, err = upper.recordSealed(dirName(id), top, sealed.OpenFiles.Writable)
	}
	return sealed, err
}

// switchVolume puts a volume's overlay on the layer that has just been sealed. That seal can no longer be taken back.
func (s *Service) switchVolume(request filesrpc.SwitchRequest) error {
	m, err := s.await(request.View)
	if err == nil {
		err = failpoint.Check("files-switch")
	}
	if err == nil {
		err = m.overlays[request.Index].Switch(m.base.lowers(request.Index, request.Volume.Layers))
	}
	if err != nil {
		return err
	}
	s.mu.Lock()
	m.request.Volumes[request.Index], m.sealed.journals[request.Index] = request.Volume, layer.Journal{}
	m.manifests[request.Index] = nil
	s.mu.Unlock()
	root, top, err := m.tree.rootsOf(request.Index, m.overlays[request.Index].Root)
	if err != nil {
		return err
	}
	return m.tree.shown[request.Index].Renew(root, top)
}

// unseal puts a view's changes back in its upper directories. Its mounts never notice that they were gone.
func (s *Service) unseal(id driver.ViewID) error {
	m, err := s.await(id)
	if err != nil {
		return err
	}
	s.mu.Lock()
	work := m.sealed
	m.sealed = nil
	s.mu.Unlock()
	if work == nil {
		return nil
	}
	return work.revert()
}
