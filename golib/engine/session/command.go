package session

import (
	"cmp"
	"context"
	"errors"
	"path"
	"slices"
	"strings"
	"syscall"
	"time"

	"deltabox/golib/api/call"
	"deltabox/golib/driver"
	"deltabox/golib/engine/environ"
	"deltabox/golib/engine/family"
	"deltabox/golib/engine/repl"
	"deltabox/golib/fault"
)

// Command is text for a new shell.
type Command struct {
	Options
	Text        string
	Dir         string   // relative to the workspace
	Env         []string // over the sandbox's
	Input       []byte
	MergeOutput bool
}

// killPatience is how long a call waits for a killed command. One in uninterruptible sleep dies later.
const killPatience = 2 * time.Second

// Run gives a *Result when the command's shell has ended.
func (s *Session) Run(c *call.Call, command Command) {
	s.mu.Lock()
	defer s.mu.Unlock()
	l := s.listen(c, command.Options)
	if l == nil {
		return
	}
	// Until it has been spawned there is nothing to kill.
	l.stop = func() { s.answer(l, repl.Reply{ExitCode: -int(syscall.SIGKILL)}) }
	adopt := func(j *job) {
		s.channels.CloseInput(j.id.channel(inputRole))
		if l.finished {
			s.kill(j.pid)
			return
		}
		j.runner = l
		giveUp := l.stop
		l.stop = func() {
			s.kill(j.pid)
			time.AfterFunc(killPatience, func() { s.locked(giveUp) })
		}
	}
	s.background(func(ctx context.Context) {
		// It may have been stopped while a checkpoint kept it from the gate.
		wanted := false
		if s.locked(func() { wanted = !l.finished }); !wanted {
			return
		}
		if err := s.spawnShell(ctx, command, len(command.Input) > 0, adopt); err != nil {
			s.locked(func() { s.finish(l, nil, err) })
		}
	})
}

func (s *Session) kill(leader int) {
	s.background(func(ctx context.Context) { family.Kill(ctx, s.generation, leader) })
}

func (s *Session) spawnShell(ctx context.Context, command Command, withInput bool, adopt func(*job)) error {
	env, err := environ.Merge(s.config.Env, command.Env)
	if err != nil {
		return err
	}
	text := command.Text
	fds := map[role]int{stdoutRole: 1}
	if command.MergeOutput {
		text = "exec 2>&1; " + text
	}
	fds[stderrRole] = 2 // even when merged: a syntax error in the first line comes before the exec
	if withInput {
		fds[inputRole] = 0
	}
	for _, shell := range []string{"/bin/bash", "/bin/sh"} {
		program := driver.Command{
			Path: shell, Args: []string{path.Base(shell), "-c", "--", text}, Env: env, Dir: s.resolve(command.Dir),
		}
		err = s.spawn(ctx, program, fds, func(j *job) {
			j.merged = command.MergeOutput
			s.channels.Send(j.id.channel(inputRole), command.Input)
			adopt(j)
		})
		if !errors.Is(err, syscall.ENOENT) {
			break
		}
	}
	if errors.Is(err, syscall.E2BIG) {
		return fault.New(fault.InvalidArgument,
			"the command or its environment is too long for the kernel: put it in a file, or in its standard input")
	}
	return err
}

// resolve makes a path absolute. It does not clean it: ".." after a symbolic link is the kernel's to follow.
func (s *Session) resolve(name string) string {
	workspace := cmp.Or(s.config.Dir, driver.Workspace)
	switch {
	case path.IsAbs(name):
		return name
	case name == "":
		return workspace
	default:
		return workspace + "/" + name
	}
}

// ProcessInfo describes a running process.
type ProcessInfo struct {
	PID, Parent int
	Command     string
}

// Processes gives a []ProcessInfo, in order of PID.
func (s *Session) Processes(c *call.Call) {
	s.serve(c, func(ctx context.Context) (any, error) {
		processes, err := s.generation.List(ctx)
		running := make([]ProcessInfo, 0, len(processes))
		for _, process := range processes {
			command := strings.Join(process.Args, " ")
			if command == "" {
				command = process.Name
			}
			if !process.Zombie {
				running = append(running, ProcessInfo{PID: process.PID, Parent: process.Parent, Command: command})
			}
		}
		slices.SortFunc(running, func(a, b ProcessInfo) int { return a.PID - b.PID })
		return running, err
	})
}
