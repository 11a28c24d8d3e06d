package conformance

import (
	"bytes"
	"errors"
	"strings"
	"syscall"

	"deltabox/golib/api/call"
	"deltabox/golib/engine"
	"deltabox/golib/engine/session"
	"deltabox/golib/fault"
)

func (r *rig) start(command string) *engine.Process {
	r.Helper()
	return await[*engine.Process](r, r.box.Start(session.Command{Text: command}))
}

// echoes checks that a process that runs cat is alive and has nothing unread.
func (r *rig) echoes(cat *engine.Process, text string) {
	r.Helper()
	equal(r, failureOf(cat.Send([]byte(text), false)), nil)
	equal(r, string(r.result(cat.Read(call.Forever)).Stdout), text)
}

var commandCases = map[string]func(*rig){
	"output and exit codes": func(r *rig) {
		result := r.run("echo out; echo err >&2; cat; exit 3")
		equal(r, string(result.Stdout)+string(result.Stderr), "out\nerr\n")
		equal(r, result.ExitCode, 3)
		equal(r, r.run("kill -TERM $$").ExitCode, -int(syscall.SIGTERM))
		merged := r.result(r.box.Run(session.Command{Text: "echo 1 >&2; echo 2", MergeOutput: true}))
		equal(r, string(merged.Stdout), "1\n2\n")
	},
	"directory, environment and input": func(r *rig) {
		r = r.open(engine.Options{Env: []string{"A=1", "B=2"}})
		r.run("mkdir 'a b'")
		command := session.Command{Text: `echo "${PWD##*/}" $A $B $HOME $LANG`, Dir: "a b", Env: []string{"B=$A"}}
		equal(r, string(r.result(r.box.Run(command)).Stdout), "a b 1 $A /root C.UTF-8\n")
		input := bytes.Repeat([]byte("\x00\xff\r\n"), 1<<18)
		equal(r, bytes.Equal(r.result(r.box.Run(session.Command{Text: "cat", Input: input})).Stdout, input), true)
		equal(r, r.result(r.box.Run(session.Command{Text: "true", Input: input})).ExitCode, 0)
		r.fails(r.box.Run(session.Command{Text: "true", Dir: "missing"}), fault.OS)
		r.fails(r.box.Run(session.Command{Text: "true", Env: []string{"A"}}), fault.InvalidArgument)
		r.fails(r.box.Run(session.Command{Text: strings.Repeat("#", 1<<18)}), fault.InvalidArgument)
	},
	"long output keeps its start and end": func(r *rig) {
		result := r.result(r.box.Run(session.Command{Text: "seq 100000", Options: session.Options{MaxOutput: 14}}))
		equal(r, string(result.Stdout), "1\n2\n3\n4100000\n")
		equal(r, result.Truncated, true)
	},
	"the background runs on": func(r *rig) {
		r.run("(seq 200000; touch done) &")
		r.run("until [ -e done ]; do sleep 0.01; done")
	},
	"a timeout kills the whole family": func(r *rig) {
		result := r.result(r.box.Run(session.Command{Text: "(sleep 100 &); setsid sleep 100 & sleep 100", Options: brief}))
		equal(r, result.TimedOut, true)
		r.awaitRunning("sleep 100", 0)
	},
	"abandoned calls leave nothing": func(r *rig) {
		r.underway(r.box.Run(session.Command{Text: "echo; sleep 100; :", Options: streamed})).Abandon()
		started := r.box.Start(session.Command{Text: "sleep 101"})
		r.awaitRunning("sleep 101", 1)
		started.Abandon()
		r.awaitRunning("sleep 100", 0)
		r.awaitRunning("sleep 101", 0)
	},
	"background processes": func(r *rig) {
		cat := r.start("cat")
		equal(r, r.result(cat.Wait(0)).Running, true)
		r.echoes(cat, "one")
		equal(r, failureOf(cat.Send([]byte("two"), true)), nil)
		equal(r, r.result(cat.Wait(call.Forever)).Running, false)
		equal(r, string(r.result(cat.Read(0)).Stdout), "two")
		equal(r, errors.Is(failureOf(cat.Send([]byte("late"), false)), syscall.EPIPE), true)

		sleeper := r.start("sleep 100")
		await[any](r, sleeper.Signal(syscall.SIGKILL))
		equal(r, r.result(sleeper.Wait(call.Forever)).ExitCode, -int(syscall.SIGKILL))
		await[any](r, sleeper.Signal(syscall.SIGKILL))
	},
	"files": func(r *rig) {
		r.write("a/b/\xff c", "\r\n\x00")
		equal(r, r.read("/workspace/a/b/\xff c"), "\r\n\x00")
		equal(r, strings.Join(await[[]string](r, r.box.ListFiles("a/b")), ","), "\xff c")
		equal(r, errors.Is(r.end(r.box.ReadFile("a")).Err, syscall.EISDIR), true)
		await[any](r, r.box.RemoveFile("a"))
		equal(r, await[bool](r, r.box.FileExists("a")), false)
		equal(r, errors.Is(r.end(r.box.ReadFile("a")).Err, syscall.ENOENT), true)
		r.fails(r.box.RemoveFile(""), fault.InvalidArgument)
	},
	"closing ends the calls": func(r *rig) {
		c := r.underway(r.box.Run(session.Command{Text: "echo; sleep 100", Options: streamed}))
		r.box.Close()
		r.fails(c, fault.SandboxClosed)
		r.fails(r.box.RunCode("1", session.Options{}), fault.SandboxClosed)
		r.fails(r.box.ReadFile("a"), fault.SandboxClosed)
		r.fails(r.box.Checkpoint(""), fault.SandboxClosed)
	},
}

func failureOf(c *call.Call) error {
	_, err := c.Await()
	return err
}
