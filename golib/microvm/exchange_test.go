package microvm

import (
	"context"
	"io"
	"net"
	"strings"
	"testing"
	"time"

	"deltabox/golib/api/call"
	"deltabox/golib/driver"
	"deltabox/golib/engine/session"
	"deltabox/golib/fault"
	"deltabox/golib/microvm/control"
	"deltabox/golib/microvm/link"
	"deltabox/golib/microvm/protocol"
)

// lying gives a machine whose agent answers every request in one way.
func lying(t *testing.T, answer func(io.Writer)) *machine {
	t.Helper()
	m := &machine{link: link.New(link.Host, 1), spec: control.Machine{Patience: 10 * time.Millisecond}}
	m.life, m.end = context.WithCancelCause(context.Background())
	guest := link.New(link.Guest, 8)
	near, far := net.Pipe()
	if m.link.Attach(near) != nil || guest.Attach(far) != nil {
		t.Fatal("the link is not new")
	}
	t.Cleanup(func() { guest.Fail(net.ErrClosed) })
	go func() {
		for stream, err := guest.Accept(); err == nil; stream, err = guest.Accept() {
			answer(stream)
		}
	}()
	return m
}

func replying(reply protocol.Reply) func(io.Writer) {
	return func(to io.Writer) { _ = protocol.Write(to, reply) }
}

func sending(raw string) func(io.Writer) {
	return func(to io.Writer) { _, _ = io.WriteString(to, raw) }
}

func changing(paths ...string) func(io.Writer) {
	reply := protocol.Reply{Done: true}
	for _, path := range paths {
		change := driver.Change{Path: path}
		change.New.Mode = driver.FileMode
		reply.Changes = append(reply.Changes, change)
	}
	return replying(reply)
}

func TestWhatAGuestSaysIsChecked(t *testing.T) {
	for _, lie := range []struct {
		op     protocol.Op
		answer func(io.Writer)
		cause  string
	}{
		{protocol.Run, replying(protocol.Reply{Done: true}), "no result"},
		{protocol.Run, replying(protocol.Reply{Done: true, Result: &session.Result{Exceeded: 99}}), "no result"},
		{protocol.Run, replying(protocol.Reply{Piece: &call.Piece{Data: []byte("x")}}), "not asked for"},
		{protocol.ReadFile, replying(protocol.Reply{Payload: true}), "not asked for"},
		{protocol.ListFiles, replying(protocol.Reply{Done: true, Names: []string{"../x"}}), "not a file's name"},
		{protocol.Diff, changing("../x"), "not a path"},
		{protocol.Diff, changing("/etc/passwd"), "not a path"},
		{protocol.Diff, changing("sub/.GIT/hooks/pre-commit"), "not a path"},
		{protocol.Diff, changing("twice", "other", "twice"), "is none"},
		{protocol.Checkpoint, sending("\xff\xff\xff\xff"), "are allowed"},
		{protocol.Checkpoint, sending("\x02\x00\x00\x00\xff\xff"), "not valid"},
	} {
		_, err := lying(t, lie.answer).ask(t.Context(), protocol.Request{Op: lie.op})
		if err == nil || !strings.Contains(err.Error(), lie.cause) {
			t.Errorf("call %d gave %v, not %q", lie.op, err, lie.cause)
		}
	}
}

func TestAGuestsErrorIsGivenACodeThatExists(t *testing.T) {
	told := &protocol.Failure{Code: 1000, Message: strings.Repeat("x", 1<<19)}
	_, err := lying(t, replying(protocol.Reply{Done: true, Error: told})).ask(t.Context(), protocol.Request{Op: protocol.Close})
	if got := fault.From(err); got.Code != fault.Internal || len(got.Message) > 1<<15 {
		t.Errorf("got code %d and %d bytes", got.Code, len(got.Message))
	}
}

func TestASilentGuestCannotOutlastATimeoutOrItsSandbox(t *testing.T) {
	m := lying(t, func(io.Writer) {})
	command := &session.Command{Options: session.Options{Timeout: time.Millisecond}}
	if _, err := m.ask(t.Context(), protocol.Request{Op: protocol.Run, Command: command}); err == nil || !strings.Contains(err.Error(), "after its timeout") {
		t.Errorf("got %v", err)
	}
	box := &Sandbox{machine: m}
	box.life, box.end = context.WithCancelCause(t.Context())
	reading := box.ReadFile("x")
	box.end(errStoreClosed)
	if _, err := reading.Await(); !fault.Is(err, fault.SandboxClosed) {
		t.Errorf("got %v", err)
	}
}

func TestASilentGuestCannotOutlastACancellation(t *testing.T) {
	box := &Sandbox{machine: lying(t, func(io.Writer) {}), life: t.Context()}
	reading := box.ReadFile("x")
	reading.Cancel()
	if _, err := reading.Await(); !fault.Is(err, fault.Cancelled) {
		t.Errorf("got %v", err)
	}
}
