package operator

import (
	"context"
	"os"
	"sync"
	"time"

	"golang.org/x/sync/semaphore"

	"deltabox/golib/api"
	"deltabox/golib/fault"
	"deltabox/golib/oci"
)

const (
	maxReference = 512
	// maxLookUps bounds those at once, since each starts a program.
	maxLookUps = 8
	maxAnswers = 1024
	// settled is more than a tick of any file system's clock, within which a second change would not show.
	settled = 2 * time.Second
)

// Finder finds the images that the operator has pulled or built. It is safe for concurrent use.
type Finder struct {
	store     api.Store
	names     string // the directory that changes with every name
	lookingUp *semaphore.Weighted

	mu      sync.Mutex // guards answers
	answers map[question]string
}

type question struct {
	reference string
	changed   time.Time
}

// NewFinder takes a store, and its path.
func NewFinder(store api.Store, path string) (*Finder, error) {
	layout, err := oci.LayoutOf(path)
	return &Finder{store: store, names: layout.Path(oci.NamesDir), lookingUp: semaphore.NewWeighted(maxLookUps), answers: map[question]string{}}, err
}

// Find gives the id of the image that has a client's reference, or else nothing. It never pulls.
func (f *Finder) Find(ctx context.Context, reference string) (string, error) {
	names, err := os.Stat(f.names)
	if os.IsNotExist(err) || len(reference) > maxReference {
		return "", nil
	} else if err != nil {
		return "", err
	}
	asked, isSettled := question{reference, names.ModTime()}, time.Since(names.ModTime()) > settled
	f.mu.Lock()
	id, known := f.answers[asked]
	f.mu.Unlock()
	if known {
		return id, nil
	} else if err := f.lookingUp.Acquire(ctx, 1); err != nil {
		return "", err
	}
	defer f.lookingUp.Release(1)
	found, err := resolve(ctx, f.store, api.ReferenceOptions{Reference: reference})
	if err != nil && !fault.Is(err, fault.InvalidArgument) {
		return "", err
	}
	f.mu.Lock()
	defer f.mu.Unlock()
	if len(f.answers) >= maxAnswers {
		clear(f.answers)
	}
	if isSettled {
		f.answers[asked] = found.ID
	}
	return found.ID, nil
}

// PullImage finds an image as a Finder does, or else in a registry that a sandbox could reach. With renew, it goes there first.
func (s Settings) PullImage(ctx context.Context, store api.Store, reference string, renew bool) (string, error) {
	if len(reference) > maxReference {
		return "", fault.New(fault.InvalidArgument, "an image's reference can have %d bytes", maxReference)
	}
	found, err := resolve(ctx, store, api.ReferenceOptions{Reference: reference, Network: s.Network, Renew: renew})
	if err == nil && found.ID == "" {
		err = fault.New(fault.BuildFailed, "the server's store has no image %[1]s, and its sandboxes may not reach %[2]s. "+
			"The operator can run `deltabox pull %[1]s` on that store, or start the server with --network or --allow %[2]s", reference, found.Registry)
	}
	return found.ID, err
}

func resolve(ctx context.Context, store api.Store, options api.ReferenceOptions) (api.Referenced, error) {
	return store.(api.References).ResolveReference(options).Within(ctx)
}
