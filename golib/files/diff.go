package files

import (
	"context"
	"errors"

	"deltabox/golib/api"
	"deltabox/golib/driver"
	"deltabox/golib/files/filesrpc"
)

func (v *view) Diff(ctx context.Context, since driver.SavedFiles, scope api.Scope) (api.Diff, error) {
	f := v.files
	present, err := v.current()
	if err != nil {
		return api.Diff{}, err
	}
	if since == nil {
		f.mu.Lock()
		since = f.newSavedFiles(state{base: present.state.base, volumes: make([]volume, len(present.state.volumes))})
		f.mu.Unlock()
		defer since.Release()
	}
	earlier := f.mount(ctx, since)
	defer earlier.Close()
	old, err := earlier.current()
	if err = errors.Join(err, ctx.Err()); err != nil {
		return api.Diff{}, err
	}
	return filesrpc.Diff.Call(f.client.For(ctx), filesrpc.DiffRequest{Old: old.id, New: present.id, Scope: scope})
}
