package interpreter

import (
	"slices"
	"sync"

	"deltabox/golib/api"
	"deltabox/golib/engine/repl"
	"deltabox/golib/fault"
)

// Named is the protocol of a named interpreter. The programs of other languages speak it too, and ignore a seed.
type Named struct {
	Protocol
	Runs func() repl.Program
}

// NamedPython is the same Python, with named.py.
var NamedPython = Named{Runs: sync.OnceValue(func() repl.Program {
	named := program
	named.Greeting = slices.Concat(program.Greeting, parts("named"), frame(namedFrame, ""))
	return named
})}

// Program implements repl.Protocol.
func (n Named) Program() repl.Program { return n.Runs() }

// Request implements repl.Protocol.
func (Named) Request(cell repl.Cell) (frames []byte) {
	for _, entry := range cell.Lasting {
		frames = append(frames, frame(lastingFrame, entry)...)
	}
	for _, entry := range cell.Passing {
		frames = append(frames, frame(passingFrame, entry)...)
	}
	return append(frames, frame(cellFrame, cell.Source)...)
}

// Stop is the request that takes the place of SIGINT.
func Stop() []byte { return frame(stopFrame, "") }

// Decode implements repl.Protocol.
func (Named) Decode(_ uint64, pending []byte) (repl.Message, int, error) {
	return decode(pending, api.MaxNamedReply)
}

// Busy implements repl.Protocol.
func (Named) Busy(int) error {
	return fault.New(fault.InterpreterBusy, "the interpreter is still running earlier code, which did not stop when it was "+
		"interrupted, so this code has not been run. Try again once that has finished, which keeps the variables, or restart it")
}
