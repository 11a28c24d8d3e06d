package files

import (
	"context"
	"slices"

	"deltabox/golib/driver"
	"deltabox/golib/fault"
	"deltabox/golib/files/filesrpc"
)

// seal is a driver.Seal. It has references to its state until it ends.
type seal struct {
	ctx   context.Context // only for the log
	view  *view
	from  *mounts
	state state
	next  *mounts // nil if none are needed
	// copied says that the new layers are copies, and that the processes stay. next, if any, is then only for the saved processes.
	copied  bool
	changed bool
	ended   bool
}

func (v *view) Seal(ctx context.Context, inUse driver.InUse) (driver.Seal, error) {
	f := v.files
	from, err := v.current()
	if err != nil {
		return nil, err
	}
	if err := ctx.Err(); err != nil {
		return nil, err
	}
	f.mu.Lock()
	request := filesrpc.SealRequest{View: from.id, First: f.newIDs(2 * len(from.state.volumes)), InUse: inUse}
	request.Copies = from.copied.mounts().Volumes
	f.mu.Unlock()
	sealed, err := filesrpc.Seal.Call(f.client.For(ctx), request)
	if err != nil {
		return nil, err
	}

	f.mu.Lock()
	s := &seal{ctx: ctx, view: v, from: from, state: from.state, copied: sealed[0].Copied}
	if s.copied {
		s.state = from.copied
	}
	s.state = s.state.after(sealed)
	s.changed = slices.ContainsFunc(sealed, func(result filesrpc.Sealed) bool { return result.Layer != 0 })
	s.state.each(retain)
	if err := s.makeRoom(ctx, sealed); err != nil {
		f.mu.Unlock()
		s.Abort()
		return nil, err
	}
	if sealed[0].Switchable && !inUse.NeedsNewMounts && !s.copied {
		f.mu.Unlock()
		if err := s.switchInPlace(sealed); err != nil {
			s.Abort()
			return nil, err
		}
		return s, nil
	}
	next, needed := s.chooseNext(sealed, inUse)
	f.mu.Unlock()
	if needed {
		f.send(ctx, s.next, next)
	}
	return s, nil
}

// after is the state that a seal leads to. Its new layers have no reference yet.
func (s state) after(sealed []filesrpc.Sealed) state {
	s.volumes = slices.Clone(s.volumes)
	for i, result := range sealed {
		v := &s.volumes[i]
		v.pinned, v.openFiles.Writable = result.Pinned, result.OpenFiles.Writable
		if result.Layer == 0 {
			continue
		}
		step := v.stack.steps() + 1
		v.stack = slices.Concat(stack{{id: result.Layer, weight: result.Weight, first: step, last: step}}, v.stack)
		if side := result.OpenFiles.SideDir; side == 0 {
			v.side = nil
		} else if side != v.openFiles.SideDir {
			v.side = &layer{id: side}
		}
		v.openFiles = result.OpenFiles
	}
	return s
}

// makeRoom waits while a stack is too deep and merging can help. The caller holds mu.
func (s *seal) makeRoom(ctx context.Context, sealed []filesrpc.Sealed) error {
	f := s.view.files
	for i, v := range s.state.volumes {
		if sealed[i].Layer == 0 {
			continue
		}
		// The new layer may yet be taken back, so no merge may read it.
		older := state{base: s.state.base, volumes: slices.Clone(s.state.volumes), given: s.state.given}
		older.volumes[i].stack = v.stack[1:]
		for len(v.stack) > hardDepth && len(v.stack.shortened(v.pinned)) > hardDepth+2*len(v.pinned) && f.startMerge(ctx, older, i) {
			if err := f.awaitProgress(ctx); err != nil {
				return err
			}
		}
		if len(v.stack) <= maxDepth || len(v.stack.shortened(v.pinned)) <= maxDepth {
			continue
		}
		if 2*len(v.pinned)+hardDepth < maxDepth {
			return fault.New(fault.LimitExceeded, "old layers of files cannot be merged: is the store's disk full?")
		}
		return fault.New(fault.UnsupportedState,
			"the sandbox is reading files or directories that were written in %d different steps, and each keeps a layer mounted: close some",
			len(v.pinned))
	}
	return nil
}

// switchInPlace is DeltaFS's way. A volume keeps its new layer even if the seal is aborted: it shows the same files.
func (s *seal) switchInPlace(sealed []filesrpc.Sealed) error {
	f := s.view.files
	f.mu.Lock()
	next := s.state.shortened()
	volumes := next.mounts().Volumes
	f.mu.Unlock()
	for i := range sealed {
		if sealed[i].Layer == 0 {
			continue
		}
		if _, err := filesrpc.Switch.Call(f.client.For(s.ctx), filesrpc.SwitchRequest{View: s.from.id, Index: i, Volume: volumes[i]}); err != nil {
			return err
		}
		f.mu.Lock()
		f.replace(&s.from.state, s.from.state.with(i, next.volumes[i]))
		f.replace(&s.from.copied, s.from.copied.with(i, next.volumes[i]))
		f.mu.Unlock()
	}
	return nil
}

// chooseNext decides on the next mounts. The caller holds mu.
func (s *seal) chooseNext(sealed []filesrpc.Sealed, inUse driver.InUse) (filesrpc.MountRequest, bool) {
	renew := inUse.NeedsNewMounts || !s.copied && slices.ContainsFunc(inUse.Files, func(file driver.OpenFile) bool { return file.Writable })
	if !renew && (s.copied || !s.changed) {
		return filesrpc.MountRequest{}, false
	}
	next := s.state.shortened()
	keep := make([]bool, len(sealed))
	for i := 1; i < len(sealed); i++ {
		// Locks and ETXTBSY belong to an overlay's inodes, so one that saved processes or an open file use is never shared.
		if keep[i] = sealed[i].Layer == 0 && !sealed[i].InUse && !renew; keep[i] {
			next.volumes[i] = s.state.volumes[i]
		}
	}
	s.next = s.view.files.newMounts(next)
	request := next.mounts()
	request.Previous = s.from.id
	for i := range keep {
		request.Volumes[i].Keep = keep[i]
		if s.copied && !inUse.NeedsOpenFiles {
			request.Volumes[i].OpenFiles = filesrpc.OpenFiles{} // the mounts would copy them for nothing
		}
	}
	return request, true
}

func (s *seal) Next() driver.ViewID {
	switch {
	case s.next != nil:
		return s.next.id
	case s.changed:
		return driver.SameMounts
	}
	return 0
}

func (s *seal) Commit() driver.SavedFiles {
	f := s.view.files
	f.mu.Lock()
	defer f.mu.Unlock()
	if s.ended {
		return &savedFiles{files: f, released: true}
	}
	s.ended = true
	taken := f.newSavedFiles(s.state.shortened())
	s.state.each(f.release)
	if s.copied && !s.view.closed {
		f.replace(&s.from.copied, taken.state)
	}
	switch {
	case s.next == nil:
	case s.view.closed, s.copied:
		f.unmount(s.ctx, s.next, nil)
	default:
		s.view.present = s.next
		f.unmount(s.ctx, s.from, s.next)
	}
	for i := range taken.state.volumes {
		f.startMerge(s.ctx, taken.state, i)
	}
	return taken
}

func (s *seal) Abort() {
	f := s.view.files
	f.mu.Lock()
	again, closed := s.ended, s.view.closed
	s.ended = true
	f.mu.Unlock()
	if again {
		return
	}
	if s.next != nil {
		_ = s.next.wait() // mounting reads the layers that are about to be emptied
	}
	var err error
	if !closed {
		_, err = filesrpc.Unseal.Call(f.client.For(s.ctx), s.from.id)
	}
	f.mu.Lock()
	defer f.mu.Unlock()
	if err != nil {
		warn(s.ctx, "undo a seal", err)
		s.view.broken = fault.New(fault.Internal, "a failed checkpoint could not put the sandbox's files back; roll back: %w", err)
	}
	if s.next != nil {
		f.unmount(s.ctx, s.next, nil)
	}
	s.state.each(f.release)
}
