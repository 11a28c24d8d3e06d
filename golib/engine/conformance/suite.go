// Package conformance is the suite that every pair of drivers must pass under the state manager.
package conformance

import (
	"os"
	"slices"
	"strings"
	"testing"
	"time"

	"deltabox/golib/api"
	"deltabox/golib/api/call"
	"deltabox/golib/driver"
	"deltabox/golib/engine"
	"deltabox/golib/engine/native"
	"deltabox/golib/fault"
	"deltabox/golib/sys/testneeds"
)

// python is the system's, which every sandbox sees and every user may run.
const python = "/usr/bin/python3"

// patience only turns a hang into a failure.
const patience = 30 * time.Second

// brief is a timeout that is meant to pass.
var brief = api.RunOptions{Timeout: 200 * time.Millisecond}

// Run runs the suite with one process engine. Each case gets drivers of its own from open.
// If groups of cases are named, the others are left out.
func Run(t *testing.T, kind driver.Engine, open func(*testing.T) driver.Drivers, groups ...string) {
	if _, err := os.Stat(python); err != nil {
		testneeds.Missing(t, "the suite needs %s: %v", python, err)
	}
	for group, cases := range map[string]map[string]func(*rig){
		"code": codeCases, "shell": shellCases, "command": commandCases, "state": stateCases, "spare": spareCases,
	} {
		if len(groups) > 0 && !slices.Contains(groups, group) {
			continue
		}
		for name, check := range cases {
			t.Run(group+"/"+name, func(t *testing.T) {
				t.Parallel()
				check(newRig(t, kind, open(t)))
			})
		}
	}
	t.Run("failures", func(t *testing.T) { checkFailures(t, kind, open(t)) })
}

func newRig(t *testing.T, kind driver.Engine, drivers driver.Drivers) *rig {
	backend, err := native.New(func() (driver.Drivers, error) { return drivers, nil })
	if err != nil {
		t.Fatal(err)
	}
	e := engine.New(backend)
	t.Cleanup(func() {
		if err := e.Close(); err != nil {
			t.Errorf("closing the engine: %v", err)
		}
	})
	return (&rig{T: t, engine: e, backend: backend}).open(api.SandboxOptions{Python: python, Engine: string(kind)})
}

// rig is a test and one sandbox.
type rig struct {
	*testing.T
	engine  *engine.Engine
	backend *native.Backend
	box     api.Sandbox
}

func (r *rig) open(options api.SandboxOptions) *rig {
	r.Helper()
	return r.each(r.engine.Open(r.backend, options))[0]
}

// each waits for a call that gives sandboxes.
func (r *rig) each(c *call.Call[api.Sandboxes]) (rigs []*rig) {
	r.Helper()
	for _, box := range await(r, c).Sandboxes {
		rigs = append(rigs, &rig{T: r.T, engine: r.engine, backend: r.backend, box: box})
	}
	return rigs
}

func next[T any](r *rig, c *call.Call[T]) call.Event[T] {
	r.Helper()
	event, happened := c.Poll(patience)
	if !happened {
		r.Fatal("the call hangs")
	}
	return event
}

func end[T any](r *rig, c *call.Call[T]) call.Event[T] {
	r.Helper()
	for {
		if event := next(r, c); event.Done {
			return event
		}
	}
}

func await[T any](r *rig, c *call.Call[T]) T {
	r.Helper()
	event := end(r, c)
	if event.Err != nil {
		r.Fatalf("the call failed: %v", event.Err)
	}
	return event.Value
}

func fails[T any](r *rig, c *call.Call[T], code fault.Code) {
	r.Helper()
	if event := end(r, c); !fault.Is(event.Err, code) {
		r.Fatalf("got %v and the error %v, want the code %d", event.Value, event.Err, code)
	}
}

func equal[T comparable](r *rig, got, want T) {
	r.Helper()
	if got != want {
		r.Fatalf("got %#v, want %#v", got, want)
	}
}

func (r *rig) contains(text, part string) {
	r.Helper()
	if !strings.Contains(text, part) {
		r.Fatalf("%q is not in %q", part, text)
	}
}

func (r *rig) result(c *call.Call[api.Result]) api.Result {
	r.Helper()
	return await(r, c)
}

func (r *rig) code(source string) api.Result {
	r.Helper()
	return r.result(r.box.RunCode([]byte(source), api.RunOptions{}))
}

// eval gives the value of code that must not fail.
func (r *rig) eval(source string) string {
	r.Helper()
	result := r.code(source)
	if result.Error != nil {
		r.Fatalf("%s\n%s", result.Error.Traceback, result.Stderr)
	}
	return string(result.Text)
}

// raises gives the traceback of code that must fail.
func (r *rig) raises(source, name string) string {
	r.Helper()
	result := r.code(source)
	if result.Error == nil || result.Error.Name != name {
		r.Fatalf("%s: got the error %+v, want %s", source, result.Error, name)
	}
	return result.Error.Traceback
}

func (r *rig) run(command string) api.Result {
	r.Helper()
	return r.result(r.box.Run(command, api.RunOptions{}))
}

// shell checks a command's standard output and exit code.
func (r *rig) shell(command, stdout string, exitCode int) api.Result {
	r.Helper()
	result := r.result(r.box.Shell(command, api.RunOptions{}))
	if string(result.Stdout) != stdout || result.ExitCode != exitCode {
		r.Fatalf("%s: got %q, %q and %d, want %q and %d",
			command, result.Stdout, result.Stderr, result.ExitCode, stdout, exitCode)
	}
	return result
}

var streamed = api.RunOptions{Stream: true}

// underway waits for the first output of a streamed call.
func (r *rig) underway(c *call.Call[api.Result]) *call.Call[api.Result] {
	r.Helper()
	if event := next(r, c); event.Done {
		r.Fatalf("the call ended early: %+v, %v", event.Value, event.Err)
	}
	return c
}

func (r *rig) write(path, content string) {
	r.Helper()
	await(r, r.box.WriteFile(path, []byte(content)))
}

func (r *rig) read(path string) string {
	r.Helper()
	return string(await(r, r.box.ReadFile(path)).Data)
}

func (r *rig) checkpoint(name string) api.Checkpoint {
	r.Helper()
	return await(r, r.box.Checkpoint(name)).Checkpoint
}

func (r *rig) rollback(checkpoint api.Checkpoint) {
	r.Helper()
	await(r, r.box.Rollback(checkpoint))
}

func (r *rig) settled() api.Stats {
	r.Helper()
	await(r, r.engine.Settle())
	return r.stats()
}

func (r *rig) stats() api.Stats {
	stats, _ := r.engine.Stats()
	return stats
}

// awaitRunning waits until count processes have that command line.
func (r *rig) awaitRunning(command string, count int) {
	r.Helper()
	for start := time.Now(); ; time.Sleep(5 * time.Millisecond) {
		processes, found := await(r, r.box.Processes()).Processes, 0
		for _, process := range processes {
			if process.Command == command {
				found++
			}
		}
		if found == count {
			return
		}
		if time.Since(start) > patience {
			r.Fatalf("want %d of %q in %+v", count, command, processes)
		}
	}
}
