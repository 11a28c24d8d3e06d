// Package interpreter is the Python of RunCode: the program that runs inside, and its protocol.
//
// Both directions carry frames: a kind byte, a 32-bit little-endian size, and that many bytes.
// A stored checkpoint holds the interpreter of the release that took it, so a new kind of request needs a new Version.
package interpreter

import (
	"context"
	"crypto/rand"
	"embed"
	"encoding/binary"
	"fmt"
	"slices"
	"strings"
	"syscall"
	"unsafe"

	"golang.org/x/sys/unix"

	"deltabox/golib/api"
	"deltabox/golib/driver"
	"deltabox/golib/engine/repl"
	"deltabox/golib/fault"
)

// The sources travel through the request pipe: no file of the sandbox is needed, so none can be missing.
//
//go:embed *.py
var sources embed.FS

// Version counts the changes to the kinds of request. Version 1 added variables.
const Version = 1

// Executable is what to look for, unless the sandbox has been told where its Python is.
const Executable = "python3"

// RequestFD is beside repl.ReplyFD.
const RequestFD = 50

// MaxSource is the size of the largest request, and of the largest reply.
const MaxSource = 1 << 30

const (
	headerSize = 5

	// To the interpreter.
	partFrame  = 'P' // a name, a newline and a source, which is compiled when it is needed
	watchFrame = 'W' // ends the greeting
	codeFrame  = 'C'
	seedFrame  = 'R'
	getFrame   = 'G' // a name and a newline
	setFrame   = 'V' // the same, and a value
	// To a named one, in any language.
	namedFrame   = 'N' // ends Python's greeting
	lastingFrame = 'L' // NAME=value
	passingFrame = 'E' // the same, until the end of the next cell
	cellFrame    = 'K'
	stopFrame    = 'I' // only to Java's
	// From it.
	startedFrame = 'S'
	doneFrame    = 'D' // holds the frames below
	textFrame    = 't'
	nameFrame    = 'n' // starts an exception
	valueFrame   = 'v'
	traceFrame   = 'b'
	objectFrame  = 'o' // starts a displayed object; not empty if it is the value
	mimeFrame    = 'm'
	dataFrame    = 'd'
)

// Protocol implements repl.Protocol.
type Protocol struct{}

var program = repl.Program{
	Name: Executable,
	// -u also unbuffers C's stdio, and leaves nothing for a forked child to print twice.
	Args: []string{"-u", "-c", fmt.Sprintf(
		"(lambda f,g:(exec(f.read(%d),g),g['serve'](f,%d)))(open(%d,'rb'),{'__name__':'deltabox'})",
		len(source("serve")), repl.ReplyFD, RequestFD)},
	// malloc then asks for huge pages for large blocks, whose fork copies one entry for each 2 MiB.
	// serve.py takes the variable out again.
	Env:       []string{"GLIBC_TUNABLES=glibc.malloc.hugetlb=1:deltabox=1"},
	RequestFD: RequestFD,
	StderrFD:  2,
	Greeting: slices.Concat([]byte(source("serve")),
		parts("present", "imports", "packages", "generators", "displays", "notebook", "loop", "magics", "ipython"), frame(watchFrame, "")),
	Anchored: true,
	Version:  Version,
}

// Program implements repl.Protocol.
func (Protocol) Program() repl.Program { return program }

// Request implements repl.Protocol.
func (Protocol) Request(cell repl.Cell) []byte { return frame(codeFrame, cell.Source) }

// Reseed implements repl.Protocol. The request carries the seed,
// so that the streams replay from a checkpoint that was taken before it was read.
func (Protocol) Reseed() []byte { return frame(seedFrame, rand.Text()) }

// Decode implements repl.Protocol.
func (Protocol) Decode(_ uint64, pending []byte) (repl.Message, int, error) {
	return decode(pending, MaxSource)
}

func decode(pending []byte, limit int) (repl.Message, int, error) {
	if len(pending) < headerSize {
		return repl.Message{}, headerSize, nil
	}
	if kind := pending[0]; (kind != startedFrame && kind != doneFrame) || payloadSize(pending) > limit {
		return repl.Message{}, 0, fmt.Errorf("%w, or larger than %d bytes", errGarbled, limit)
	}
	kind, payload, complete := cut(pending)
	if !complete {
		return repl.Message{}, headerSize + payloadSize(pending), nil
	}
	if kind == startedFrame {
		return repl.Message{Kind: repl.Started}, headerSize + len(payload), nil
	}
	reply, err := decodeReply(payload)
	return repl.Message{Kind: repl.Done, Reply: reply}, headerSize + len(payload), err
}

var errGarbled = fault.New(fault.Internal, "the interpreter's reply is garbled")

func decodeReply(fields []byte) (repl.Reply, error) {
	var reply repl.Reply
	var exception api.ExecutionError
	display := api.Display{Object: -1}
	for len(fields) > 0 {
		kind, field, complete := cut(fields)
		if !complete {
			return reply, errGarbled
		}
		fields = fields[headerSize+len(field):]
		switch kind {
		case textFrame:
			reply.Text = field
		case nameFrame:
			exception.Name, reply.Error = string(field), &exception
		case valueFrame:
			exception.Value = shared(field)
		case traceFrame:
			exception.Traceback = shared(field)
		case objectFrame:
			display.Object++
			display.IsValue = len(field) > 0
		case mimeFrame:
			display.MIME = string(field)
		case dataFrame:
			display.Data = field
			reply.Displays = append(reply.Displays, display)
		default:
			return reply, errGarbled
		}
	}
	return reply, nil
}

// shared makes no copy of what may be hundreds of megabytes. A session never overwrites what it has received.
func shared(field []byte) string { return unsafe.String(unsafe.SliceData(field), len(field)) }

// Interrupt implements repl.Protocol. It never kills: the variables are worth more than a prompt answer.
func (Protocol) Interrupt(ctx context.Context, target repl.Target, force repl.Force) []byte {
	if force != repl.Firm {
		_ = target.Generation.Signal(ctx, target.PID, syscall.SIGINT)
		return nil
	}
	// system(3) ignores SIGINT while it waits, so the rest of the group must get it, as at a terminal.
	processes, _ := target.Generation.List(ctx)
	for _, process := range processes {
		if process.Group == target.PID && process.PID != target.PID {
			_ = target.Generation.Signal(ctx, process.PID, syscall.SIGINT)
		}
	}
	return nil
}

// Busy implements repl.Protocol.
func (Protocol) Busy(int) error {
	return fault.New(fault.InterpreterBusy, "the interpreter is still running earlier code, which did not stop when it "+
		"was interrupted, so this code has not been run. Try again once that has finished, which keeps the variables; "+
		"roll back to a checkpoint; or call restart_interpreter(), which keeps the files and the other processes")
}

// Restarted is the reply of an interpreter that was ended on purpose.
func Restarted() repl.Reply { return death(-int(syscall.SIGKILL), "the interpreter was restarted") }

// Died implements repl.Protocol.
func (Protocol) Died(exit driver.Exit, idle bool) repl.Reply {
	value := fmt.Sprintf("the interpreter exited with code %d", exit.Code)
	if exit.Signal != 0 {
		value = fmt.Sprintf("the interpreter was killed by signal %d (%s)", exit.Signal, unix.SignalName(exit.Signal))
	}
	if idle {
		value += " before this code, which has not been run"
	}
	value += "; the next call starts a new one, and a rollback brings back the old one with its variables"
	return death(repl.ExitCode(exit), value)
}

func death(exitCode int, value string) repl.Reply {
	const name = "InterpreterDied"
	return repl.Reply{
		ExitCode: exitCode,
		Error:    &api.ExecutionError{Name: name, Value: value, Traceback: name + ": " + value + "\n"},
	}
}

// source is indented by one space a level, so that the greeting fits in a pipe and the interpreter never waits for the rest.
func source(name string) string {
	text, _ := sources.ReadFile(name + ".py")
	var narrow strings.Builder
	for line := range strings.Lines(string(text)) {
		indent := len(line) - len(strings.TrimLeft(line, " "))
		narrow.WriteString(line[indent-indent/4:])
	}
	return narrow.String()
}

func parts(names ...string) (frames []byte) {
	for _, name := range names {
		frames = append(frames, frame(partFrame, name+"\n"+source(name))...)
	}
	return frames
}

func frame(kind byte, payload string) []byte {
	encoded := append(make([]byte, 0, headerSize+len(payload)), kind)
	return append(binary.LittleEndian.AppendUint32(encoded, uint32(len(payload))), payload...)
}

func payloadSize(data []byte) int { return int(binary.LittleEndian.Uint32(data[1:])) }

func cut(data []byte) (kind byte, payload []byte, complete bool) {
	if len(data) < headerSize || len(data)-headerSize < payloadSize(data) {
		return 0, nil, false
	}
	end := headerSize + payloadSize(data)
	return data[0], data[headerSize:end:end], true
}
