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

func checkCommand(command string, args ...string) error {
	if hasNUL := func(text string) bool { return strings.ContainsRune(text, 0) }; hasNUL(command) || slices.ContainsFunc(args, hasNUL) {
		return fault.New(fault.InvalidArgument, "a command cannot hold a NUL byte")
	}
	if len(args) > 0 && cmp.Or(command, args[0]) == "" {
		return fault.New(fault.InvalidArgument, "the program's name is empty")
	}
	return nil
}

// Run ends when the command's first process has.
func (s *Session) Run(command string, options api.RunOptions) *call.Call[api.Result] {
	if err := checkCommand(command, options.Args...); err != nil {
		return call.Failed[api.Result](err)
	} else if options.PTY {
		return call.Failed[api.Result](fault.New(fault.InvalidArgument, "pty is only for db_start"))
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
		err := s.spawnCommand(ctx, command, options, len(options.Input) > 0, adopt)
		if refused := (*driver.NotExecuted)(nil); len(options.Args) > 0 && errors.As(err, &refused) {
			s.locked(func() {
				l.print(!options.MergeOutput, []byte(err.Error()+"\n"))
				s.answer(l, repl.Reply{ExitCode: exitCodeFor(refused)})
			})
		} else if err != nil {
			s.locked(func() { s.finish(l, api.Result{}, err) })
		}
	})
	return c
}

func (s *Session) kill(leader int) {
	s.background(func(ctx context.Context) { descendants.Kill(ctx, s.generation, leader) })
}

// spawnCommand starts the command of a Run or a Start.
func (s *Session) spawnCommand(ctx context.Context, text string, options api.RunOptions, withInput bool, adopt func(*job)) error {
	user, env, err := s.logIn(ctx, options.User)
	if err != nil {
		return err
	}
	command := driver.Command{Dir: s.resolve(options.Dir), MergeOutput: options.MergeOutput}
	if command.Env, err = environ.Merge(env, options.Env); err != nil {
		return err
	}
	fds := map[role]int{stdoutRole: 1}
	if !options.MergeOutput {
		fds[stderrRole] = 2
	}
	if withInput {
		fds[inputRole] = 0
	}
	if options.PTY {
		rows, columns := cmp.Or(options.Rows, 24), cmp.Or(options.Columns, 80)
		if err := checkSize(rows, columns); err != nil {
			return err
		}
		command.Terminal, fds = &driver.Terminal{Rows: uint16(rows), Columns: uint16(columns)}, nil
		command.Env, _ = environ.Merge([]string{terminalType}, command.Env)
	}
	spawn := func(paths []string, args ...string) error {
		command.Path, command.Fallbacks, command.Args = paths[0], paths[1:], args
		return s.spawnAs(ctx, user, command, fds, func(j *job) {
			s.channels.Send(j.id.channel(inputRole), options.Input)
			adopt(j)
		})
	}
	if len(options.Args) > 0 {
		name := cmp.Or(text, options.Args[0])
		paths := candidates(name, command.Env)
		return s.explainRefusal(ctx, spawn(paths, options.Args...), name, command.Dir, paths)
	}
	for _, shell := range []string{"/bin/bash", "/bin/sh"} {
		if err = spawn([]string{shell}, path.Base(shell), "-c", "--", text); !errors.Is(err, syscall.ENOENT) {
			break
		}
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
