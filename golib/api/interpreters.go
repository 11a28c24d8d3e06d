package api

import (
	"encoding/binary"

	"deltabox/golib/api/call"
)

// The limits of a sandbox's named interpreters.
const (
	MaxInterpreters = 64
	MaxNamedReply   = 64 << 20 // bytes of one piece of code's value, displays and error
)

// Interpreters are those that a sandbox has beside its first. They are part of its state, as its processes are.
// RunCode reaches one by its name, and then also takes Env, which holds for that code alone.
// A name that none has is fault.StaleHandle.
type Interpreters interface {
	// AddInterpreter gives the one of that name, which it adds if there is none. Its first code starts it.
	AddInterpreter(wanted Interpreter) *call.Call[Interpreter]
	// ListInterpreters gives the oldest first.
	ListInterpreters() *call.Call[[]Interpreter]
	// EndInterpreter kills one, with all that it has started. Unless it is removed, its next code starts it again.
	EndInterpreter(name string, remove bool) *call.Call[Nothing]
	// SetInterpreterEnv lays variables over the sandbox's. One that is running gets what has changed with its next code.
	SetInterpreterEnv(env []string) *call.Call[Nothing]
}

// Interpreter is one that has a name.
type Interpreter struct {
	Name     string
	Language string // python, bash, javascript, typescript, r or java
	Dir      string // where it starts; relative to the user's home
	User     string // as in RunOptions
}

// Tally comes with the result of code that a named interpreter has run.
type Tally struct {
	Count   uint64 // the pieces of code since its start, with this one, and without blank ones
	Printed uint64 // bytes of output. A caller that falls far behind the stream is given fewer
}

// Display is how a tally travels: as the last of the displays, and as part of no object.
func (t Tally) Display() Display {
	data, _ := binary.Append(nil, binary.LittleEndian, t)
	return Display{Object: -1, Data: data}
}

// TakeTally removes it from the displays. It is zero if the code was not run.
func (r *Result) TakeTally() (tally Tally) {
	if last := len(r.Displays) - 1; last >= 0 && r.Displays[last].Object < 0 {
		_, _ = binary.Decode(r.Displays[last].Data, binary.LittleEndian, &tally)
		r.Displays = r.Displays[:last]
	}
	return tally
}
