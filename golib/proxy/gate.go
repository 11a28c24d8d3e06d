package proxy

import (
	"container/list"
	"context"
	"fmt"
	"io"
	"net/http"
	"net/netip"
	"sync"
	"time"

	"golang.org/x/sys/unix"

	"deltabox/golib/fault"
)

const (
	// A gate holds from minConnections to maxConnections, which take up to half of the host program's descriptors.
	minConnections, maxConnections = 128, 1024
	// MaxRelayed is above that, so that it is the far end of a relay that fills: only that knows which are idle.
	MaxRelayed = maxConnections + minConnections

	// grace is how long a connection must have carried no request before it gives way.
	grace = time.Second
	// patience is how long newcomers wait for room when none comes. A model may take that long over its answers.
	patience = 30 * time.Second
	recheck  = 5 * time.Millisecond
)

// Gate keeps the connections of one sandbox, or of one microVM, from using up the host program's descriptors.
// The zero value is ready.
type Gate struct {
	// HostAt, if it is set, gives the name that an address stands for in the sandbox.
	HostAt func(netip.Addr) (host string, found bool)

	mu        sync.Mutex // guards the rest
	open      int
	idle      list.List // of idleConn, the longest idle first
	fullSince time.Time // zero if the last newcomer was let in
}

type idleConn struct {
	since time.Time
	end   func()
}

// Admit returns once a proxy has begun to answer the connection, or that has been refused. It is closed when ctx ends.
func (g *Gate) Admit(ctx context.Context, p *Proxy, conn Conn) {
	for limit := p.connectionLimit(); ; time.Sleep(recheck) {
		switch entered, waited := g.enter(limit); {
		case entered:
			fault.Go(func() { g.serve(ctx, p, conn) }, nil)
			return
		case waited > patience || ctx.Err() != nil:
			turnAway(conn, limit)
			return
		}
	}
}

func (p *Proxy) connectionLimit() int {
	if p != nil && p.relay != nil {
		return MaxRelayed
	}
	var files unix.Rlimit
	_ = unix.Getrlimit(unix.RLIMIT_NOFILE, &files) // it cannot fail
	return int(min(max(files.Cur/4, minConnections), maxConnections))
}

// enter makes room by closing a connection that is between requests, as HTTP lets a server do.
func (g *Gate) enter(limit int) (entered bool, waited time.Duration) {
	g.mu.Lock()
	defer g.mu.Unlock()
	if g.open < limit || g.endLongestIdle() {
		g.open, g.fullSince = g.open+1, time.Time{}
		return true, 0
	}
	if g.fullSince.IsZero() {
		g.fullSince = time.Now()
	}
	return false, time.Since(g.fullSince)
}

func (g *Gate) endLongestIdle() bool {
	first := g.idle.Front()
	if first == nil {
		return false
	}
	conn, _ := first.Value.(idleConn)
	if time.Since(conn.since) < grace {
		return false
	}
	g.idle.Remove(first)
	conn.end()
	return true
}

func (g *Gate) serve(ctx context.Context, p *Proxy, conn Conn) {
	ctx, end := context.WithCancel(ctx)
	defer end()
	var place *list.Element
	setIdle := func(idle bool) {
		g.mu.Lock()
		defer g.mu.Unlock()
		if place != nil {
			g.idle.Remove(place)
		}
		if idle && ctx.Err() == nil {
			place = g.idle.PushBack(idleConn{time.Now(), end})
		}
	}
	defer func() {
		end()
		setIdle(false)
		g.mu.Lock()
		defer g.mu.Unlock()
		g.open--
	}()
	if p != nil && p.relay != nil {
		p.relay.serve(ctx, conn)
	} else {
		visit{p, g.HostAt, setIdle}.serve(ctx, conn)
	}
}

// turnAway reads on for a moment: to close over an unread request is to reset, and the answer could be lost.
func turnAway(conn Conn, limit int) {
	defer conn.Close()
	defer time.AfterFunc(100*time.Millisecond, func() { conn.Close() }).Stop()
	advice := "close some"
	if limit < maxConnections {
		advice += ", or raise the calling program's `ulimit -n`"
	}
	answerRaw(conn, http.StatusServiceUnavailable, fmt.Sprintf("all %d connections to the proxy are in use: %s", limit, advice), "")
	_ = conn.CloseWrite()
	_, _ = io.Copy(io.Discard, conn)
}
