package files

import (
	"context"
	"slices"

	"deltabox/golib/driver"
	"deltabox/golib/fault"
	"deltabox/golib/files/filesrpc"
)

// freeze is a driver.Freeze. It has references to its state until it ends.
type freeze struct {
	ctx   context.Context // only for the log
	view  *view
	from  *mounts
	state state
	next  *mounts // nil if none are needed
	// copied says that the new layers are copies, and that the processes stay. next, if any, is then only for the image.
	copied  bool
	changed bool
	ended   bool
}

func (v *view) Seal(ctx context.Context, holdings driver.InUse) (driver.Seal, error) {
	f := v.files
	from, err := v.current()
	if err != nil {
		return nil, err
	}
	if err := ctx.Err(); err != nil {
		return nil, err
	}
	f.mu.Lock()
	seal := filesrpc.SealRequest{View: from.id, First: f.newIDs(2 * len(from.state.volumes)), Holdings: holdings}
	for _, v := range from.copied.volumes {
		seal.Copies = append(seal.Copies, v.stack.ids())
	}
	f.mu.Unlock()
	sealed, err := filesrpc.Seal.Call(f.client.For(ctx), seal)
	if err != nil {
		return nil, err
	}

	f.mu.Lock()
	z := &freeze{ctx: ctx, view: v, from: from, state: from.state, copied: sealed[0].Copied}
	if z.copied {
		z.state = from.copied
	}
	z.state = z.state.after(sealed)
	z.changed = slices.ContainsFunc(sealed, func(result filesrpc.Sealed) bool { return result.Layer != 0 })
	z.state.each(retain)
	if err := z.makeRoom(ctx, sealed); err != nil {
		f.mu.Unlock()
		z.Abort()
		return nil, err
	}
	if sealed[0].Switchable && !holdings.NeedsNewMounts && !z.copied {
		f.mu.Unlock()
		if err := z.switchInPlace(sealed); err != nil {
			z.Abort()
			return nil, err
		}
		return z, nil
	}
	request, needed := z.planNext(sealed, holdings)
	f.mu.Unlock()
	if needed {
		f.send(ctx, z.next, request)
	}
	return z, nil
}

// after is the state that a seal leads to. Its new layers have no reference yet.
func (s state) after(sealed []filesrpc.Sealed) state {
	s.volumes = slices.Clone(s.volumes)
	for i, result := range sealed {
		v := &s.volumes[i]
		v.pinned, v.carried.Open = result.Pinned, result.Carried.Open
		if result.Layer == 0 {
			continue
		}
		step := v.stack.steps() + 1
		v.stack = slices.Concat(stack{{id: result.Layer, weight: result.Weight, first: step, last: step}}, v.stack)
		v.carried, v.side = result.Carried, nil
		if result.Carried.Side != 0 {
			v.side = &layer{id: result.Carried.Side}
		}
	}
	return s
}

// makeRoom waits while a stack is too deep and merging can help. The caller holds mu.
func (z *freeze) makeRoom(ctx context.Context, sealed []filesrpc.Sealed) error {
	f := z.view.files
	for i, v := range z.state.volumes {
		if sealed[i].Layer == 0 {
			continue
		}
		// The new layer may yet be taken back, so no merge may read it.
		older := state{base: z.state.base, volumes: slices.Clone(z.state.volumes)}
		older.volumes[i].stack = v.stack[1:]
		for len(v.stack) > hardDepth && len(v.stack.shortened(v.pinned)) > hardDepth+2*len(v.pinned) && f.compact(ctx, older, i) {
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

// switchInPlace is DeltaFS's way. A volume keeps its new layer even if the freeze is aborted: it shows the same files.
func (z *freeze) switchInPlace(sealed []filesrpc.Sealed) error {
	f := z.view.files
	f.mu.Lock()
	next := z.state.shortened()
	volumes := next.mounts().Volumes
	f.mu.Unlock()
	for i := range sealed {
		if sealed[i].Layer == 0 {
			continue
		}
		if _, err := filesrpc.Switch.Call(f.client.For(z.ctx), filesrpc.SwitchRequest{View: z.from.id, Index: i, Volume: volumes[i]}); err != nil {
			return err
		}
		f.mu.Lock()
		f.replace(&z.from.state, z.from.state.with(i, next.volumes[i]))
		f.replace(&z.from.copied, z.from.copied.with(i, next.volumes[i]))
		f.mu.Unlock()
	}
	return nil
}

// planNext decides on the next mounts. The caller holds mu.
func (z *freeze) planNext(sealed []filesrpc.Sealed, holdings driver.InUse) (filesrpc.Mounts, bool) {
	renew := holdings.NeedsNewMounts || !z.copied && slices.ContainsFunc(holdings.Files, func(file driver.OpenFile) bool { return file.Writable })
	if !renew && (z.copied || !z.changed) {
		return filesrpc.Mounts{}, false
	}
	next := z.state.shortened()
	keep := make([]bool, len(sealed))
	for i := 1; i < len(sealed); i++ {
		// Locks and ETXTBSY belong to an overlay's inodes, so one that an image or an open file uses is never shared.
		if keep[i] = sealed[i].Layer == 0 && !sealed[i].InUse && !renew; keep[i] {
			next.volumes[i] = z.state.volumes[i]
		}
	}
	z.next = z.view.files.newMounts(next)
	request := next.mounts()
	request.Previous = z.from.id
	for i := range keep {
		request.Volumes[i].Keep = keep[i]
	}
	return request, true
}

func (z *freeze) Next() driver.ViewID {
	switch {
	case z.next != nil:
		return z.next.id
	case z.changed:
		return driver.SameMounts
	}
	return 0
}

func (z *freeze) Commit() driver.SavedFiles {
	f := z.view.files
	f.mu.Lock()
	defer f.mu.Unlock()
	if z.ended {
		return &snapshot{files: f, released: true}
	}
	z.ended = true
	taken := f.newSnapshot(z.state.shortened())
	z.state.each(f.release)
	if z.copied && !z.view.closed {
		f.replace(&z.from.copied, taken.state)
	}
	switch {
	case z.next == nil:
	case z.view.closed, z.copied:
		f.unmount(z.ctx, z.next, nil)
	default:
		z.view.present = z.next
		f.unmount(z.ctx, z.from, z.next)
	}
	for i := range taken.state.volumes {
		f.compact(z.ctx, taken.state, i)
	}
	return taken
}

func (z *freeze) Abort() {
	f := z.view.files
	f.mu.Lock()
	again, closed := z.ended, z.view.closed
	z.ended = true
	f.mu.Unlock()
	if again {
		return
	}
	if z.next != nil {
		_ = z.next.wait() // mounting reads the layers that are about to be emptied
	}
	var err error
	if !closed {
		_, err = filesrpc.Unseal.Call(f.client.For(z.ctx), z.from.id)
	}
	f.mu.Lock()
	defer f.mu.Unlock()
	if err != nil {
		warn(z.ctx, "undo a seal", err)
		z.view.broken = fault.New(fault.Internal, "a failed checkpoint could not put the sandbox's files back; roll back: %w", err)
	}
	if z.next != nil {
		f.unmount(z.ctx, z.next, nil)
	}
	z.state.each(f.release)
}
