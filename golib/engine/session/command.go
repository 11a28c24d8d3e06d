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

	"deltabox/golib/api"
	"deltabox/golib/api/call"
	"deltabox/golib/driver"
	"deltabox/golib/engine/descendants"
	"deltabox/golib/engine/environ"
	"deltabox/golib/engine/repl"
	"deltabox/golib/fault"
)

// killPatience is how long a call waits for a killed command. One in uninterruptible sleep dies later.
const killPatience = 2 * time.Second

func checkCommand(command string) error {
	if strings.ContainsRune(command, 0) {
		return fault.New(fault.InvalidArgument, "a command cannot hold a NUL byte")
	}
	return nil
}

// Run ends when the command's shell has.
func (s *Session) Run(command string, options api.RunOptions) *call.Call[api.Result] {
	if err := checkCommand(command); err != nil {
		return call.Failed[api.Result](err)
	}
	c := newCall[api.Result](s)
	s.mu.Lock()
	defer s.mu.Unlock()
	l := s.addWaiter(c, options)
	if l == nil {
		return c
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
		// It may have been stopped while a checkpoint kept it from the drivers.
		wanted := false
		if s.locked(func() { wanted = !l.finished }); !wanted {
			return
		}
		if err := s.spawnShell(ctx, command, options, len(options.Input) > 0, adopt); err != nil {
			s.locked(func() { s.finish(l, api.Result{}, err) })
		}
	})
	return c
}

func (s *Session) kill(leader int) {
	s.background(func(ctx context.Context) { descendants.Kill(ctx, s.generation, leader) })
}

func (s *Session) spawnShell(ctx context.Context, text string, options api.RunOptions, withInput bool, adopt func(*job)) error {
	env, err := environ.Merge(s.config.Env, options.Env)
	if err != nil {
		return err
	}
	fds := map[role]int{stdoutRole: 1}
	if options.MergeOutput {
		text = "exec 2>&1; " + text
	}
	fds[stderrRole] = 2 // even when merged: a syntax error in the first line comes before the exec
	if withInput {
		fds[inputRole] = 0
	}
	for _, shell := range []string{"/bin/bash", "/bin/sh"} {
		program := driver.Command{
			Path: shell, Args: []string{path.Base(shell), "-c", "--", text}, Env: env, Dir: s.resolve(options.Dir),
		}
		err = s.spawn(ctx, program, fds, func(j *job) {
			j.merged = options.MergeOutput
			s.channels.Send(j.id.channel(inputRole), options.Input)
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

// Processes gives them in order of PID.
func (s *Session) Processes() *call.Call[api.Processes] {
	return serve(s, func(ctx context.Context) (api.Processes, error) {
		processes, err := s.generation.List(ctx)
		running := make([]api.ProcessInfo, 0, len(processes))
		for _, process := range processes {
			command := strings.Join(process.Args, " ")
			if command == "" {
				command = process.Name
			}
			if !process.Zombie {
				running = append(running, api.ProcessInfo{PID: process.PID, Parent: process.Parent, Command: command})
			}
		}
		slices.SortFunc(running, func(a, b api.ProcessInfo) int { return a.PID - b.PID })
		return api.Processes{Processes: running}, err
	})
}
