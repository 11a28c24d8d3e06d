package wire

import (
	"context"
	"os"
	"sync"

	"deltabox/golib/fault"
	"deltabox/golib/log"
)

// Method names one call and its types. Declare each once, where both sides can import it.
type Method[Request, Reply any] string

// None is the empty request or reply. gob cannot encode a struct without fields.
type None bool

// Client is the engine's end. Calls run concurrently in the helper, in no fixed order.
type Client struct {
	*connection
	sandbox string
}

// For gives the same client, whose calls the helper logs under the context's sandbox.
func (c *Client) For(ctx context.Context) *Client { return &Client{c.connection, log.Sandbox(ctx)} }

func (c *Client) header(call uint64, method string) header {
	return header{Call: call, Method: method, Sandbox: c.sandbox, Level: log.Level()}
}

type connection struct {
	stream *stream

	mu      sync.Mutex // guards the rest
	last    uint64
	waiting map[uint64]*pendingCall
	broken  error
}

type pendingCall struct {
	reply any
	files []*os.File
	done  chan error
}

// NewClient takes over one end of a socket pair.
func NewClient(socket *os.File) (*Client, error) {
	s, err := newStream(socket)
	if err != nil {
		return nil, err
	}
	c := &Client{connection: &connection{stream: s, waiting: map[uint64]*pendingCall{}}}
	fault.Go(func() { c.fail(c.readReplies()) }, c.fail)
	return c, nil
}

// Close fails the calls in flight, and tells the helper to end.
func (c *Client) Close() {
	// A child of the host's fork() may share the socket, so closing alone would send no EOF.
	_ = c.stream.socket.CloseWrite()
	c.stream.socket.Close()
}

// Broken reports that the other end has gone, or cannot be understood. Every call then fails.
func (c *Client) Broken() bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.broken != nil
}

// Call waits for the reply. It cannot be abandoned, since the reply may hold something to free.
func (m Method[Request, Reply]) Call(c *Client, request Request) (Reply, error) {
	reply, files, err := m.CallForFiles(c, request)
	CloseFiles(files)
	return reply, err
}

// CallForFiles is Call for a method that returns descriptors.
func (m Method[Request, Reply]) CallForFiles(c *Client, request Request) (Reply, []*os.File, error) {
	return m.Start(c, request)()
}

// Start sends the request. The function it returns, which may be called once, waits for the reply.
func (m Method[Request, Reply]) Start(c *Client, request Request) func() (Reply, []*os.File, error) {
	var reply Reply
	call := &pendingCall{reply: &reply, done: make(chan error, 1)}
	if id, err := c.register(call); err != nil {
		call.done <- err
	} else {
		// A failed send closes the socket, and the reader then fails the call.
		_ = c.stream.send(c.header(id, string(m)), request, nil)
	}
	return func() (Reply, []*os.File, error) {
		err := <-call.done
		return reply, call.files, err
	}
}

// Notify sends a request that nobody waits for. The server logs its failure.
func (m Method[Request, Reply]) Notify(c *Client, request Request) {
	_ = c.stream.send(c.header(0, string(m)), request, nil)
}

func (c *Client) register(call *pendingCall) (uint64, error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.broken != nil {
		return 0, c.broken
	}
	c.last++
	c.waiting[c.last] = call
	return c.last, nil
}

func (c *Client) readReplies() error {
	for {
		var head header
		if err := c.stream.decoder.Decode(&head); err != nil {
			return err
		}
		if head.Log != nil {
			log.Emit(*head.Log)
			continue
		}
		c.mu.Lock()
		call := c.waiting[head.Call]
		c.mu.Unlock()
		var outcome error
		if head.Error != nil {
			outcome = head.Error
		} else {
			var unsent int
			err := c.stream.decoder.Decode(call.reply)
			if err == nil && head.Files > 0 {
				err = c.stream.decoder.Decode(&unsent)
			}
			if err != nil {
				return err
			}
			call.files, outcome = c.stream.takeFiles(head.Files, unsent)
		}
		c.mu.Lock()
		delete(c.waiting, head.Call)
		c.mu.Unlock()
		call.done <- outcome
	}
}

func (c *Client) fail(cause error) {
	c.stream.socket.Close()
	c.mu.Lock()
	defer c.mu.Unlock()
	c.broken = fault.New(fault.SandboxClosed, "the DeltaBox helper has ended, and the processes of its sandboxes with it (%v): roll back to a checkpoint that is on disk", cause)
	for id, call := range c.waiting {
		call.done <- c.broken
		delete(c.waiting, id)
	}
}
