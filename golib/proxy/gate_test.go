package proxy

import (
	"bufio"
	"io"
	"net"
	"net/http"
	"strings"
	"testing"
	"time"
)

// knock gives the status line with which a gate answers a request.
func knock(t *testing.T, gate *Gate) string {
	listener, err := net.ListenTCP("tcp4", &net.TCPAddr{IP: net.IPv4(127, 0, 0, 1)})
	if err != nil {
		t.Fatal(err)
	}
	defer listener.Close()
	client, err := net.Dial("tcp4", listener.Addr().String())
	if err != nil {
		t.Fatal(err)
	}
	defer client.Close()
	_, _ = io.WriteString(client, "CONNECT host.invalid:443 HTTP/1.1\r\nHost: host.invalid\r\n\r\n")
	conn, err := listener.AcceptTCP()
	if err != nil {
		t.Fatal(err)
	}
	gate.Admit(t.Context(), nil, conn)
	reply, err := http.ReadResponse(bufio.NewReader(client), nil)
	if err != nil {
		t.Fatal(err)
	}
	return reply.Status
}

func TestAGateThatStaysFullSaysSo(t *testing.T) {
	gate := &Gate{open: maxConnections, fullSince: time.Now().Add(-patience)}
	if status := knock(t, gate); !strings.HasPrefix(status, "503") || !strings.Contains(status, "connections to the proxy are in use") {
		t.Errorf("got %q", status)
	}
}

func TestANewcomerWaitsForRoom(t *testing.T) {
	gate := &Gate{open: maxConnections}
	time.AfterFunc(50*time.Millisecond, func() {
		gate.mu.Lock()
		defer gate.mu.Unlock()
		gate.open = 0
	})
	if status := knock(t, gate); status != "403 deltabox: this sandbox has no network" {
		t.Errorf("got %q", status)
	}
}
