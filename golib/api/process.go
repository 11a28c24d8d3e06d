package api

import (
	"time"

	"deltabox/golib/api/call"
)

// Handles finds a sandbox's background processes again, as after a fork.
type Handles interface{}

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
