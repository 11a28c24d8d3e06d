package api

import (
	"time"

	"deltabox/golib/api/call"
)

// Handles runs commands that can be found again in every state that has them, as after a fork.
//
// A command is over once its first process has ended and nothing holds its output open. One that has a terminal, or has
// been killed, is over with that process. It is then forgotten, and a call that names it fails with ESRCH.
//
// A listener gets all that is printed from its Listen on. The fastest sets the command's pace, and one that falls far
// behind it gets an error. With no listener, the output is dropped. Listeners are no part of a checkpoint.
type Handles interface {
	// Launch starts the program of options.Args, with a first listener. At options.Timeout, which counts only while the
	// sandbox runs, the command is over, and its group is killed unless its first process has ended.
	Launch(options RunOptions, how Launching) *call.Call[Command]
	// Commands lists those that are not over, by PID.
	Commands() *call.Call[[]Command]
	// Listen adds a listener. Follow it, and Launch, with Leave.
	Listen(listener Listener) *call.Call[Nothing]
	// Hear waits for output, or for the end.
	Hear(listener Listener) *call.Call[Heard]
	Leave(listener Listener) *call.Call[Nothing]
	// Feed is a Process's Send, but it first waits while much input is unread.
	Feed(command CommandID, data []byte, closeInput bool) *call.Call[Nothing]
	// SignalCommand signals its process group.
	SignalCommand(command CommandID, signal int) *call.Call[Nothing]
	ResizeCommand(command CommandID, rows, columns int) *call.Call[Nothing]
}

// CommandID names a command in every state that has it.
type CommandID uint64

// Launching is what Launch needs beyond the options.
type Launching struct {
	Listener uint64 // the Number of the first
	Input    bool   // standard input is open for Feed
	Tethered bool   // it is killed once it has no listener, as in a fork
}

// Command is one that was launched.
type Command struct {
	ID    CommandID
	PID   int
	Label []byte
}

// Listener is named by a number of the caller's choice.
type Listener struct {
	Command CommandID
	Number  uint64
}

// Heard is output in the order in which it came, and how the command ended if it is Over.
type Heard struct {
	Pieces   []call.Piece
	Over     bool
	ExitCode int // as in a Result
	TimedOut bool
	Exceeded Limit
}

// Process is a command that runs in the background.
type Process interface {
	SandboxID() string
	// Discard is Free, but kills it.
	Discard()

	// Wait waits up to timeout_ms (negative: without limit) for its end. Gives `running`, or else exit_code.
	//
	//c:db_process_wait
	Wait(timeout time.Duration) *call.Call[Result]

	// Read takes the output that has not been read, waiting up to timeout_ms if there is none and more can come.
	// Gives out, err, truncated, and `running` or else exit_code.
	//
	//c:db_process_read
	Read(timeout time.Duration) *call.Call[Result]

	// Send queues bytes for its standard input, and then the end of input if close_input is set. On a terminal it
	// types them, and the end of input is Ctrl-D.
	//
	//c:db_process_send
	Send(data []byte, closeInput bool) *call.Call[Nothing]

	// Resize sets the size of its terminal, which sends SIGWINCH. That it has ended is no error.
	//
	//c:db_process_resize
	Resize(rows, columns int) *call.Call[Nothing]

	// Kill signals its process group. That it has ended is no error.
	//
	//c:db_process_kill
	Kill(signal int) *call.Call[Nothing]

	// Free frees the handle. The process runs on, and its output is dropped.
	//
	//c:db_process_free manual
	Free()
}
