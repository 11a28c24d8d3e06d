package wire

import (
	"context"
	"errors"
	"os"
	"strings"
	"testing"

	"golang.org/x/sys/unix"

	"deltabox/golib/fault"
)

const (
	echo    Method[string, string] = "echo"
	opens   Method[int, None]      = "opens"
	fails   Method[None, None]     = "fails"
	panics  Method[None, None]     = "panics"
	unknown Method[None, None]     = "unknown"
)

func connect(t *testing.T) *Client {
	t.Helper()
	pair, err := unix.Socketpair(unix.AF_UNIX, unix.SOCK_STREAM|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		t.Fatal(err)
	}
	client, clientErr := NewClient(os.NewFile(uintptr(pair[0]), "client"))
	server, serverErr := NewServer(os.NewFile(uintptr(pair[1]), "server"))
	if err := errors.Join(clientErr, serverErr); err != nil {
		t.Fatal(err)
	}
	echo.Handle(server, func(text string) (string, error) { return text, nil })
	opens.HandleWithFiles(server, func(_ context.Context, count int) (_ None, fds []int, err error) {
		for i := 0; i < count && err == nil; i++ {
			var fd int
			fd, err = unix.Eventfd(uint(i+1), unix.EFD_CLOEXEC)
			fds = append(fds, fd)
		}
		return true, fds, err
	})
	fails.Handle(server, func(None) (None, error) { return false, fault.New(fault.OS, "open x: %w", unix.ENOENT) })
	panics.Handle(server, func(None) (None, error) { panic("on purpose") })
	go func() {
		_ = server.Serve()
		server.stream.socket.Close()
	}()
	t.Cleanup(client.Close)
	return client
}

func TestLongTextInAnyEncodingPassesUnchanged(t *testing.T) {
	sent := strings.Repeat("\xff\x00caf\xe9\r\n", 200_000)
	if got, err := echo.Call(connect(t), sent); err != nil || got != sent {
		t.Fatalf("got %d bytes, %v", len(got), err)
	}
}

func TestMoreDescriptorsThanOneMessageHoldsArriveInOrder(t *testing.T) {
	_, files, err := opens.CallForFiles(connect(t), maxRights+40)
	defer CloseFiles(files)
	if err != nil || len(files) != maxRights+40 {
		t.Fatalf("got %d descriptors, %v", len(files), err)
	}
	for i, file := range files {
		var count [8]byte
		if _, err := file.Read(count[:]); err != nil || int(count[0])+int(count[1])<<8 != i+1 {
			t.Fatalf("descriptor %d reads %v, %v", i, count, err)
		}
	}
}

func TestErrorsKeepTheirCodeAndAPanicIsOne(t *testing.T) {
	client := connect(t)
	if _, err := panics.Call(client, true); !fault.Is(err, fault.Internal) || !strings.Contains(err.Error(), "on purpose") {
		t.Fatalf("a panic gave %v", err)
	}
	if _, err := fails.Call(client, true); !fault.Is(err, fault.OS) || !errors.Is(err, unix.ENOENT) {
		t.Fatalf("a failure gave %v", err)
	}
}

func TestCallsFailOnceTheServerHasGone(t *testing.T) {
	client := connect(t)
	for range 2 {
		if _, err := unknown.Call(client, true); !fault.Is(err, fault.SandboxClosed) {
			t.Fatalf("got %v", err)
		}
	}
}
