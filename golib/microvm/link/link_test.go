package link

import (
	"bytes"
	"crypto/rand"
	"errors"
	"io"
	"net"
	"os"
	"strings"
	"syscall"
	"testing"
	"time"

	"golang.org/x/sync/errgroup"
)

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func newLink(t *testing.T, side Side) *Link {
	l := New(side, 8)
	t.Cleanup(func() { l.Fail(net.ErrClosed) })
	return l
}

func connect(host, guest *Link) error {
	near, far := net.Pipe()
	return errors.Join(host.Attach(near), guest.Attach(far))
}

func pair(t *testing.T) (host, guest *Link) {
	host, guest = newLink(t, Host), newLink(t, Guest)
	check(t, connect(host, guest))
	return host, guest
}

func open(t *testing.T, from, to *Link) (opened, accepted *Stream) {
	t.Helper()
	opened = from.Open()
	accepted, err := to.Accept()
	check(t, err)
	return opened, accepted
}

func TestStreamsLoseNothingWhileTheConnectionIsExchanged(t *testing.T) {
	host, guest := pair(t)
	var copies errgroup.Group
	for _, ends := range [][2]*Link{{host, guest}, {guest, host}, {host, guest}} {
		near, far := open(t, ends[0], ends[1])
		data := make([]byte, 16*window)
		_, _ = rand.Read(data)
		copies.Go(func() error { _, err := io.Copy(far, far); return errors.Join(err, far.Close()) })
		copies.Go(func() error { _, err := near.Write(data); return errors.Join(err, near.CloseWrite()) })
		copies.Go(func() error {
			echo, err := io.ReadAll(near)
			if err == nil && !bytes.Equal(echo, data) {
				err = errors.New("the echo differs")
			}
			return err
		})
	}
	done := make(chan error, 1)
	go func() { done <- copies.Wait() }()
	for ; len(done) == 0; time.Sleep(100 * time.Microsecond) {
		check(t, host.Park())
		check(t, connect(host, guest))
	}
	check(t, <-done)
}

func TestAResetIsToldFromAnEnd(t *testing.T) {
	host, guest := pair(t)
	for wanted, finish := range map[error]func(*Stream){nil: func(s *Stream) { s.Close() }, syscall.ECONNRESET: (*Stream).Reset} {
		near, far := open(t, host, guest)
		_, err := near.Write([]byte("so far"))
		check(t, err)
		finish(near)
		if data, err := io.ReadAll(far); string(data) != "so far" || !errors.Is(err, wanted) {
			t.Errorf("got %q and %v, not %v", data, err, wanted)
		}
	}
}

func TestAStreamThatNobodyReadsHoldsUpNoOther(t *testing.T) {
	host, guest := pair(t)
	stuck, unread := open(t, host, guest)
	failure := make(chan error)
	go func() { _, err := stuck.Write(make([]byte, 2*window)); failure <- err }()
	near, far := open(t, host, guest)
	go func() { _, _ = near.Write(make([]byte, 4*window)); near.Close() }()
	if data, err := io.ReadAll(far); err != nil || len(data) != 4*window {
		t.Errorf("got %d bytes and %v", len(data), err)
	}
	unread.Close()
	if err := <-failure; !errors.Is(err, syscall.EPIPE) {
		t.Errorf("the stuck write gave %v", err)
	}
}

func TestAReadEndsAtItsDeadlineOrWithTheLink(t *testing.T) {
	host, guest := pair(t)
	near, far := open(t, host, guest)
	check(t, near.SetDeadline(time.Now().Add(time.Millisecond)))
	if _, err := near.Read(make([]byte, 1)); !errors.Is(err, os.ErrDeadlineExceeded) {
		t.Errorf("got %v", err)
	}
	host.Fail(errors.New("killed"))
	if _, err := far.Read(make([]byte, 1)); err == nil || errors.Is(err, io.EOF) {
		t.Errorf("a broken link gave %v, which passes for the end of the data", err)
	}
}

func TestStreamsBeyondTheLimitAreReset(t *testing.T) {
	host, guest := pair(t)
	var first *Stream
	for range cap(host.accepted) {
		_, first = open(t, guest, host)
	}
	if _, err := guest.Open().Read(make([]byte, 1)); !errors.Is(err, syscall.ECONNRESET) {
		t.Errorf("got %v", err)
	}
	first.Close()
	open(t, guest, host)
}

func TestAPeerThatBreaksTheRulesEndsTheLink(t *testing.T) {
	opened := header(nil, openFrame, 2, 0)
	flood := bytes.Repeat(append(header(nil, dataFrame, 2, maxData), make([]byte, maxData)...), window/maxData+1)
	var refused []byte
	for id := uint32(2); len(refused) < 2*queueLimit+window; id += 2 {
		refused = header(refused, openFrame, id, 0)
	}
	for cause, sent := range map[string][]byte{
		"unknown kind":             header(nil, 99, 2, 0),
		"a frame of 2147483648":    header(nil, dataFrame, 2, 1<<31),
		"stream 2, which is taken": bytes.Repeat(opened, 2),
		"stream 3, which is taken": header(nil, openFrame, 3, 0),
		"more than it was allowed": append(opened, flood...),
		"does not read":            refused,
	} {
		host := newLink(t, Host)
		near, far := net.Pipe()
		check(t, host.Attach(near))
		_, _ = far.Write(sent)
		if <-host.done; !strings.Contains(host.err.Error(), cause) {
			t.Errorf("got %v, not %q", host.err, cause)
		}
	}
}
