package layers

import (
	"context"
	"errors"

	"deltabox/golib/driver"
	"deltabox/golib/layers/plan"
)

func (v *view) Diff(ctx context.Context, since driver.Snapshot) ([]driver.Change, error) {
	f := v.files
	present, err := v.current()
	if err != nil {
		return nil, err
	}
	if since == nil {
		f.mu.Lock()
		since = f.newSnapshot(state{base: present.state.base, volumes: make([]volume, len(present.state.volumes))})
		f.mu.Unlock()
		defer since.Release()
	}
	earlier := f.mount(since)
	defer earlier.Close()
	old, err := earlier.current()
	if err = errors.Join(err, ctx.Err()); err != nil {
		return nil, err
	}
	return plan.Diff.Call(f.client, plan.DiffRequest{Old: old.id, New: present.id})
}
