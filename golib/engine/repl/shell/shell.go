// Package shell is the bash of Shell: how it is started, fed and interrupted.
package shell

import (
	"bytes"
	"context"
	_ "embed" // for the prelude
	"fmt"
	"strconv"
	"strings"
	"syscall"

	"deltabox/golib/driver"
	"deltabox/golib/engine/descendants"
	"deltabox/golib/engine/repl"
	"deltabox/golib/fault"
)

//go:embed prelude.bash
var prelude []byte

// The && keeps a failure of the command as a whole away from `set -e` and the ERR trap.
const runCommand = `\builtin . /proc/self/fd/53 53<<<"$__deltabox_runner" </dev/null 2>&52 51>&- 52>&- && \builtin :`

const longestMessage = 1 << 20

// abortSignal is a real-time signal that the prelude traps.
const abortSignal = syscall.Signal(62)

// Protocol implements repl.Protocol.
type Protocol struct{}

// Program implements repl.Protocol.
func (Protocol) Program() repl.Program {
	return repl.Program{
		Name:          "bash",
		Args:          []string{"--norc", "--noprofile", "--noediting", "+H", "+o", "history", "-i"},
		RequestFD:     0,
		StderrFD:      52,
		Greeting:      prelude,
		AnnouncesEach: true,
	}
}

// Request implements repl.Protocol. The report is on a line of its own, since an interrupt drops the rest of a line.
func (Protocol) Request(cell repl.Cell) []byte {
	request := fmt.Appendf(nil, "__deltabox_begin %d %s; %s", cell.Serial, quote(cell.Source), runCommand)
	return append(request, report(cell.Serial)...)
}

// Reseed implements repl.Protocol.
func (Protocol) Reseed() []byte { return nil }

func report(serial uint64) []byte { return fmt.Appendf(nil, "\n__deltabox_end %d\n", serial) }

// quote leaves only letters and digits as they are, so that no part of the word means anything to bash.
func quote(text string) []byte {
	const digits = "0123456789abcdef"
	word := []byte("$'")
	for _, c := range []byte(text) {
		if 'a' <= c && c <= 'z' || 'A' <= c && c <= 'Z' || '0' <= c && c <= '9' {
			word = append(word, c)
		} else {
			word = append(word, '\\', 'x', digits[c>>4], digits[c&0xf])
		}
	}
	return append(word, '\'')
}

// Decode implements repl.Protocol.
func (Protocol) Decode(serial uint64, pending []byte) (repl.Message, int, error) {
	line, _, complete := bytes.Cut(pending, []byte{'\n'})
	if !complete {
		if len(pending) > longestMessage {
			return repl.Message{}, 0, fault.New(fault.Internal, "the shell's reply is garbled")
		}
		return repl.Message{}, len(pending) + 1, nil
	}
	var message repl.Message
	words := strings.Fields(string(line))
	switch {
	case len(words) < 3 || words[1] != strconv.FormatUint(serial, 10):
	case words[0] == "started":
		message.Kind = repl.Started
		for _, word := range words[2:] {
			if pid, err := strconv.Atoi(strings.TrimPrefix(word, "/proc/")); err == nil {
				message.Older = append(message.Older, pid)
			}
		}
	case words[0] == "ended":
		if code, err := strconv.Atoi(words[2]); err == nil {
			message.Kind, message.Reply.ExitCode = repl.Done, code
		}
	}
	return message, len(line) + 1, nil
}

// Interrupt implements repl.Protocol. The jobs of earlier commands are left alone.
func (Protocol) Interrupt(ctx context.Context, target repl.Target, force repl.Force) []byte {
	forShell, forCommand := abortSignal, syscall.SIGKILL
	switch force {
	case repl.Polite:
		forCommand = syscall.SIGINT
	case repl.Firm:
		descendants.Signal(ctx, target.Generation, syscall.SIGINT, target.PID) // a builtin may be blocked
	case repl.Final:
		forShell = syscall.SIGKILL
	}
	// The shell first, or it would go on to the next command when its child dies.
	descendants.Signal(ctx, target.Generation, forShell, target.PID)
	descendants.Signal(ctx, target.Generation, forCommand, descendants.List(ctx, target.Generation, target.PID, target.Older)...)
	// The signal may have hit the first report.
	return report(target.Serial)
}

// Busy implements repl.Protocol. It takes a shell that is stopped, or in uninterruptible sleep.
func (Protocol) Busy(pid int) error {
	return fault.New(fault.InterpreterBusy, "the shell has not finished an earlier command, which was interrupted, "+
		"so this one has not been run. Try again later, roll back, or end the shell with run(\"kill -9 %d\")", pid)
}

// Died implements repl.Protocol.
func (Protocol) Died(exit driver.Exit, idle bool) repl.Reply {
	reply := repl.Reply{ExitCode: repl.ExitCode(exit)}
	switch {
	case idle:
		reply.Notice = "deltabox: the shell had ended, so this command was not run; the next one starts a new shell\n"
		if reply.ExitCode == 0 {
			reply.ExitCode = 1
		}
	case exit.Signal != 0:
		reply.Notice = "deltabox: the shell was killed; the next command starts a new one\n"
	}
	return reply
}
