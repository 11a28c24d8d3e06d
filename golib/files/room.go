package files

import (
	"context"

	"deltabox/golib/driver"
	"deltabox/golib/files/reserve"
)

// room is a driver.Room.
type room struct {
	files *Files
	store string
}

// Room gives that of the store at a path.
func (f *Files) Room(store string) driver.Room { return room{f, store} }

func (r room) IsShort() bool { return !reserve.Free(r.store).Covers(reserve.Size.Plus(reserve.Size)) }

func (r room) UseReserve(ctx context.Context) (done func()) {
	client := r.files.client.For(ctx)
	_, err := reserve.UseCall.Call(client, true)
	warn(ctx, "free the disk's reserve", err)
	return func() {
		_, err := reserve.DoneCall.Call(client, true)
		warn(ctx, "fill the disk's reserve", err)
	}
}

func (r room) ToMount(ctx context.Context, saved driver.SavedFiles) (driver.Need, error) {
	f := r.files
	f.mu.Lock()
	source, err := f.own(saved)
	if err != nil {
		f.mu.Unlock()
		return driver.Need{}, err
	}
	request := source.state.shortened().mounts()
	f.mu.Unlock()
	needed, err := reserve.ToMountCall.Call(f.client.For(ctx), request)
	return driver.Need{Bytes: needed.Bytes, Inodes: needed.Inodes}, err
}

func (r room) Blocks(ctx context.Context, given driver.View, need driver.Need, deleted int64, overQuota bool) bool {
	f := r.files
	f.mu.Lock()
	v, ours := given.(*view)
	if !ours || v.closed {
		f.mu.Unlock()
		return false
	}
	request := reserve.BlocksRequest{View: v.present.id, Deleted: deleted, Needed: reserve.Amount{Bytes: need.Bytes, Inodes: need.Inodes}, OverQuota: overQuota}
	references := map[*layer]int{}
	for _, held := range []state{v.present.state, v.present.copied} {
		held.each(func(l *layer) {
			if references[l]++; references[l] == l.references && l != held.base && (!need.Unpacks || l.key == "") {
				request.Layers = append(request.Layers, l.id)
			}
		})
	}
	f.mu.Unlock()
	blocks, err := reserve.BlocksCall.Call(f.client.For(ctx), request)
	warn(ctx, "measure what a rollback would free", err)
	return blocks
}
