package session

import (
	"deltabox/golib/api"
	"deltabox/golib/api/call"
	"deltabox/golib/engine/repl/interpreter"
	"deltabox/golib/fault"
)

// SetVariable gives a variable of the interpreter a value, which the session keeps until it has been sent.
func (s *Session) SetVariable(name string, value []byte, options api.RunOptions) *call.Call[api.Result] {
	if err := interpreter.CheckVariable(name, value); err != nil {
		return call.Failed[api.Result](err)
	}
	if limit := s.sandbox.Limits.Memory; limit > 0 && int64(len(value)) > limit { // that would cost the other variables
		return call.Failed[api.Result](fault.New(fault.LimitExceeded,
			"the value takes %d bytes, and the sandbox's memory limit is %d", len(value), limit))
	}
	return s.enqueue(pythonREPL, options, func(c *replClient) { c.hand(interpreter.Set(c.version, name, value)) })
}

// GetVariable gives a variable of the interpreter.
func (s *Session) GetVariable(name string, options api.RunOptions) *call.Call[api.Result] {
	if err := interpreter.CheckVariable(name, nil); err != nil {
		return call.Failed[api.Result](err)
	}
	return s.enqueue(pythonREPL, options, func(c *replClient) { c.hand(interpreter.Get(c.version, name)) })
}

func (c *replClient) hand(pieces [][]byte) {
	for _, piece := range pieces {
		c.session.channels.Hand(c.job.channel(inputRole), piece)
	}
}
