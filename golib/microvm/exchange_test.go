package microvm

import (
	"context"
	"io"
	"net"
	"strings"
	"testing"
	"time"

	"deltabox/golib/api"
	"deltabox/golib/api/call"
	"deltabox/golib/engine/backend"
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

func replying(messages ...any) func(io.Writer) {
	return func(to io.Writer) {
		for _, message := range messages {
			_ = protocol.Write(to, message)
		}
	}
}

func giving(result any) func(io.Writer) { return replying(protocol.Reply{Done: true}, result) }

// asking makes a call with no arguments worth the name.
func asking[Arguments, Result any](method protocol.Method[Arguments, Result]) func(context.Context, *machine) error {
	return func(ctx context.Context, m *machine) error { return begin(m, method, "", *new(Arguments)).run(ctx) }
}

func sending(raw string) func(io.Writer) {
	return func(to io.Writer) { _, _ = io.WriteString(to, raw) }
}

func changing(paths ...string) func(io.Writer) {
	var reply api.Diff
	for _, path := range paths {
		change := api.Change{Path: path}
		change.New.Mode = api.FileMode
		reply.Changes = append(reply.Changes, change)
	}
	return giving(reply)
}

func TestWhatAGuestSaysIsChecked(t *testing.T) {
	for _, lie := range []struct {
		ask    func(context.Context, *machine) error
		answer func(io.Writer)
		cause  string
	}{
		{asking(protocol.Run), giving("no result"), "not valid"},
		{asking(protocol.Run), giving(api.Result{Exceeded: 99}), "a limit that there is not"},
		{asking(protocol.Stats), giving(api.Stats{Spares: -1}), "counted -1"},
		{asking(protocol.Run), replying(protocol.Reply{Piece: &call.Piece{Data: []byte("x")}}), "not asked for"},
		{asking(protocol.ReadFile), replying(protocol.Reply{Payload: true}), "not asked for"},
		{asking(protocol.ListFiles), giving(api.Names{Names: []string{"../x"}}), "not a file's name"},
		{asking(protocol.Diff), changing("../x"), "not a path"},
		{asking(protocol.Diff), changing("/etc/passwd"), "not a path"},
		{asking(protocol.Diff), changing("sub/.GIT/hooks/pre-commit"), "not a path"},
		{asking(protocol.Diff), changing("twice", "other", "twice"), "is none"},
		{asking(protocol.Checkpoint), sending("\xff\xff\xff\xff"), "are allowed"},
		{asking(protocol.Checkpoint), sending("\x02\x00\x00\x00\xff\xff"), "not valid"},
	} {
		err := lie.ask(t.Context(), lying(t, lie.answer))
		if err == nil || !strings.Contains(err.Error(), lie.cause) {
			t.Errorf("got %v, not %q", err, lie.cause)
		}
	}
}

func TestAGuestsErrorIsGivenACodeThatExists(t *testing.T) {
	told := &protocol.Failure{Code: 1000, Message: strings.Repeat("x", 1<<19)}
	err := asking(protocol.Close)(t.Context(), lying(t, replying(protocol.Reply{Done: true, Error: told})))
	if got := fault.From(err); got.Code != fault.Internal || len(got.Message) > 1<<15 {
		t.Errorf("got code %d and %d bytes", got.Code, len(got.Message))
	}
}

func TestASilentGuestCannotOutlastATimeoutOrItsSandbox(t *testing.T) {
	m := lying(t, func(io.Writer) {})
	box := &sandbox{machine: m}
	box.life, box.end = context.WithCancelCause(t.Context())
	if _, err := box.Run("", api.RunOptions{Timeout: time.Millisecond}).Await(); err == nil || !strings.Contains(err.Error(), "after its timeout") {
		t.Errorf("got %v", err)
	}
	reading := box.ReadFile("x")
	box.end(backend.ErrStoreClosed)
	if _, err := reading.Await(); !fault.Is(err, fault.SandboxClosed) {
		t.Errorf("got %v", err)
	}
}

func TestASilentGuestCannotOutlastACancellation(t *testing.T) {
	box := &sandbox{machine: lying(t, func(io.Writer) {}), life: t.Context()}
	reading := box.ReadFile("x")
	reading.Cancel()
	if _, err := reading.Await(); !fault.Is(err, fault.Cancelled) {
		t.Errorf("got %v", err)
	}
}
