package agent

import (
	"syscall"

	"deltabox/golib/api/call"
	"deltabox/golib/engine"
	"deltabox/golib/fault"
	"deltabox/golib/microvm/protocol"
)

var (
	errReleased = fault.New(fault.CheckpointNotFound, "the checkpoint has been released")
	errUnknown  = fault.New(fault.Internal, "the agent does not know the request")
)

func failed(err error) *call.Call { return call.Finished(nil, err) }

// start begins a call that has no payload. It does not block.
func (x *exchange) start() *call.Call {
	switch {
	case x.Op == protocol.Stats:
		return call.Finished(x.store.Engine().Stats(), nil)
	case x.Op == protocol.Settle:
		return x.store.Settle()
	case x.Op == protocol.SetBudget:
		return x.openStore(*x.Budget)
	case x.Op == protocol.SetClock:
		return call.Finished(nil, x.SetClock(int64(x.Number)))
	case x.Op == protocol.Close:
		x.sandboxes.remove(x.Sandbox, (*engine.Sandbox).Close)
	case x.Op == protocol.Release:
		x.checkpoints.remove(x.Checkpoint, engine.Checkpoint.Release)
	case x.Op == protocol.Forget && x.Flag:
		x.processes.remove(x.Process, (*engine.Process).Discard)
	case x.Op == protocol.Forget:
		x.processes.remove(x.Process, (*engine.Process).Forget)
	case x.Process != 0 && x.Op != protocol.Start:
		return x.onProcess()
	case x.Sandbox != 0:
		return x.withSandbox(x.onSandbox)
	default:
		return x.withCheckpoint(x.Checkpoint, x.onCheckpoint)
	}
	return call.Finished(nil, nil)
}

func (x *exchange) withSandbox(begin func(*engine.Sandbox) *call.Call) *call.Call {
	if box, known := x.sandboxes.get(x.Sandbox); known {
		return begin(box)
	}
	return failed(engine.ErrClosed)
}

func (x *exchange) withCheckpoint(id string, begin func(engine.Checkpoint) *call.Call) *call.Call {
	if checkpoint, known := x.checkpoints.get(id); known {
		return begin(checkpoint)
	}
	return failed(errReleased)
}

func (x *exchange) diff(compare func(*engine.Checkpoint) *call.Call) *call.Call {
	if x.Since == "" {
		return compare(nil)
	}
	return x.withCheckpoint(x.Since, func(since engine.Checkpoint) *call.Call { return compare(&since) })
}

func (x *exchange) onSandbox(box *engine.Sandbox) *call.Call {
	switch x.Op {
	case protocol.Run:
		return box.Run(*x.Command)
	case protocol.Shell:
		return box.Shell(x.Command.Text, x.Command.Options)
	case protocol.RunCode:
		return box.RunCode(x.Command.Text, x.Command.Options)
	case protocol.Start:
		return box.Start(*x.Command)
	case protocol.Processes:
		return box.Processes()
	case protocol.ReadFile:
		return box.ReadFile(x.Path)
	case protocol.WriteFile:
		return box.WriteFile(x.Path, x.Data)
	case protocol.ListFiles:
		return box.ListFiles(x.Path)
	case protocol.FileExists:
		return box.FileExists(x.Path)
	case protocol.RemoveFile:
		return box.RemoveFile(x.Path)
	case protocol.Checkpoint:
		return box.Checkpoint("")
	case protocol.Rollback:
		return x.withCheckpoint(x.Checkpoint, box.Rollback)
	case protocol.Fork:
		return box.Fork(len(x.Forks), x.Flag)
	case protocol.Diff:
		return x.diff(box.Diff)
	default:
		return failed(errUnknown)
	}
}

func (x *exchange) onCheckpoint(checkpoint engine.Checkpoint) *call.Call {
	switch x.Op {
	case protocol.Fork:
		return checkpoint.Fork(len(x.Forks), x.Flag)
	case protocol.Diff:
		return x.diff(checkpoint.Diff)
	case protocol.Warm:
		return call.Finished(checkpoint.Info().Warm, nil)
	case protocol.Memory:
		return checkpoint.Memory()
	case protocol.Evict:
		return checkpoint.Evict()
	default:
		return failed(errUnknown)
	}
}

func (x *exchange) onProcess() *call.Call {
	process, known := x.processes.get(x.Process)
	switch {
	case !known:
		return failed(fault.New(fault.StaleHandle, "the process handle has been freed"))
	case x.Op == protocol.Wait:
		return process.Wait(x.Timeout)
	case x.Op == protocol.ReadOutput:
		return process.Read(x.Timeout)
	case x.Op == protocol.Send:
		return process.Send(x.Data, x.Flag)
	case x.Op == protocol.Signal:
		return process.Signal(syscall.Signal(x.Number))
	default:
		return failed(errUnknown)
	}
}
