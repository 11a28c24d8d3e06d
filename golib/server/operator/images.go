package operator

import (
	"context"
	"sync"
	"time"

	"golang.org/x/sync/semaphore"

	"deltabox/golib/api"
	"deltabox/golib/fault"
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
	images    api.References
	lookingUp *semaphore.Weighted

	mu      sync.Mutex // guards answers
	answers map[question]string
}

type question struct {
	reference string
	changed   time.Time
}

// NewFinder does nothing on disk.
func NewFinder(store api.Store) *Finder {
	return &Finder{images: store.(api.References), lookingUp: semaphore.NewWeighted(maxLookUps), answers: map[question]string{}}
}

// Find gives the id of the image that has a client's reference, or else nothing. It never pulls.
func (f *Finder) Find(ctx context.Context, reference string) (string, error) {
	changed, err := f.images.ReferencesChanged()
	if err != nil || changed.IsZero() || len(reference) > maxReference {
		return "", err
	}
	asked, isSettled := question{reference, changed}, time.Since(changed) > settled
	f.mu.Lock()
	id, known := f.answers[asked]
	f.mu.Unlock()
	if known {
		return id, nil
	} else if err := f.lookingUp.Acquire(ctx, 1); err != nil {
		return "", err
	}
	defer f.lookingUp.Release(1)
	found, err := f.images.ResolveReference(api.ReferenceOptions{Reference: reference}).Within(ctx)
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
	found, err := store.(api.References).ResolveReference(api.ReferenceOptions{Reference: reference, Network: s.Network, Renew: renew}).Within(ctx)
	if err == nil && found.ID == "" {
		err = fault.New(fault.BuildFailed, "the server's store has no image %[1]s, and its sandboxes may not reach %[2]s. "+
			"The operator can run `deltabox pull %[1]s` on that store, or start the server with --network or --allow %[2]s", reference, found.Registry)
	}
	return found.ID, err
}
