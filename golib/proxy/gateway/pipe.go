package gateway

import (
	"errors"
	"io"
	"net"
	"strings"
	"sync/atomic"
	"syscall"
	"time"
)

// pipe is one end of a proxy.Conn in memory, which takes none of the host program's descriptors.
type pipe struct {
	net.Conn // what it reads
	out      net.Conn
	first    strings.Reader
	// Either end may be closed with a reset. That takes the place of an end of file that has not been sent.
	resets, ended atomic.Bool
	peer          *pipe
}

// newPipe gives two ends, of which the server's has a request to read.
func newPipe(request string) (client, server *pipe) {
	client, server = &pipe{}, &pipe{}
	client.peer, server.peer = server, client
	client.Conn, server.out = net.Pipe()
	server.Conn, client.out = net.Pipe()
	server.first.Reset(request)
	return client, server
}

func (p *pipe) Read(into []byte) (int, error) {
	if p.first.Len() > 0 {
		return p.first.Read(into)
	}
	count, err := p.Conn.Read(into)
	if errors.Is(err, io.EOF) && p.peer.resets.Load() && !p.peer.ended.Load() {
		err = syscall.ECONNRESET
	}
	return count, err
}

func (p *pipe) Write(data []byte) (int, error) { return p.out.Write(data) }

func (p *pipe) CloseWrite() error {
	if !p.resets.Load() {
		p.ended.Store(true)
	}
	return p.out.Close()
}

func (p *pipe) Close() error { return errors.Join(p.CloseWrite(), p.Conn.Close()) }

func (p *pipe) SetLinger(seconds int) error {
	p.resets.Store(seconds == 0)
	return nil
}

func (p *pipe) SetWriteDeadline(deadline time.Time) error { return p.out.SetWriteDeadline(deadline) }
