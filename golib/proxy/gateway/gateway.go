// Package gateway serves the programs that know nothing of the proxy. It answers their look-ups with addresses that stand
// for names, and holds each connect until the proxy has made the connection. It is a client of the proxy like any
// other, so it judges nothing itself, and works the same in a microVM.
//
// The kernel's own TCP carries the data. Only the answer to a SYN is made here.
package gateway

import (
	"bufio"
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"math/rand/v2"
	"net"
	"net/http"
	"net/netip"
	"os"
	"slices"
	"strconv"
	"strings"
	"sync"
	"time"

	"deltabox/golib/driver"
	"deltabox/golib/fault"
	"deltabox/golib/proxy"
)

// Gateway serves one generation.
type Gateway struct {
	Proxy   *proxy.Proxy
	Network driver.Network
	Names   *Names
	// Admit passes a connection to the proxy, and Report tells the user why something got nowhere.
	Admit  func(proxy.Conn)
	Report func(error)

	taps driver.Taps
	mu   sync.Mutex
	// calls has each SYN that is being served or has just been, with the answer while that holds.
	calls  map[call][]byte
	active int
}

type call struct {
	client driver.Opening
	server netip.AddrPort
}

// maxQueries is how many look-ups a generation can have in progress. Others wait.
const maxQueries = 64

// Open starts a gateway, which lasts as long as life does.
func (g *Gateway) Open(ctx, life context.Context) (err error) {
	if g.taps, err = g.Network.Open(ctx, slices.Collect(maps.Keys(g.Proxy.Loopback()))); err != nil {
		return err
	}
	context.AfterFunc(life, func() {
		g.taps.TCP.Close()
		g.taps.UDP.Close()
	})
	g.calls = map[call][]byte{}
	queries := make(chan struct{}, maxQueries)
	listen(g.taps.TCP, func(syn packet) { g.takeSYN(life, syn) })
	listen(g.taps.UDP, func(datagram packet) {
		if datagram.to != driver.NameServer {
			g.Report(fmt.Errorf("UDP to %s: only TCP can leave a sandbox", g.target(datagram.to)))
			send(g.taps.UDP, datagram.unreachable(portUnreachable))
			return
		}
		queries <- struct{}{}
		fault.Go(func() {
			defer func() { <-queries }()
			if answer := g.answer(life, datagram.body[udpHeaderSize:], udpAnswerSize); answer != nil {
				send(g.taps.UDP, datagram.replyUDP(answer))
			}
		}, nil)
	})
	return nil
}

// listen hands over the start of each packet, until the tap is closed.
func listen(tap *os.File, take func(packet)) {
	fault.Go(func() {
		for buffer := make([]byte, 1024); ; {
			size, err := tap.Read(buffer)
			if errors.Is(err, os.ErrClosed) {
				return
			}
			if p, whole := parsePacket(slices.Clone(buffer[:size])); whole {
				take(p)
			}
		}
	}, nil)
}

// takeSYN passes over one for which there is no room, and which the client will send again.
func (g *Gateway) takeSYN(ctx context.Context, syn packet) {
	h, whole := syn.handshake(rand.Uint32())
	key := call{h.Client, syn.to}
	g.mu.Lock()
	defer g.mu.Unlock()
	answer, repeated := g.calls[key]
	if answer != nil {
		send(g.taps.TCP, answer)
	}
	if !whole || repeated || g.active >= proxy.MaxRelayed {
		return
	}
	g.calls[key] = nil
	g.active++
	fault.Go(func() {
		defer g.finish(key)
		g.connect(ctx, syn, h)
	}, nil)
}

// finish remembers the call for a moment, since a copy of its SYN may still be in the tap. A client that has had no
// answer waits a second before it sends another.
func (g *Gateway) finish(key call) {
	const moment = 250 * time.Millisecond
	g.mu.Lock()
	defer g.mu.Unlock()
	g.calls[key] = nil
	g.active--
	time.AfterFunc(moment, func() {
		g.mu.Lock()
		defer g.mu.Unlock()
		delete(g.calls, key)
	})
}

func (g *Gateway) connect(ctx context.Context, syn packet, h driver.Handshake) {
	if syn.to == driver.NameServer {
		if near := g.accept(ctx, syn, h); near != nil {
			g.answerStream(ctx, near)
		}
		return
	}
	if syn.to.Addr().IsLoopback() {
		// After an error the client sends its SYN again, unless it has had an answer.
		if served, err := g.Network.Served(ctx, syn.from, syn.to); served || err != nil {
			return
		}
	}
	reply, far, err := g.ask(ctx, http.MethodConnect, g.target(syn.to))
	switch {
	case err != nil || reply.Header.Get(proxy.UnreachableHeader) != "":
		send(g.taps.TCP, syn.unreachable(hostUnreachable))
	case reply.StatusCode != http.StatusOK:
		send(g.taps.TCP, syn.reset(h))
	default:
		if near := g.accept(ctx, syn, h); near != nil {
			proxy.Join(ctx, proxy.End{Conn: near, Reader: near}, far)
		}
	}
	_ = far.Conn.(*pipe).SetLinger(0)
	far.Conn.Close()
}

// accept gives nil if it has had to refuse. If the client has given up, its kernel resets the connection.
func (g *Gateway) accept(ctx context.Context, syn packet, h driver.Handshake) net.Conn {
	file, err := g.Network.Accept(ctx, h)
	var conn net.Conn
	if err == nil {
		defer file.Close()
		conn, err = net.FileConn(file)
	}
	if err != nil {
		if ctx.Err() == nil {
			g.Report(err)
		}
		send(g.taps.TCP, syn.reset(h))
		return nil
	}
	answer := syn.acceptance(h)
	send(g.taps.TCP, answer)
	g.mu.Lock()
	defer g.mu.Unlock()
	g.calls[call{h.Client, syn.to}] = answer
	return conn
}

// target is what an endpoint means to the proxy.
func (g *Gateway) target(to netip.AddrPort) string {
	host, named := g.Names.HostAt(to.Addr())
	if !named {
		host = cmp.Or(g.Proxy.Loopback()[to], to.Addr().String())
	}
	return net.JoinHostPort(host, strconv.Itoa(int(to.Port())))
}

// ask sends the proxy a request. The caller closes the connection, even after an error.
func (g *Gateway) ask(ctx context.Context, method, target string) (*http.Response, proxy.End, error) {
	client, server := newPipe(fmt.Sprintf("%s %s HTTP/1.1\r\nHost: deltabox\r\n%s: 1\r\n\r\n", method, target, proxy.GatewayHeader))
	defer context.AfterFunc(ctx, func() { client.Close() })()
	fault.Go(func() { g.Admit(server) }, func(error) { server.Close() })
	reader := bufio.NewReader(client)
	reply, err := http.ReadResponse(reader, &http.Request{Method: method})
	if err == nil && reply.StatusCode == http.StatusServiceUnavailable && ctx.Err() == nil { // the proxy has not read it
		_, reason, _ := strings.Cut(reply.Status, "deltabox: ")
		g.Report(errors.New(reason))
	}
	return reply, proxy.End{Conn: client, Reader: reader}, err
}
