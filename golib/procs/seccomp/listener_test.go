package seccomp

import (
	"log/slog"
	"os"
	"strings"
	"testing"
	"time"

	"deltabox/golib/log"
)

// broken gives a listener on which every ioctl fails, and the warnings from now on.
func broken(t *testing.T) (Listener, <-chan log.Record) {
	file, err := os.Open(os.DevNull)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { file.Close() })
	records := make(chan log.Record, 8)
	log.SetReader(slog.LevelWarn, func(record log.Record) { records <- record })
	return Listener(file.Fd()), records
}

func expect(t *testing.T, records <-chan log.Record, level slog.Level, part string) {
	t.Helper()
	select {
	case got := <-records:
		if got.Level != level || !strings.Contains(got.Message, part) {
			t.Errorf("got %s %s; want %s with %q", got.Level, got.Message, level, part)
		}
	case <-time.After(10 * time.Second):
		t.Fatalf("nothing with %q was logged", part)
	}
}

func TestAListenerThatCannotReceiveSaysSo(t *testing.T) {
	listener, records := broken(t)
	listener.Serve(func(*Request) { t.Error("a request came") })
	expect(t, records, slog.LevelWarn, "receiving the sandboxes' system calls failed")
}

func TestAPanicIsLoggedAndItsRequestIsAnswered(t *testing.T) {
	listener, records := broken(t)
	listener.handleSafely(func(*Request) { panic("boom") }, &Request{})
	expect(t, records, slog.LevelError, "boom")
	expect(t, records, slog.LevelWarn, "answering a sandbox's system call failed")
}
