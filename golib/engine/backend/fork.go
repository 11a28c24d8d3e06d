package backend

import (
	"context"
	"runtime"

	"golang.org/x/sync/errgroup"

	"deltabox/golib/fault"
	"deltabox/golib/log"
)

// ForkEach makes a sandbox for each id, side by side. If one fails, it closes the others.
func ForkEach(ctx context.Context, ids []string, fork func(ctx context.Context, id string) (Sandbox, error)) ([]Sandbox, error) {
	boxes := make([]Sandbox, len(ids))
	group, ctx := errgroup.WithContext(ctx)
	// A restore spends much of its time waiting for its tasks, so more than one a core keeps the cores busy.
	group.SetLimit(2 * runtime.NumCPU())
	for index, id := range ids {
		group.Go(func() (err error) {
			defer fault.Recover(&err)
			if err = ctx.Err(); err == nil {
				boxes[index], err = fork(log.WithSandbox(ctx, id), id)
			}
			return err
		})
	}
	if err := group.Wait(); err != nil {
		for _, box := range boxes {
			if box != nil {
				box.Close()
			}
		}
		return nil, err
	}
	return boxes, nil
}
