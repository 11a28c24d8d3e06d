package mcp

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"time"

	sdk "github.com/modelcontextprotocol/go-sdk/mcp"

	"deltabox/golib/api/call"
	"deltabox/golib/fault"
)

func (s *session) addTools(server *sdk.Server) {
	// A sandbox is scratch space. Clients ask the user about a destructive tool, so that is kept for what reaches beyond it.
	online := len(s.settings.Network) > 0
	reads := sdk.ToolAnnotations{ReadOnlyHint: true, IdempotentHint: true, DestructiveHint: new(false), OpenWorldHint: new(false)}
	changes := sdk.ToolAnnotations{DestructiveHint: new(false), OpenWorldHint: new(false)}
	runs := sdk.ToolAnnotations{DestructiveHint: &online, OpenWorldHint: &online}
	destroys := sdk.ToolAnnotations{DestructiveHint: new(true), OpenWorldHint: new(false)}

	add(server, s, "run", runs, freely(s, s.run),
		"Run a command in a new bash, with no input. Gives its output, with standard error in place, and its exit code. "+
			"Files last between calls, but `cd` and variables do not. For a server or a long job, set `background`.")
	add(server, s, "run_code", runs, freely(s, s.runCode),
		"Run Python as a notebook's cell, in an interpreter that keeps its variables between calls. Gives what it printed and the "+
			"value of its last expression. Matplotlib figures and images passed to display() come back as images. "+
			"Top-level await, !command and %pip work.")

	add(server, s, "read_file", reads, freely(s, readFile),
		"Read a text file of the sandbox, or some of its lines, or look at a PNG, JPEG or GIF image.")
	add(server, s, "write_file", changes, inTurn(s, writeFile),
		"Make or replace a text file in the sandbox, with the directories above it.")
	add(server, s, "edit_file", changes, inTurn(s, editFile),
		"Replace exact text in a file of the sandbox. The text must occur once, unless `replace_all` is set.")
	add(server, s, "list_files", reads, freely(s, listFiles),
		"List one directory of the sandbox, with the sizes of its files. To search, use `run` with find or grep.")

	add(server, s, "checkpoint", changes, inTurn(s, s.checkpoint),
		"Save the sandbox's files, Python variables and running processes, for `rollback`, `fork` or `diff`. It takes milliseconds.")
	add(server, s, "rollback", changes, inTurn(s, s.rollback),
		"Put the sandbox's files, Python variables and processes back as they were at a checkpoint, which may be another sandbox's. "+
			"The present state is lost, unless you checkpoint it first. All checkpoints stay usable. It does not undo an `apply`.")
	add(server, s, "fork", changes, inTurn(s, s.fork),
		"Make independent copies of a sandbox or a checkpoint, with its files, variables and running processes. "+
			"Gives their names, to pass as `sandbox`.")
	add(server, s, "close", changes, inTurn(s, s.close), "End a fork that you no longer need. Its checkpoints stay usable.")
	add(server, s, "release", changes, inTurn(s, s.release), "Give up a checkpoint that you no longer need. No sandbox changes.")
	add(server, s, "list_states", reads, inTurn(s, s.listStates), "List the sandboxes and the checkpoints, and what each grew from.")

	add(server, s, "diff", reads, inTurn(s, s.diff),
		"Show as a git patch how the sandbox's workspace has changed since it was copied, or since a checkpoint. "+
			"It leaves out .git and what git ignores.")
	add(server, s, "apply", destroys, inTurn(s, s.apply),
		"Write the changes that `diff` shows into the user's real directory: all of them, or none. No other tool touches that "+
			"directory, and a rollback does not undo this. It refuses if the user has changed one of those files meanwhile. "+
			"Call it again after further changes.")
	add(server, s, "reset", destroys, inTurn(s, s.reset),
		"Start again from a new copy of the user's directory as it is now. Every sandbox and checkpoint is lost, "+
			"with all work that has not been applied.")
}

// arguments are a tool's.
type arguments interface{ sandboxName() string }

// target is part of the arguments of each tool that works on a sandbox.
type target struct {
	Sandbox string `json:"sandbox,omitempty" jsonschema:"a name that fork gave; default: main"`
}

func (t target) sandboxName() string { return t.Sandbox }

// noTarget is its counterpart in the others.
type noTarget struct{}

func (noTarget) sandboxName() string { return "" }

type (
	tool[A arguments]    = func(context.Context, *sandbox, A) (*reply, error)
	handler[A arguments] = func(context.Context, A) (*reply, error)
)

// inTurn is for a brief tool that reads or changes the session, or that no other such tool may come in the middle of.
func inTurn[A arguments](s *session, work tool[A]) handler[A] {
	return func(ctx context.Context, asked A) (*reply, error) {
		if err := s.enter(ctx); err != nil {
			return nil, err
		}
		defer s.leave()
		box, err := s.findSandbox(asked.sandboxName())
		if err != nil {
			return nil, err
		}
		return work(ctx, box, asked)
	}
}

// freely is for a tool that holds up no other.
func freely[A arguments](s *session, work tool[A]) handler[A] {
	return func(ctx context.Context, asked A) (*reply, error) {
		if err := s.enter(ctx); err != nil {
			return nil, err
		}
		box, err := s.findSandbox(asked.sandboxName())
		if s.leave(); err != nil {
			return nil, err
		}
		return work(ctx, box, asked)
	}
}

// add gives a tool cancellation, and progress each second, which keeps clients from giving up on it.
func add[A arguments](server *sdk.Server, s *session, name string, hints sdk.ToolAnnotations, handle handler[A], description string) {
	described := &sdk.Tool{Name: name, Description: description, Annotations: &hints}
	if _, takesNothing := any(*new(A)).(noTarget); takesNothing { // the SDK would leave `properties` out, which some providers refuse
		described.InputSchema = json.RawMessage(`{"type": "object", "properties": {}, "additionalProperties": false}`)
	}
	sdk.AddTool(server, described,
		func(ctx context.Context, request *sdk.CallToolRequest, asked A) (*sdk.CallToolResult, any, error) {
			running := call.Go(nil, func(ctx context.Context, _ call.Progress) (*reply, error) { return handle(ctx, asked) })
			defer context.AfterFunc(ctx, running.Cancel)()
			defer context.AfterFunc(s.life, running.Cancel)()
			for seconds := 1; ; seconds++ {
				if end, ended := running.Poll(time.Second); ended && end.Err != nil {
					return nil, nil, withAdvice(end.Err)
				} else if ended {
					return &end.Value.CallToolResult, nil, nil
				}
				if token := request.Params.GetProgressToken(); token != nil && ctx.Err() == nil {
					_ = request.Session.NotifyProgress(ctx, &sdk.ProgressNotificationParams{ // a client that has gone cancels the call
						ProgressToken: token, Progress: float64(seconds), Message: fmt.Sprintf("%s has taken %d s", name, seconds),
					})
				}
			}
		})
}

var advice = map[fault.Code]string{
	fault.UnsupportedState: "Nothing has changed. End that process, or wait for it, and try again.",
	fault.SandboxClosed:    "If you did not close the sandbox, `rollback` to a checkpoint, or else `reset`.",
	fault.RolledBack:       "What this call did was undone with the rest. Call it again if you still need it.",
	fault.LimitExceeded:    "Make room: end processes, remove files, `close` forks, `release` checkpoints, or `rollback`.",
	fault.Conflict: "The user has changed those files, or put something in their way. Either undo your changes to them and apply " +
		"the rest, or keep the `diff`, call `reset` to get the user's version, and make your changes again.",
}

// withAdvice bounds the message too, since it may repeat an argument.
func withAdvice(err error) error {
	message := shorten([]byte(err.Error()), nil)
	if next, known := advice[fault.From(err).Code]; known {
		message += "\n" + next
	}
	return errors.New(message)
}
