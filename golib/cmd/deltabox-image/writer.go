package main

import (
	"context"
	"fmt"
	"io"
	"os"
	"sync"

	"golang.org/x/sys/unix"

	"deltabox/golib/build"
	"deltabox/golib/fault"
	"deltabox/golib/oci"
	"deltabox/golib/oci/catalog"
	"deltabox/golib/oci/unpack"
	"deltabox/golib/wire"
)

const (
	writerCommand = "keep"
	socketFD      = 3
	pipeSize      = 1 << 20
)

// The writer's calls. An image is unpacked by stageCall, then pipeCall and applyCall for each layer, then publishCall.
// A shared layer has beginLayerCall before those two, and endLayerCall after them.
const (
	listCall       wire.Method[wire.None, []catalog.Entry] = "list"
	findCall       wire.Method[string, catalog.Entry]      = "find"
	hasCall        wire.Method[string, bool]               = "has"
	recallCall     wire.Method[string, catalog.Name]       = "recall"
	rememberCall   wire.Method[catalog.Name, wire.None]    = "remember"
	removeCall     wire.Method[string, wire.None]          = "remove"
	stageCall      wire.Method[string, bool]               = "stage"       // false if the store has it
	beginLayerCall wire.Method[string, bool]               = "begin layer" // likewise
	endLayerCall   wire.Method[wire.None, wire.None]       = "end layer"
	pipeCall       wire.Method[wire.None, wire.None]       = "pipe"
	applyCall      wire.Method[unpack.Kind, wire.None]     = "apply"
	publishCall    wire.Method[oci.Description, wire.None] = "publish"
	completeCall   wire.Method[oci.Description, wire.None] = "complete"

	// A build is hostSocketCall and then buildCall. An image is saved by outputCall and then saveCall.
	hostSocketCall wire.Method[wire.None, wire.None]  = "host socket"
	buildCall      wire.Method[build.Request, string] = "build"
	forgetCall     wire.Method[wire.None, int64]      = "forget"
	outputCall     wire.Method[wire.None, wire.None]  = "output"
	saveCall       wire.Method[string, wire.None]     = "save"
)

// writer is the process in the store's user namespace.
type writer struct {
	catalog *catalog.Catalog
	ended   context.Context

	building sync.Mutex // held for the length of a build, which may pull, and guards host
	host     *wire.Client

	mu    sync.Mutex // held for the length of each step, and guards the rest
	draft *catalog.Draft
	layer *os.File // its end of the pipe
}

// serveWrites answers until the other process closes the socket, and then discards what is not published.
func serveWrites(store string) int {
	c, err := catalog.New(store)
	var server *wire.Server
	if err == nil {
		server, err = wire.NewServer(os.NewFile(socketFD, "job"))
	}
	if err != nil {
		fmt.Fprintln(os.Stderr, "deltabox-image:", err)
		return 1
	}
	ended, end := context.WithCancel(context.Background())
	w := &writer{catalog: c, ended: ended}
	listCall.Handle(server, func(wire.None) ([]catalog.Entry, error) { return c.List() })
	findCall.Handle(server, c.Find)
	hasCall.Handle(server, func(id string) (bool, error) { return c.Has(id), nil })
	recallCall.Handle(server, func(key string) (catalog.Name, error) { return c.Recall(key), nil })
	rememberCall.Handle(server, wire.NoReply(c.Remember))
	removeCall.Handle(server, wire.NoReply(c.Remove))
	stageCall.Handle(server, w.stage)
	beginLayerCall.Handle(server, w.beginLayer)
	endLayerCall.Handle(server, wire.NoReply(w.endLayer))
	pipeCall.HandleWithFiles(server, w.pipe)
	applyCall.Handle(server, wire.NoReply(w.apply))
	publishCall.Handle(server, wire.NoReply(w.publish))
	completeCall.Handle(server, wire.NoReply(c.Complete))
	hostSocketCall.HandleWithFiles(server, w.hostSocket)
	buildCall.Handle(server, w.build)
	forgetCall.Handle(server, func(wire.None) (int64, error) { return c.ForgetSteps() })
	outputCall.HandleWithFiles(server, w.output)
	saveCall.Handle(server, wire.NoReply(w.save))

	c.Sweep()
	_ = server.Serve() // however it ends, the other process reports the calls that got no answer
	end()
	w.building.Lock()
	w.mu.Lock()
	if w.draft != nil {
		w.draft.Discard()
	}
	return 0
}

func (w *writer) stage(id string) (needed bool, err error) {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.draft, err = w.catalog.Stage(w.ended, id)
	return w.draft != nil, err
}

func (w *writer) beginLayer(id string) (needed bool, err error) {
	w.mu.Lock()
	defer w.mu.Unlock()
	return w.draft.BeginLayer(w.ended, id)
}

func (w *writer) endLayer(wire.None) error {
	w.mu.Lock()
	defer w.mu.Unlock()
	return w.draft.EndLayer()
}

func newPipe() (ends [2]int, err error) {
	if err := unix.Pipe2(ends[:], unix.O_CLOEXEC|unix.O_NONBLOCK); err != nil {
		return ends, fmt.Errorf("make a pipe: %w", err)
	}
	_, _ = unix.FcntlInt(uintptr(ends[0]), unix.F_SETPIPE_SZ, pipeSize)
	return ends, nil
}

func (w *writer) pipe(context.Context, wire.None) (wire.None, []int, error) {
	w.mu.Lock()
	defer w.mu.Unlock()
	ends, err := newPipe()
	if err != nil {
		return false, nil, err
	}
	w.layer = os.NewFile(uintptr(ends[0]), "layer")
	return false, ends[1:], nil
}

func (w *writer) apply(kind unpack.Kind) error {
	w.mu.Lock()
	defer w.mu.Unlock()
	layer := w.layer
	defer layer.Close()
	defer context.AfterFunc(w.ended, func() { layer.Close() })()
	err := w.draft.Apply(layer, kind)
	if err == nil || fault.Is(err, fault.InvalidArgument) {
		// The writer has yet to verify the whole, and a bad digest explains a bad archive.
		_, _ = io.Copy(io.Discard, layer)
	}
	return err
}

func (w *writer) publish(description oci.Description) error {
	w.mu.Lock()
	defer w.mu.Unlock()
	draft := w.draft
	w.draft = nil
	return draft.Publish(description)
}
