package session

import (
	"context"
	"math"

	"deltabox/golib/api"
	"deltabox/golib/api/call"
	"deltabox/golib/fault"
)

// terminalType is in the terminfo that every distribution installs with ncurses.
const terminalType = "TERM=xterm-256color"

// Resize sets the size of a job's terminal.
func (s *Session) Resize(id JobID, rows, columns int) *call.Call[api.Nothing] {
	return s.resize(s.heldJob, id, rows, columns)
}

func checkSize(rows, columns int) error {
	if min(rows, columns) < 1 || max(rows, columns) > math.MaxUint16 {
		return fault.New(fault.InvalidArgument, "rows and columns must be from 1 to %d", math.MaxUint16)
	}
	return nil
}

func (s *Session) resize(find func(JobID) (*job, error), id JobID, rows, columns int) *call.Call[api.Nothing] {
	if err := checkSize(rows, columns); err != nil {
		return call.Failed[api.Nothing](err)
	}
	// It signals a process, so it must not fall inside a pause.
	return serve(s, func(context.Context) (none api.Nothing, _ error) {
		s.mu.Lock()
		defer s.mu.Unlock()
		j, err := find(id)
		if err != nil {
			return none, err
		}
		if !j.terminal {
			return none, fault.New(fault.InvalidArgument, "the process has no terminal to resize: start it with pty set")
		}
		return none, s.channels.Resize(id.channel(stdoutRole), uint16(rows), uint16(columns))
	})
}

// typeKeys sends to a job's terminal, which has no end of input but Ctrl-D. Inside a line, that key only hands the line
// over, and it takes a second.
func (s *Session) typeKeys(j *job, keys []byte, endInput bool) {
	const controlD = 4
	input := j.id.channel(inputRole)
	if s.channels.Send(input, keys); len(keys) > 0 {
		last := keys[len(keys)-1]
		j.inLine = last >= ' ' || last == '\t'
	}
	if endInput && j.inLine {
		s.channels.Send(input, []byte{controlD})
	}
	if endInput {
		s.channels.Send(input, []byte{controlD})
		j.inLine = false
	}
}
