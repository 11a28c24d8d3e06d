package session

import (
	"context"
	"slices"

	"deltabox/golib/driver"
	"deltabox/golib/engine/channel"
	"deltabox/golib/fault/failpoint"
	"deltabox/golib/proxy"
	"deltabox/golib/proxy/gateway"
	"deltabox/golib/sys/undo"
)

// State is what a session knew at one instant. It is immutable.
type State struct {
	config    Config         `stored:"config"`
	limits    driver.Limits  `stored:"limits"`
	channels  channel.Saved  `stored:"channels"`
	jobs      map[JobID]*job `stored:"jobs"`
	exitBytes []byte         `stored:"exitBytes"`
	python    replState      `stored:"python"`
	shell     replState      `stored:"shell"`
	named     []namedState   `stored:"named"`
	namedEnv  []string       `stored:"namedEnv"`
	names     []gateway.Name `stored:"names"`
	network   *proxy.Proxy   `stored:"-"`
}

// Image is the id of the container image that its files lie on, or empty.
func (s *State) Image() string { return s.config.Image }

// Config is what its sandbox was made with.
func (s *State) Config() Config { return s.config }

// Contents is all of a sandbox at one paused instant.
type Contents struct {
	Files     driver.SavedFiles
	Processes driver.SavedProcesses
	State     *State
}

// Checkpoint pauses the generation, saves it and lets it go on. After an error it goes on as it was.
func (s *Session) Checkpoint(ctx context.Context) (contents Contents, err error) {
	err = s.useDrivers(ctx, exclusive, func(ctx context.Context) error {
		// Once the processes have stopped, finishing is as quick as turning back.
		contents, err = s.checkpoint(context.WithoutCancel(ctx))
		return err
	})
	return contents, err
}

func (s *Session) checkpoint(ctx context.Context) (Contents, error) {
	open := s.suspend()
	defer s.resume()
	var abort undo.Stack
	defer abort.Run()

	if err := failpoint.Check("engine-pause"); err != nil {
		return Contents{}, err
	}
	pause, err := s.generation.Pause(ctx, open, s.config.Engine)
	if err != nil {
		return Contents{}, err
	}
	abort.Add(pause.Abort)
	state, err := s.save()
	if err != nil {
		return Contents{}, err
	}

	if err := failpoint.Check("engine-seal"); err != nil {
		return Contents{}, err
	}
	seal, err := s.view.Seal(ctx, pause.InUse())
	if err != nil {
		return Contents{}, err
	}
	abort.Add(seal.Abort)

	if err := failpoint.Check("engine-commit"); err != nil {
		return Contents{}, err
	}
	processes, err := pause.Commit(ctx, seal.Next())
	if err != nil {
		return Contents{}, err
	}
	abort.Keep()
	return Contents{Files: seal.Commit(), Processes: processes, State: state}, nil
}

func (s *Session) suspend() []driver.ChannelID {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.channels.Suspend()
}

func (s *Session) resume() {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.channels.Resume()
}

// save runs while the processes are paused. Input that has been queued since is saved as unsent.
func (s *Session) save() (*State, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.channels.DrainAll()
	if err := s.ended(); err != nil {
		return nil, err // an ended session drops what it reads
	}
	return &State{
		config:    s.config,
		limits:    s.sandbox.Limits,
		network:   s.sandbox.Network,
		names:     s.savedNames(),
		channels:  s.channels.Save(),
		jobs:      copyJobs(s.jobs),
		exitBytes: slices.Clone(s.exitBytes),
		python:    s.repls[pythonREPL].saved(),
		shell:     s.repls[shellREPL].saved(),
		named:     s.savedNamed(),
		namedEnv:  s.namedEnv,
	}, nil
}
