package conformance

import (
	"bytes"
	"errors"
	"strings"
	"syscall"

	"deltabox/golib/api"
	"deltabox/golib/api/call"
	"deltabox/golib/fault"
)

func (r *rig) start(command string) api.Process {
	r.Helper()
	return await(r, r.box.Start(command, api.RunOptions{})).Process
}

// echoes checks that a process that runs cat is alive and has nothing unread.
func (r *rig) echoes(cat api.Process, text string) {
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
		merged := r.result(r.box.Run("echo 1 >&2; echo 2", api.RunOptions{MergeOutput: true}))
		equal(r, string(merged.Stdout), "1\n2\n")
	},
	"directory, environment and input": func(r *rig) {
		r = r.open(api.SandboxOptions{Env: []string{"A=1", "B=2"}})
		r.run("mkdir 'a b'")
		command, options := `echo "${PWD##*/}" $A $B $HOME $LANG`, api.RunOptions{Dir: "a b", Env: []string{"B=$A"}}
		equal(r, string(r.result(r.box.Run(command, options)).Stdout), "a b 1 $A /root C.UTF-8\n")
		input := bytes.Repeat([]byte("\x00\xff\r\n"), 1<<18)
		equal(r, bytes.Equal(r.result(r.box.Run("cat", api.RunOptions{Input: input})).Stdout, input), true)
		equal(r, r.result(r.box.Run("true", api.RunOptions{Input: input})).ExitCode, 0)
		fails(r, r.box.Run("true", api.RunOptions{Dir: "missing"}), fault.OS)
		fails(r, r.box.Run("true", api.RunOptions{Env: []string{"A"}}), fault.InvalidArgument)
		long := strings.Repeat("#", 1<<18)
		equal(r, r.result(r.box.Run(long+"\nexit 3", api.RunOptions{})).ExitCode, 3)
		fails(r, r.box.Run("true", api.RunOptions{Env: []string{"A=" + long}}), fault.InvalidArgument)
	},
	"long output keeps its start and end": func(r *rig) {
		result := r.result(r.box.Run("seq 100000", api.RunOptions{MaxOutput: 14}))
		equal(r, string(result.Stdout), "1\n2\n3\n4100000\n")
		equal(r, result.Truncated, true)
	},
	"the background runs on": func(r *rig) {
		r.run("(seq 200000; touch done) &")
		r.run("until [ -e done ]; do sleep 0.01; done")
	},
	"a timeout kills all that it started": func(r *rig) {
		result := r.result(r.box.Run("(sleep 100 &); setsid sleep 100 & sleep 100", brief))
		equal(r, result.TimedOut, true)
		r.awaitRunning("sleep 100", 0)
	},
	"abandoned calls leave nothing": func(r *rig) {
		r.underway(r.box.Run("echo; sleep 100; :", streamed)).Abandon()
		started := r.box.Start("sleep 101", api.RunOptions{})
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
		await(r, sleeper.Kill(int(syscall.SIGKILL)))
		equal(r, r.result(sleeper.Wait(call.Forever)).ExitCode, -int(syscall.SIGKILL))
		await(r, sleeper.Kill(int(syscall.SIGKILL)))
	},
	"files": func(r *rig) {
		r.write("a/b/\xff c", "\r\n\x00")
		equal(r, r.read("/workspace/a/b/\xff c"), "\r\n\x00")
		equal(r, strings.Join(await(r, r.box.ListFiles("a/b")).Names, ","), "\xff c")
		equal(r, errors.Is(end(r, r.box.ReadFile("a")).Err, syscall.EISDIR), true)
		await(r, r.box.RemoveFile("a"))
		equal(r, await(r, r.box.FileExists("a")).Exists, false)
		equal(r, errors.Is(end(r, r.box.ReadFile("a")).Err, syscall.ENOENT), true)
		fails(r, r.box.RemoveFile(""), fault.InvalidArgument)
	},
	"closing ends the calls": func(r *rig) {
		c := r.underway(r.box.Run("echo; sleep 100", streamed))
		r.box.Close()
		fails(r, c, fault.SandboxClosed)
		fails(r, r.box.RunCode([]byte("1"), api.RunOptions{}), fault.SandboxClosed)
		fails(r, r.box.ReadFile("a"), fault.SandboxClosed)
		fails(r, r.box.Checkpoint(""), fault.SandboxClosed)
	},
}

func failureOf[T any](c *call.Call[T]) error {
	_, err := c.Await()
	return err
}
