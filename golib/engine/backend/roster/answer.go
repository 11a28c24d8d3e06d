package roster

import (
	"context"
	"encoding/json"
	"errors"
	"net"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"deltabox/golib/fault"
	"deltabox/golib/log"
	"deltabox/golib/sys/fsops"
	"deltabox/golib/sys/hostfork"
)

// turn is how long the other sandboxes wait for one that is slow to be measured.
const turn = 50 * time.Millisecond

// address goes through a descriptor of the run directory, since a socket's path can have only 107 bytes.
func address(runDir int) *net.UnixAddr {
	return &net.UnixAddr{Net: "unix", Name: fsops.ProcPath(runDir) + "/roster.sock"}
}

// Listen answers in a run directory, which only its user can enter, until stop is called. A failure, as on a full disk,
// is only logged: the sandboxes work, and Survey names the program as silent.
func (r *Roster) Listen(runDir string) (stop func()) {
	listener, err := listen(runDir)
	if err != nil {
		return func() {}
	}
	fault.Go(func() {
		for {
			conn, err := listener.AcceptUnix()
			if errors.Is(err, net.ErrClosed) {
				return
			} else if err != nil {
				time.Sleep(turn) // the host is out of descriptors
				continue
			}
			fault.Go(func() { r.answer(conn) }, nil)
		}
	}, nil)
	return func() { listener.Close() }
}

func listen(runDir string) (_ *net.UnixListener, err error) {
	defer log.Step(context.Background(), "listen for deltabox ps")(&err)
	dir, err := fsops.OpenDir(unix.AT_FDCWD, runDir)
	if err != nil {
		return nil, err
	}
	defer fsops.Close(dir)
	listener, err := net.ListenUnix("unix", address(dir))
	if err != nil {
		return nil, err
	}
	listener.SetUnlinkOnClose(false) // its path will lead elsewhere by then
	hostfork.Exclude(listener)       // or a killed program would seem to hang for as long as its child lived
	return listener, nil
}

// answer measures one sandbox at a time, so that it takes no more than one processor from them.
func (r *Roster) answer(conn *net.UnixConn) {
	defer conn.Close()
	hostfork.Exclude(conn)
	ctx, cancel := context.WithCancel(context.Background())
	defer cancel()
	fault.Go(func() {
		defer cancel()
		_, _ = conn.Read(make([]byte, 1)) // it returns when the asker has gone
	}, nil)

	raw, err := conn.SyscallConn()
	entries, lines := r.all(), json.NewEncoder(quietWriter{raw})
	if err != nil || lines.Encode(entries) != nil {
		return
	}
	reports := make(chan report, len(entries))
	for begun, sent := 0, 0; sent < len(entries); {
		var next <-chan time.Time
		if index := begun; index < len(entries) {
			fault.Go(func() { reports <- entries[index].report(ctx, index) }, nil)
			begun, next = begun+1, time.After(turn)
		}
		select {
		case made := <-reports:
			if sent++; lines.Encode(made) != nil {
				return
			}
		case <-next:
		case <-ctx.Done():
			return
		}
	}
}

func (e *entry) report(ctx context.Context, index int) report {
	taken, err := e.measure(log.WithSandbox(ctx, e.ID))
	return report{
		Index: index, Ended: fault.Is(err, fault.SandboxClosed), Measured: err == nil,
		Memory: taken.Memory, Disk: taken.Disk, Processes: taken.Processes,
	}
}

// quietWriter raises no SIGPIPE, which ends a host that has given that signal its default action.
type quietWriter struct{ syscall.RawConn }

func (w quietWriter) Write(data []byte) (written int, err error) {
	for written < len(data) && err == nil {
		closed := w.RawConn.Write(func(fd uintptr) bool {
			var n int
			n, err = unix.SendmsgN(int(fd), data[written:], nil, nil, unix.MSG_NOSIGNAL)
			written += n
			return !errors.Is(err, unix.EAGAIN)
		})
		err = errors.Join(err, closed)
	}
	return written, err
}
