package mcp

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"
	"sync/atomic"

	"deltabox/golib/api"
	"deltabox/golib/fault"
	"deltabox/golib/server/operator"
)

const defaultSandbox = "main"

// session is all that the client has made. It can reach nothing else of the store.
type session struct {
	life     context.Context
	stop     context.CancelFunc
	library  api.Library
	store    api.Store
	settings operator.Settings
	logs     atomic.Int64 // how many have been named

	turn        chan struct{} // a lock that can be given up on; guards the rest
	host        host
	sandboxes   []*sandbox // the default one first; none until the first call
	checkpoints []checkpoint
	forks       int // how many have been named
}

type sandbox struct {
	api.Sandbox
	name string
	seen int // the last apply that its state grew from; the session's turn guards it
}

func newSession(ctx context.Context, library api.Library, store api.Store, settings operator.Settings, workspace string) *session {
	life, stop := context.WithCancel(ctx)
	return &session{
		life: life, stop: stop, library: library, store: store, settings: settings,
		turn: make(chan struct{}, 1), host: host{path: workspace},
	}
}

// end waits for a first sandbox that is still being made.
func (s *session) end() {
	s.stop()
	s.turn <- struct{}{}
}

// enter takes the turn, unless it fails. The first sandbox is made only now, so that its copy is fresh, and a client that
// never calls a tool pays nothing.
func (s *session) enter(ctx context.Context) error {
	select {
	case s.turn <- struct{}{}:
	case <-ctx.Done():
		return ctx.Err()
	}
	if len(s.sandboxes) > 0 {
		return nil
	}
	// The work outlasts the call, or a client with a short timeout could never get past the pull of a large image.
	outcome := make(chan error, 1)
	fault.Go(func() {
		defer s.leave()
		outcome <- s.begin(s.life)
	}, func(err error) { outcome <- err })
	select {
	case err := <-outcome:
		if err != nil {
			return err
		}
		return s.enter(ctx)
	case <-ctx.Done():
		return ctx.Err()
	}
}

func (s *session) leave() { <-s.turn }

// begin puts a new sandbox, on a new copy of the workspace, in the place of all that there was.
func (s *session) begin(ctx context.Context) error {
	options, err := s.settings.Options(ctx, s.store, s.settings.Image)
	var opened api.Sandboxes
	if options.Workspace = s.host.path; err == nil {
		opened, err = s.store.OpenSandbox(options).Within(ctx)
	}
	if err != nil {
		return fmt.Errorf("no sandbox could be made: %s\nOnly the user can put this right: tell them, then try again", err.Error())
	}
	for _, box := range s.sandboxes {
		box.Close()
	}
	for _, taken := range s.checkpoints {
		_ = taken.Checkpoint.Release() // it never fails
	}
	s.sandboxes, s.checkpoints = []*sandbox{{Sandbox: opened.Sandboxes[0], name: defaultSandbox}}, nil
	s.host.written = map[string]written{}
	return nil
}

func (s *session) findSandbox(name string) (*sandbox, error) {
	name = cmp.Or(name, defaultSandbox)
	if i := slices.IndexFunc(s.sandboxes, func(box *sandbox) bool { return box.name == name }); i >= 0 {
		return s.sandboxes[i], nil
	}
	return nil, fmt.Errorf("there is no sandbox %.100q: use one of %s", name, namesOf(s.sandboxes))
}

func namesOf(boxes []*sandbox) string {
	var names []string
	for _, box := range boxes {
		names = append(names, box.name)
	}
	return strings.Join(names, ", ")
}
