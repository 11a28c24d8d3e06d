// Package files is the engine's side of the files driver. It knows which layers make up each set of saved files,
// when to merge them and when they may go. The helper's side, filesd, does the work on disk.
package files

import (
	"context"
	"path/filepath"
	"sync"

	"deltabox/golib/api"
	"deltabox/golib/driver"
	"deltabox/golib/fault"
	"deltabox/golib/files/filesrpc"
	"deltabox/golib/files/hostpython"
	"deltabox/golib/log"
	"deltabox/golib/sys/hostenv"
	"deltabox/golib/sys/statedir"
	"deltabox/golib/wire"
)

// Files is a driver.Files on overlayfs.
type Files struct {
	client    *wire.Client
	unpacking sync.Mutex // taken before mu, so that no directory is unpacked twice
	watcher   watcher

	mu                 sync.Mutex // guards the rest, and every layer
	lastID             filesrpc.ID
	lastView           driver.ViewID
	garbage            []filesrpc.ID
	unpacked           map[string]*layer // by key
	discarded, removed int               // how many directories have joined the garbage, and left it
	tasks              int
	progress           chan struct{} // closed and replaced whenever a background task ends
}

var _ driver.Files = (*Files)(nil)

// New makes the driver for a helper.
func New(client *wire.Client) *Files {
	state, _ := statedir.Find(statedir.Shared) // without one, the store has the copies of Python
	filesrpc.UseStateDir.Notify(client, state)
	watches.countStore(1)
	return &Files{client: client, unpacked: map[string]*layer{}, progress: make(chan struct{})}
}

// newIDs gives the first of count unused IDs. The caller holds mu.
func (f *Files) newIDs(count int) filesrpc.ID {
	f.lastID += filesrpc.ID(count)
	return f.lastID - filesrpc.ID(count) + 1
}

// background runs work that Settle waits for. The caller holds mu.
func (f *Files) background(work func()) {
	f.tasks++
	fault.Go(func() {
		defer func() {
			f.mu.Lock()
			defer f.mu.Unlock()
			f.tasks--
			close(f.progress)
			f.progress = make(chan struct{})
		}()
		work()
	}, nil)
}

// warn logs the failure of background work, unless the helper is closing: that takes all its files along.
func warn(ctx context.Context, work string, err error) {
	if !fault.Is(err, fault.SandboxClosed) && !fault.Is(err, fault.Cancelled) {
		log.Failure(ctx, work, err)
	}
}

// awaitProgress gives up mu until a background task has ended.
func (f *Files) awaitProgress(ctx context.Context) error {
	progress := f.progress
	f.mu.Unlock()
	defer f.mu.Lock()
	select {
	case <-progress:
		return nil
	case <-ctx.Done():
		return ctx.Err()
	}
}

// Settle returns once all merging and removal has finished.
func (f *Files) Settle(ctx context.Context) error {
	f.mu.Lock()
	defer f.mu.Unlock()
	var outcome error
	for _, then := range []func(){func() { _, outcome = filesrpc.Settle.Call(f.client.For(ctx), false) }, nil} {
		for f.tasks > 0 {
			if err := f.awaitProgress(ctx); err != nil {
				return err
			}
		}
		if then != nil {
			f.background(then)
		}
	}
	return outcome
}

// AwaitRemovals returns once the helper knows of every directory that has been released so far.
func (f *Files) AwaitRemovals(ctx context.Context) error {
	f.mu.Lock()
	defer f.mu.Unlock()
	for target := f.discarded; f.removed < target; {
		if err := f.awaitProgress(ctx); err != nil {
			return err
		}
	}
	return nil
}

// Settings reads those of an image.
func (f *Files) Settings(ctx context.Context, image, user string) (driver.Settings, error) {
	return filesrpc.Settings.Call(f.client.For(ctx), filesrpc.SettingsRequest{Image: image, User: user})
}

// HostPython looks at the host as it is now.
func (f *Files) HostPython(python api.Python, workspace, dir string) driver.Python {
	return hostpython.Show(python, workspace, dir)
}

// Create imports the workspace, and lays out the host's directories around it.
func (f *Files) Create(ctx context.Context, root driver.Root) (driver.SavedFiles, error) {
	if root.Workspace != "" {
		var err error
		if root.Workspace, err = filepath.Abs(root.Workspace); err != nil {
			return nil, fault.New(fault.OS, "find the workspace: %w", err)
		}
	}
	f.mu.Lock()
	base := &layer{id: f.newIDs(1), references: 1}
	f.mu.Unlock()

	defer f.watchingPython(ctx)()
	wait := filesrpc.Create.Start(f.client.For(ctx), filesrpc.CreateRequest{Base: base.id, Root: root, Home: hostenv.Get("HOME")})
	stop := context.AfterFunc(ctx, func() { filesrpc.CancelCreate.Notify(f.client.For(ctx), base.id) })
	volumes, _, err := wait()
	stop()

	f.mu.Lock()
	defer f.mu.Unlock()
	defer f.release(base)
	if ctx.Err() != nil {
		return nil, ctx.Err()
	}
	if err != nil {
		return nil, err
	}
	return f.newSavedFiles(state{base: base, volumes: make([]volume, volumes), given: root.Mounts}), nil
}

// CatchUp changes the base in place, so the workspace is not imported again.
func (f *Files) CatchUp(ctx context.Context, first driver.SavedFiles) (bool, error) {
	f.mu.Lock()
	source, err := f.own(first)
	f.mu.Unlock()
	if err != nil {
		return false, err
	}
	defer f.watchingPython(ctx)()
	return filesrpc.CatchUp.Call(f.client.For(ctx), source.state.base.id)
}

// WithMounts shares every layer.
func (f *Files) WithMounts(saved driver.SavedFiles, mounts driver.Mounts) (driver.SavedFiles, error) {
	f.mu.Lock()
	defer f.mu.Unlock()
	source, err := f.own(saved)
	if err != nil {
		return nil, err
	}
	changed := source.state
	changed.given = mounts
	return f.newSavedFiles(changed), nil
}

// savedFiles is a driver.SavedFiles.
type savedFiles struct {
	files    *Files
	state    state
	released bool
}

// newSavedFiles takes its own references. The caller holds mu.
func (f *Files) newSavedFiles(of state) *savedFiles {
	of.each(retain)
	return &savedFiles{files: f, state: of}
}

func (s *savedFiles) Mounts() driver.Mounts { return s.state.given }

func (s *savedFiles) Release() {
	s.files.mu.Lock()
	defer s.files.mu.Unlock()
	if !s.released {
		s.released = true
		s.state.each(s.files.release)
	}
}
