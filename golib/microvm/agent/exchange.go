package agent

import (
	"errors"
	"io"
	"math"
	"time"

	"deltabox/golib/api/call"
	"deltabox/golib/driver"
	"deltabox/golib/engine"
	"deltabox/golib/engine/session"
	"deltabox/golib/fault"
	"deltabox/golib/microvm/link"
	"deltabox/golib/microvm/protocol"
)

const progressEvery = 50 * time.Millisecond

// exchange is one request, and the stream that it is answered on.
type exchange struct {
	*host
	protocol.Request
	stream *link.Stream
}

// serve starts the calls in the order in which the host made them.
func (h *host) serve() {
	for {
		stream, err := h.link.Accept()
		if err != nil {
			return
		}
		x := &exchange{host: h, stream: stream}
		if err := protocol.Read(stream, math.MaxUint32, &x.Request); err != nil {
			stream.Reset()
			continue
		}
		failed := func(err error) { x.answer(nil, err) }
		if transfer := transfers[x.Op]; transfer != nil {
			fault.Go(func() { x.answer(x.staged(transfer)) }, failed)
		} else if x.Op == protocol.Dial {
			fault.Go(x.dial, failed)
		} else {
			started := x.start()
			fault.Go(func() { x.answer(x.follow(started)) }, failed)
		}
	}
}

// follow passes on a call's output and progress, and the host's wish to cancel it.
func (x *exchange) follow(c *call.Call) (any, error) {
	fault.Go(func() {
		if _, err := x.stream.Read(make([]byte, 1)); errors.Is(err, io.EOF) {
			c.Cancel()
		} else {
			c.Abandon()
		}
	}, nil)
	patience := call.Forever
	if x.Op == protocol.Save || x.Op == protocol.Load {
		patience = progressEvery
	}
	for {
		// A failed write means a reset, which abandons the call.
		switch event, happened := c.Poll(patience); {
		case !happened:
			done, total := c.Progress()
			_ = protocol.Write(x.stream, protocol.Reply{Progress: &[2]int64{done, total}})
		case !event.Done:
			_ = protocol.Write(x.stream, protocol.Reply{Piece: &event.Piece})
		default:
			return event.Value, event.Err
		}
	}
}

// answer ends the exchange. What the call has made gets the name that the host chose.
func (x *exchange) answer(value any, err error) {
	defer x.stream.Close()
	reply := protocol.Reply{Done: true}
	if err != nil {
		reply, value = protocol.Failed(err), nil
	}
	switch value := value.(type) {
	case *session.Result:
		reply.Result = value
	case engine.Sandboxes:
		for i, box := range value {
			x.sandboxes.put(x.Forks[i], box)
		}
	case engine.NewCheckpoint:
		x.checkpoints.put(x.Checkpoint, value.Checkpoint)
	case engine.Checkpoint:
		x.checkpoints.put(x.Checkpoint, value)
	case *engine.Process:
		x.processes.put(x.Process, value)
		reply.Number = int64(value.PID)
	case []session.ProcessInfo:
		reply.Processes = value
	case []driver.Change:
		reply.Changes = value
	case engine.Stats:
		reply.Stats = &value
	case []string:
		reply.Names = value
	case []byte:
		reply.Data = value
	case int64:
		reply.Number = value
	case bool:
		reply.Flag = value
	}
	if err := protocol.Write(x.stream, reply); err != nil {
		_ = protocol.Write(x.stream, protocol.Failed(err)) // the reply may have been too large
	}
}
