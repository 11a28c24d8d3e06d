package procsd

import (
	"context"
	"sync"

	"deltabox/golib/procs/memory"
)

// keepHostFiles holds the host's files that a restore opens by path: for CRIU, that is those that are mapped too.
func (c *capture) keepHostFiles() (err error) {
	var paths []string
	for _, open := range c.saved.objects.OpenFiles() {
		paths = append(paths, open.Path)
	}
	for _, s := range c.sources {
		for i := 0; c.scope.ForCRIU && i < len(s.maps); i++ {
			if s.maps[i].Inode != 0 {
				paths = append(paths, s.maps[i].Paths()...)
			}
		}
	}
	c.saved.hostFiles, err = c.saved.files.KeepHostFiles(c.generation.mounts.Tree(), paths)
	return err
}

func (r *restore) replacedFile(path string) (int, bool) {
	return r.saved.hostFiles.Replaced(r.generation.mounts.Tree(), path)
}

// backing is what the vault has of saved processes. They need it if the host writes over a file that they use.
type backing struct {
	mu     sync.Mutex       // guards the rest
	stored *storedProcesses // not held
	files  memory.FileList  // its files as the saved processes have them
	reread *savedProcesses
}

func (b *backing) set(stored *storedProcesses, files memory.FileList) {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.stored, b.files = stored, files
}

// intact gives saved processes, which must be held, or else what the vault has of them. That lasts as long.
func (s *Service) intact(ctx context.Context, saved *savedProcesses) (_ *savedProcesses, err error) {
	b := &saved.backing
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.reread == nil {
		if b.stored == nil || !b.stored.users.hold() {
			return saved, saved.files.CheckUnwritten()
		}
		defer b.stored.release()
		if !b.stored.files.Rewritten(b.files) {
			return saved, nil
		}
		// The caller is tracing.
		if b.reread, err = soon(func() (*savedProcesses, error) { return s.readStored(ctx, b.stored) })(); err != nil {
			return nil, err
		}
	}
	return s.intact(ctx, b.reread)
}
