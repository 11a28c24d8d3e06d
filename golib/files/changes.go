package files

import (
	"context"
	"os"

	"deltabox/golib/files/filesrpc"
)

func (v *view) OpenChanges(ctx context.Context) (upper, root *os.File, err error) {
	present, err := v.current()
	if err != nil {
		return nil, nil, err
	}
	_, opened, err := filesrpc.OpenChanges.CallForFiles(v.files.client.For(ctx), present.id)
	if err != nil {
		return nil, nil, err
	}
	return opened[0], opened[1], nil
}
