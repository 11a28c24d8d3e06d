package native

import (
	"context"

	"deltabox/golib/api"
)

// Footprint does not count as a use of the sandbox, so a new one can still catch up with the host's packages.
func (b *sandbox) Footprint(ctx context.Context) (api.Footprint, error) {
	for {
		measured := b.present()
		taken, err := measured.Footprint(ctx)
		if b.present() == measured || ctx.Err() != nil { // or else a rollback has come between
			return taken, err
		}
	}
}
