package main

import (
	"context"
	"fmt"
	"io"
	"os"
	"sync"

	"golang.org/x/sys/unix"

	"deltabox/golib/fault"
	"deltabox/golib/oci"
	"deltabox/golib/oci/catalog"
	"deltabox/golib/oci/unpack"
	"deltabox/golib/wire"
)

const (
	keeperCommand = "keep"
	socketFD      = 3
	pipeSize      = 1 << 20
)

// The keeper's calls. An image is unpacked by stageCall, then pipeCall and applyCall for each layer, then publishCall.
const (
	listCall     wire.Method[wire.None, []catalog.Entry] = "list"
	findCall     wire.Method[string, catalog.Entry]      = "find"
	hasCall      wire.Method[string, bool]               = "has"
	recallCall   wire.Method[string, catalog.Name]       = "recall"
	rememberCall wire.Method[catalog.Name, wire.None]    = "remember"
	removeCall   wire.Method[string, wire.None]          = "remove"
	stageCall    wire.Method[string, bool]               = "stage" // false if the store has it
	pipeCall     wire.Method[wire.None, wire.None]       = "pipe"
	applyCall    wire.Method[unpack.Kind, wire.None]     = "apply"
	publishCall  wire.Method[oci.Description, wire.None] = "publish"
)

// keeper is the process in the store's user namespace.
type keeper struct {
	catalog *catalog.Catalog
	ended   context.Context

	mu    sync.Mutex // held for the length of each step, and guards the rest
	draft *catalog.Draft
	layer *os.File
}

// keep answers until the other process closes the socket, and then discards what is not published.
func keep(store string) int {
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
	k := &keeper{catalog: c, ended: ended}
	listCall.Handle(server, func(wire.None) ([]catalog.Entry, error) { return c.List() })
	findCall.Handle(server, c.Find)
	hasCall.Handle(server, func(id string) (bool, error) { return c.Has(id), nil })
	recallCall.Handle(server, func(key string) (catalog.Name, error) { return c.Recall(key), nil })
	rememberCall.Handle(server, wire.NoReply(c.Remember))
	removeCall.Handle(server, wire.NoReply(c.Remove))
	stageCall.Handle(server, k.stage)
	pipeCall.HandleWithFiles(server, k.pipe)
	applyCall.Handle(server, wire.NoReply(k.apply))
	publishCall.Handle(server, wire.NoReply(k.publish))

	c.Sweep()
	_ = server.Serve() // however it ends, the other process reports the calls that got no answer
	end()
	k.mu.Lock()
	if k.draft != nil {
		k.draft.Discard()
	}
	return 0
}

func (k *keeper) stage(id string) (needed bool, err error) {
	k.mu.Lock()
	defer k.mu.Unlock()
	k.draft, err = k.catalog.Stage(k.ended, id)
	return k.draft != nil, err
}

func (k *keeper) pipe(wire.None) (wire.None, []int, error) {
	k.mu.Lock()
	defer k.mu.Unlock()
	var ends [2]int
	if err := unix.Pipe2(ends[:], unix.O_CLOEXEC|unix.O_NONBLOCK); err != nil {
		return false, nil, fmt.Errorf("make a pipe: %w", err)
	}
	_, _ = unix.FcntlInt(uintptr(ends[0]), unix.F_SETPIPE_SZ, pipeSize)
	k.layer = os.NewFile(uintptr(ends[0]), "layer")
	return false, ends[1:], nil
}

func (k *keeper) apply(kind unpack.Kind) error {
	k.mu.Lock()
	defer k.mu.Unlock()
	layer := k.layer
	defer layer.Close()
	defer context.AfterFunc(k.ended, func() { layer.Close() })()
	err := k.draft.Apply(layer, kind)
	if err == nil || fault.Is(err, fault.InvalidArgument) {
		// The writer has yet to verify the whole, and a bad digest explains a bad archive.
		_, _ = io.Copy(io.Discard, layer)
	}
	return err
}

func (k *keeper) publish(description oci.Description) error {
	k.mu.Lock()
	defer k.mu.Unlock()
	draft := k.draft
	k.draft = nil
	return draft.Publish(description)
}
