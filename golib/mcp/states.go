package mcp

import (
	"cmp"
	"context"
	"fmt"
	"slices"

	"deltabox/golib/api"
)

const (
	maxSandboxes   = 64
	maxCheckpoints = 1000
	maxName        = 200
)

type checkpoint struct {
	api.NewCheckpoint
	sandbox string
	seen    int // as the sandbox had it
}

func (c checkpoint) String() string {
	if c.Name == "" {
		return c.ID
	}
	return fmt.Sprintf("%s %q", c.ID, c.Name)
}

// findCheckpoint leaves it to the store which of several a name means to that sandbox. It never gives another program's
// checkpoint, which may show files of the host, nor tells whether there is one.
func (s *session) findCheckpoint(box *sandbox, idOrName string) (checkpoint, error) {
	if idOrName != "" && slices.ContainsFunc(s.checkpoints, func(c checkpoint) bool { return c.ID == idOrName || c.Name == idOrName }) {
		found, err := s.store.Find(box.Sandbox, idOrName)
		if err != nil {
			return checkpoint{}, err
		}
		if i := slices.IndexFunc(s.checkpoints, func(c checkpoint) bool { return c.ID == found.ID }); i >= 0 {
			return s.checkpoints[i], nil
		}
	}
	return checkpoint{}, fmt.Errorf("there is no checkpoint %.200q: `list_states` shows those that there are", idOrName)
}

type checkpointArguments struct {
	Name string `json:"name,omitempty" jsonschema:"to find it by; if you use a name again, it finds the sandbox's newest"`
	target
}

func (s *session) checkpoint(ctx context.Context, box *sandbox, asked checkpointArguments) (*reply, error) {
	if len(asked.Name) > maxName {
		return nil, fmt.Errorf("a name can have %d bytes", maxName)
	} else if len(s.checkpoints) >= maxCheckpoints {
		return nil, fmt.Errorf("there can be %d checkpoints: `release` some", maxCheckpoints)
	}
	info, err := box.Checkpoint(asked.Name).Within(ctx)
	if err != nil {
		return nil, err
	}
	taken := checkpoint{info, box.name, box.seen}
	s.checkpoints = append(s.checkpoints, taken)
	return say("Took checkpoint %s of %s.", taken, box.name), nil
}

type oneCheckpoint struct {
	Checkpoint string `json:"checkpoint" jsonschema:"its name or its id"`
	target
}

func (s *session) rollback(ctx context.Context, box *sandbox, asked oneCheckpoint) (*reply, error) {
	found, err := s.findCheckpoint(box, asked.Checkpoint)
	if err == nil {
		_, err = box.Rollback(found.Checkpoint).Within(ctx)
	}
	if err != nil {
		return nil, err
	}
	box.seen = found.seen
	return say("Rolled %s back to checkpoint %s.", box.name, found), nil
}

func (s *session) release(_ context.Context, box *sandbox, asked oneCheckpoint) (*reply, error) {
	found, err := s.findCheckpoint(box, asked.Checkpoint)
	if err != nil {
		return nil, err
	}
	s.checkpoints = slices.DeleteFunc(s.checkpoints, func(c checkpoint) bool { return c.ID == found.ID })
	return say("Released checkpoint %s.", found), found.Checkpoint.Release()
}

type forkArguments struct {
	Count      int    `json:"count,omitempty" jsonschema:"default: 1"`
	Checkpoint string `json:"checkpoint,omitempty" jsonschema:"the name or id of a checkpoint to copy; default: the sandbox as it is now"`
	target
}

func (s *session) fork(ctx context.Context, box *sandbox, asked forkArguments) (*reply, error) {
	count := cmp.Or(asked.Count, 1)
	if count > maxSandboxes-len(s.sandboxes) {
		return nil, fmt.Errorf("there can be %d sandboxes, and there are %d: `close` some, or ask for fewer", maxSandboxes, len(s.sandboxes))
	}
	fork, seen, flags := box.Fork, box.seen, api.ForkReseed
	if asked.Checkpoint != "" {
		found, err := s.findCheckpoint(box, asked.Checkpoint)
		if err != nil {
			return nil, err
		}
		fork, seen = found.Checkpoint.Fork, found.seen
	}
	if s.settings.MicroVM {
		flags |= api.ForkIsolate
	}
	made, err := fork(count, flags).Within(ctx)
	if err != nil {
		return nil, err
	}
	for _, opened := range made.Sandboxes {
		s.forks++
		s.sandboxes = append(s.sandboxes, &sandbox{opened, fmt.Sprint("fork-", s.forks), seen})
	}
	return say("New sandboxes: %s", namesOf(s.sandboxes[len(s.sandboxes)-count:])), nil
}

type closeArguments struct {
	Sandbox string `json:"sandbox" jsonschema:"a name that fork gave"`
}

func (a closeArguments) sandboxName() string { return a.Sandbox }

func (s *session) close(_ context.Context, box *sandbox, _ closeArguments) (*reply, error) {
	if box.name == defaultSandbox {
		return nil, fmt.Errorf("%s stays open: use `rollback` to give it another state, or `reset` to start again", box.name)
	}
	s.sandboxes = slices.DeleteFunc(s.sandboxes, func(other *sandbox) bool { return other == box })
	_, err := box.Close().Await()
	return say("Closed %s.", box.name), err
}

func (s *session) reset(ctx context.Context, _ *sandbox, _ noTarget) (*reply, error) {
	return say("There is now only a new sandbox, %s, and no checkpoint.", defaultSandbox), s.begin(ctx)
}

type statesArguments struct {
	lines
	noTarget
}

func (s *session) listStates(_ context.Context, _ *sandbox, asked statesArguments) (*reply, error) {
	after := func(parent api.Checkpoint) string {
		if parent == nil {
			return ""
		}
		return ", after " + parent.ID()
	}
	text := fmt.Appendf(nil, "Sandboxes (%d of at most %d):\n", len(s.sandboxes), maxSandboxes)
	for _, box := range s.sandboxes {
		text = fmt.Appendf(text, "%s%s\n", box.name, after(box.Head()))
	}
	text = fmt.Appendf(text, "Checkpoints, newest first (%d of at most %d):\n", len(s.checkpoints), maxCheckpoints)
	for _, taken := range slices.Backward(s.checkpoints) {
		if now, err := taken.Checkpoint.Describe(); err == nil { // or it was lost with the helper
			text = fmt.Appendf(text, "%s, of %s%s\n", taken, taken.sandbox, after(now.Parent))
		}
	}
	return asked.page(text)
}
