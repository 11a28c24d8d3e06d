package pack

import (
	"context"
	"path"

	"golang.org/x/sys/unix"

	"deltabox/golib/vault/blocks"
)

// Measure tells add what each entry of a stored directory would take of a disk.
func Measure(ctx context.Context, r *blocks.Reader, stored blocks.Ref, add func(path string, bytes int64)) error {
	var root Entry
	if err := r.Document(stored, nil, &root); err != nil {
		return err
	}
	var measure func(e *Entry, at string) error
	measure = func(e *Entry, at string) (err error) {
		const nameAndIdentity = 256
		bytes := int64(nameAndIdentity)
		switch e.Type {
		case unix.S_IFDIR, unix.S_IFLNK:
			bytes += blocks.BlockSize
		case unix.S_IFREG: // holes take nothing
			err = r.Runs(e.Data, func(_ int64, data []byte) error {
				bytes += int64(len(data)+blocks.BlockSize-1) &^ (blocks.BlockSize - 1)
				return ctx.Err()
			})
		}
		add(at, bytes)
		for i := 0; i < len(e.Children) && err == nil; i++ {
			err = measure(&e.Children[i], path.Join(at, e.Children[i].Name))
		}
		return err
	}
	return measure(&root, ".")
}
