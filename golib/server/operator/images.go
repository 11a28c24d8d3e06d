package operator

import (
	"context"

	"deltabox/golib/api"
	"deltabox/golib/fault"
)

const maxReference = 512

// FindImage gives the id of an image that the operator has pulled or built under a client's reference, or else nothing.
func FindImage(ctx context.Context, store api.Store, reference string) (string, error) {
	found, err := resolve(ctx, store, api.ReferenceOptions{Reference: reference})
	if fault.Is(err, fault.InvalidArgument) {
		return "", nil
	}
	return found.ID, err
}

// PullImage is FindImage, but goes on to a registry that a sandbox could reach. With renew, it goes there first.
func (s Settings) PullImage(ctx context.Context, store api.Store, reference string, renew bool) (string, error) {
	found, err := resolve(ctx, store, api.ReferenceOptions{Reference: reference, Network: s.Network, Renew: renew})
	if err == nil && found.ID == "" {
		err = fault.New(fault.BuildFailed, "the server's store has no image %[1]s, and its sandboxes may not reach %[2]s. "+
			"The operator can run `deltabox pull %[1]s` on that store, or start the server with --network or --allow %[2]s", reference, found.Registry)
	}
	return found.ID, err
}

func resolve(ctx context.Context, store api.Store, options api.ReferenceOptions) (api.Referenced, error) {
	if len(options.Reference) > maxReference {
		return api.Referenced{}, fault.New(fault.InvalidArgument, "an image's reference can have %d bytes", maxReference)
	}
	return store.(api.References).ResolveReference(options).Within(ctx)
}
