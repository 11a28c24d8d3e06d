package files

import (
	"context"
	"sync"

	"deltabox/golib/driver"
	"deltabox/golib/fault"
	"deltabox/golib/files/filesrpc"
)

// mounts is one set of mounts in the helper, with references to what they are made of.
type mounts struct {
	id    driver.ViewID
	state state
	// copied is state, with the layers on top that have been copied out of the upper directories.
	copied state
	wait   func() error // for the helper's answer
}

// newMounts takes references. The caller holds mu, and calls send once it no longer does.
func (f *Files) newMounts(of state) *mounts {
	f.lastView++
	m := &mounts{id: f.lastView}
	f.replace(&m.state, of)
	f.replace(&m.copied, of)
	return m
}

// replace moves references from one state to another. The caller holds mu.
func (f *Files) replace(held *state, with state) {
	with.each(retain)
	if held.base != nil {
		held.each(f.release)
	}
	*held = with
}

func (f *Files) send(ctx context.Context, m *mounts, request filesrpc.MountRequest) {
	request.View = m.id
	answer := filesrpc.Mount.Start(f.client.For(ctx), request)
	m.wait = sync.OnceValue(func() error {
		_, _, err := answer()
		return err
	})
}

// unmount drops mounts in the background. after, if any, may still be taking overlays over from them.
// The caller holds mu.
func (f *Files) unmount(ctx context.Context, m, after *mounts) {
	f.background(func() {
		_ = m.wait() // whoever has used them has had the error
		if after != nil {
			_ = after.wait()
		}
		_, err := filesrpc.Unmount.Call(f.client.For(ctx), m.id)
		warn(ctx, "unmount a view", err)
		f.mu.Lock()
		defer f.mu.Unlock()
		m.state.each(f.release)
		m.copied.each(f.release)
	})
}

// view is a driver.View. Files.mu guards its fields.
type view struct {
	files   *Files
	present *mounts
	closed  bool
	broken  error // why it cannot be used, besides being closed
}

// Mount gives a view of saved files of this driver.
func (f *Files) Mount(ctx context.Context, from driver.SavedFiles) driver.View {
	return f.mount(ctx, from)
}

func (f *Files) mount(ctx context.Context, from driver.SavedFiles) *view {
	f.mu.Lock()
	source, err := f.own(from)
	if err != nil {
		defer f.mu.Unlock()
		return &view{files: f, present: &mounts{}, broken: err}
	}
	m := f.newMounts(source.state.shortened())
	request := m.state.mounts()
	f.mu.Unlock()
	f.send(ctx, m, request)
	return &view{files: f, present: m}
}

func (v *view) ID() driver.ViewID {
	v.files.mu.Lock()
	defer v.files.mu.Unlock()
	return v.present.id
}

// current gives the present mounts, once they exist.
func (v *view) current() (*mounts, error) {
	v.files.mu.Lock()
	m, closed, broken := v.present, v.closed, v.broken
	v.files.mu.Unlock()
	if closed {
		return nil, fault.New(fault.SandboxClosed, "the sandbox's files have been closed")
	}
	if broken != nil {
		return nil, broken
	}
	return m, m.wait()
}

func (v *view) Close() {
	v.files.mu.Lock()
	defer v.files.mu.Unlock()
	if !v.closed && v.present.id != 0 {
		v.files.unmount(context.Background(), v.present, nil)
	}
	v.closed = true
}
