package tcpowner

import (
	"errors"
	"io"
	"net"
	"os"
	"testing"
)

func connect(t *testing.T) (client, accepted *net.TCPConn) {
	t.Helper()
	listener, err := net.ListenTCP("tcp4", &net.TCPAddr{IP: net.IPv4(127, 0, 0, 1)})
	if err != nil {
		t.Fatal(err)
	}
	defer listener.Close()
	if err = Check(listener); err == nil {
		client, err = net.DialTCP("tcp4", nil, listener.Addr().(*net.TCPAddr))
	}
	if err == nil {
		accepted, err = listener.AcceptTCP()
	}
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _, _ = client.Close(), accepted.Close() })
	return client, accepted
}

func TestAPeerThatHasFinishedWritingIsStillKnown(t *testing.T) {
	client, accepted := connect(t)
	_ = client.CloseWrite()
	_, _ = io.ReadAll(accepted)
	if uid, err := Peer(accepted); err != nil || uid != os.Geteuid() {
		t.Errorf("got %d (%v)", uid, err)
	}
}

func TestAClosedPeerDoesNotPassForRoot(t *testing.T) {
	client, accepted := connect(t)
	client.Close()
	_, _ = io.ReadAll(accepted)
	_ = accepted.CloseWrite()
	if uid, err := Peer(accepted); !errors.Is(err, ErrGone) {
		t.Errorf("got %d (%v)", uid, err)
	}
}

func TestAListenerOnThePeersPortIsNotThePeer(t *testing.T) {
	client, accepted := connect(t)
	_ = client.SetLinger(0)
	client.Close()
	listener, err := net.Listen("tcp4", client.LocalAddr().String())
	if err != nil {
		t.Fatal(err)
	}
	defer listener.Close()
	if uid, err := Peer(accepted); !errors.Is(err, ErrGone) {
		t.Errorf("got %d (%v)", uid, err)
	}
}
