package native

import (
	"context"
	"sync"

	"deltabox/golib/driver"
	"deltabox/golib/engine/backend"
	"deltabox/golib/engine/session"
	"deltabox/golib/fault"
	"deltabox/golib/log"
)

// unused is what a new sandbox keeps until its first call. In a notebook, people make a sandbox, install what they find
// that they lack, and only then use it. Nothing has run yet that could tell, so it starts again with those packages.
type unused struct {
	once    sync.Once
	drivers *driver.Drivers
	files   driver.SavedFiles
	config  session.Config
	session *session.Session
}

// catchUp does its work once, and other calls wait for that. A failure leaves the sandbox as it was.
func (b *sandbox) catchUp() {
	if first := b.unused; first != nil {
		first.once.Do(func() {
			defer b.backend.scheduler.Later(first.files.Release)
			ctx := log.WithSandbox(context.Background(), b.ID)
			if err := b.startAgain(ctx, first); !fault.Is(err, fault.SandboxClosed) {
				log.Failure(ctx, "give a new sandbox the packages that the host has added", err)
			}
			first.session = nil
		})
	}
}

func (b *sandbox) startAgain(ctx context.Context, first *unused) error {
	if !b.replace(first.session, first.session) { // it has been closed, or rolled back
		return nil
	}
	if added, err := first.drivers.Files.CatchUp(ctx, first.files); !added || err != nil {
		return err
	}
	started, err := b.start(ctx, first.files, first.config)
	if err != nil {
		return err
	}
	ended := started
	if b.replace(first.session, started) {
		ended = first.session
	}
	b.backend.retire(ended, backend.ErrClosed)
	return nil
}

// replace reports false unless the sandbox is open, and still has the old session.
func (b *sandbox) replace(old, next *session.Session) bool {
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.closed || b.session != old {
		return false
	}
	b.session = next
	return true
}
