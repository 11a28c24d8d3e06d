// Package repl is what the interpreters and the shells have in common:
// a program that takes one request at a time on one pipe, and answers on another.
package repl

import (
	"context"

	"deltabox/golib/api"
	"deltabox/golib/driver"
)

// ReplyFD is where a REPL writes its messages: clear of the low numbers that workloads choose,
// and below 64, where the kernel would have to grow the descriptor table.
const ReplyFD = 51

// Protocol is one kind of REPL. It holds no state: that belongs to checkpoints.
type Protocol interface {
	Program() Program
	// Request encodes a request.
	Request(cell Cell) []byte
	// Reseed is a request, with no reply, for new random streams. It is empty if there is no such thing.
	Reseed() []byte
	// Decode gives the first message in pending, which may share its memory, and its size. If that size is more than
	// pending has, the message is incomplete, and at least that long.
	Decode(serial uint64, pending []byte) (Message, int, error)
	// Interrupt signals a REPL that is serving a request, and gives what to send it afterwards.
	Interrupt(ctx context.Context, target Target, force Force) []byte
	// Died is the reply of a REPL that ended. If it was idle then, the request has not been run.
	Died(exit driver.Exit, idle bool) Reply
	// Busy is the error of a request behind one that no interrupt has stopped. It names the ways out.
	Busy(pid int) error
}

// Cell is code to run. Only a named REPL is given variables, which are of the form NAME=value.
type Cell struct {
	Serial  uint64 // counts from 1
	Source  string
	Lasting []string // to set first
	Passing []string // to set over those, for this code alone
}

// Program says how to start a REPL.
type Program struct {
	Name      string   // what to look for on the PATH
	Args      []string // after the program's name
	Launcher  []string // if there is one, it is run in place of the program, and given its path and its Args
	Env       []string // under the sandbox's
	RequestFD int
	StderrFD  int
	Greeting  []byte // sent before the first request
	Anchored  bool
	Version   int // of its protocol
	// AnnouncesEach means that no request may be interrupted before its Started. Otherwise only the first.
	AnnouncesEach bool
}

// Kind tells messages apart.
type Kind int

// The kinds of message.
const (
	Noise   Kind = iota // to be ignored
	Started             // the request is running: an interrupt that came before may have been missed
	Done
)

// Message is something that a REPL said.
type Message struct {
	Kind  Kind
	Older []int // with Started: the processes that are older than the request
	Reply Reply // with Done
}

// Reply is a REPL's answer, apart from its output.
type Reply struct {
	ExitCode int
	Running  bool   // the request goes on, with nobody listening
	Notice   string // for standard error
	Text     []byte // nil when there is no value
	Error    *api.ExecutionError
	Displays []api.Display
}

// Force is how hard an interrupt tries. Each step follows when the one before has had no effect.
type Force int

// The steps.
const (
	Polite Force = iota + 1
	Firm
	Final
)

// Target is a REPL to interrupt.
type Target struct {
	Generation driver.Generation
	PID        int
	Serial     uint64
	Older      []int
}

// ExitCode is a process's exit code, or minus the signal that killed it.
func ExitCode(exit driver.Exit) int {
	if exit.Signal != 0 {
		return -int(exit.Signal)
	}
	return exit.Code
}
