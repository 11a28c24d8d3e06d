package main

// #include "internal.h"
import "C"

import (
	"maps"
	"slices"
	"syscall"
	"unsafe"

	"deltabox/golib/api/call"
	"deltabox/golib/driver"
	"deltabox/golib/engine"
	"deltabox/golib/engine/repl"
	"deltabox/golib/engine/session"
	"deltabox/golib/facade"
	"deltabox/golib/fault"
	"deltabox/golib/microvm"
)

var (
	errNoMemory = fault.New(fault.LimitExceeded, "making the result: %w", syscall.ENOMEM)
	errNoResult = fault.New(fault.InvalidArgument, "the pointer for the result is NULL")
)

type cResult = C.db_result

// builder fills a db_result.
type builder struct {
	*cResult
	failed bool
}

// deliver stores a value of the engine's, or a call.Piece, as a new result.
func deliver(value any, out **C.db_result) error {
	if out == nil {
		return errNoResult
	}
	b := builder{cResult: C.dbc_result()}
	if b.cResult != nil {
		b.fill(value)
	}
	if b.cResult == nil || b.failed {
		C.db_result_free(b.cResult)
		if holder, ok := value.(call.Discarder); ok {
			holder.Discard()
		}
		return errNoMemory
	}
	*out = b.cResult
	return nil
}

func (b *builder) fill(value any) {
	b.done = 1
	switch value := value.(type) {
	case call.Piece:
		b.done = 0
		if value.Stderr {
			b.err = keep(b, value.Data)
		} else {
			b.out = keep(b, value.Data)
		}
	case *session.Result:
		b.fillRun(value)
	case *facade.Store:
		b.store, b.name = C.db_store_t(stores.Put(value)), keep(b, value.Path)
	case engine.Sandboxes:
		b.sandboxes, b.sandbox_count = array(b, value, sandboxHandle)
	case microvm.Sandboxes:
		b.sandboxes, b.sandbox_count = array(b, value, sandboxHandle)
	case engine.NewCheckpoint:
		b.fillCheckpoint(value.Checkpoint, value.Info())
	case microvm.NewCheckpoint:
		b.fillCheckpoint(value.Checkpoint, value.Info())
	case facade.Checkpoint:
		b.fillCheckpoint(value, value.Info())
	case []facade.Checkpoint:
		b.checkpoints, b.checkpoint_count = array(b, value, checkpointHandle)
	case []driver.Change:
		b.changes, b.change_count = array(b, value, b.change)
	case driver.Usage:
		b.fillUsage(value)
	case int64:
		b.bytes = C.int64_t(value)
	case *engine.Process:
		b.process, b.pid, b.running = C.db_process_t(processes.Put(value)), C.int(value.PID), 1
	case *microvm.Process:
		b.process, b.pid, b.running = C.db_process_t(processes.Put(value)), C.int(value.PID), 1
	case []session.ProcessInfo:
		b.processes, b.process_count = array(b, value, func(info session.ProcessInfo) C.db_process_info {
			return C.db_process_info{pid: C.int(info.PID), ppid: C.int(info.Parent), command: keep(b, info.Command)}
		})
	case []byte:
		b.data = keep(b, value)
	case []string:
		b.names, b.name_count = array(b, value, func(name string) C.db_bytes { return keep(b, name) })
	case bool:
		b.exists = flag(value)
	}
}

func (b *builder) fillRun(run *session.Result) {
	b.out, b.err = keep(b, run.Stdout), keep(b, run.Stderr)
	b.exit_code, b.exceeded = C.int(run.ExitCode), C.int(run.Exceeded)
	b.timed_out, b.truncated, b.running = flag(run.TimedOut), flag(run.Truncated), flag(run.Running)
	if run.Text != nil {
		b.text = keep(b, run.Text)
	}
	if run.Error != nil {
		b.error_name, b.error_value = keep(b, run.Error.Name), keep(b, run.Error.Value)
		b.error_traceback = keep(b, run.Error.Traceback)
	}
	b.displays, b.display_count = array(b, run.Displays, func(shown repl.Display) C.db_display {
		return C.db_display{
			object: C.int(shown.Object), is_value: flag(shown.IsValue), mime: keep(b, shown.MIME), data: keep(b, shown.Data),
		}
	})
}

func (b *builder) fillCheckpoint(checkpoint facade.Checkpoint, info engine.Info) {
	b.checkpoint, b.id = checkpointHandle(checkpoint), keep(b, checkpoint.ID())
	if name := checkpoint.Name(); name != "" {
		b.name = keep(b, name)
	}
	if parent := facade.Parent(checkpoint); parent != nil {
		b.parent = checkpointHandle(parent)
	}
	b.created_ns, b.persisted, b.warm = C.int64_t(info.Created.UnixNano()), flag(info.Persisted), flag(info.Warm)
}

func (b *builder) fillUsage(usage driver.Usage) {
	b.bytes = C.int64_t(usage.Total)
	b.sizes, b.size_count = array(b, slices.Sorted(maps.Keys(usage.Checkpoints)), func(id string) C.db_size {
		size := usage.Checkpoints[id]
		return C.db_size{id: keep(b, id), bytes: C.int64_t(size.Bytes), own_bytes: C.int64_t(size.Own)}
	})
	b.damaged, b.damaged_count = array(b, slices.Sorted(maps.Keys(usage.Damaged)), func(id string) C.db_damage {
		return C.db_damage{id: keep(b, id), reason: keep(b, usage.Damaged[id])}
	})
}

func sandboxHandle[T facade.Sandbox](box T) C.db_sandbox_t { return C.db_sandbox_t(sandboxes.Put(box)) }

func checkpointHandle(checkpoint facade.Checkpoint) C.db_checkpoint_t {
	return C.db_checkpoint_t(checkpoints.Put(checkpoint))
}

// allocate gives zeroed memory that is freed with the result, or nil.
func allocate[T any](b *builder, count int) []T {
	var element T
	block := C.dbc_block(b.cResult, C.size_t(uintptr(count)*unsafe.Sizeof(element)))
	if block == nil {
		b.failed = true
		return nil
	}
	return unsafe.Slice((*T)(block), count)
}

func keep[T string | []byte](b *builder, data T) C.db_bytes {
	block := allocate[byte](b, len(data)+1)
	copy(block, data)
	return C.db_bytes{data: (*C.char)(unsafe.Pointer(unsafe.SliceData(block))), size: C.size_t(len(data))}
}

func array[From, To any](b *builder, values []From, convert func(From) To) (*To, C.size_t) {
	if len(values) == 0 {
		return nil, 0
	}
	block := allocate[To](b, len(values))
	for i := range block {
		block[i] = convert(values[i])
	}
	return unsafe.SliceData(block), C.size_t(len(block))
}

func flag(set bool) C.int {
	if set {
		return 1
	}
	return 0
}
