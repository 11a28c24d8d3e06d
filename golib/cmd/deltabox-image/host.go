package main

import (
	"bytes"
	"context"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"time"

	"deltabox/golib/api"
	"deltabox/golib/api/call"
	"deltabox/golib/build"
	"deltabox/golib/engine/backend"
	"deltabox/golib/engine/native"
	"deltabox/golib/engine/session"
	"deltabox/golib/fault"
	"deltabox/golib/oci/source"
	"deltabox/golib/proxy"
	"deltabox/golib/store"
	"deltabox/golib/wire"
)

// shownOutput is how much of the end of a command's output its error has.
const shownOutput = 8 << 10

// host is what a build needs done as the user. Its sandboxes have an engine and a helper of their own, so they end
// with this program, and the caller's library needs none of this code.
type host struct {
	*job
	ctx     context.Context
	context string
	network *proxy.Proxy

	mu      sync.Mutex // held while a command runs, and guards the rest
	backend *native.Backend
	step    *session.Session
}

// close comes after the end of ctx.
func (h *host) close() {
	h.mu.Lock()
	defer h.mu.Unlock()
	if h.backend != nil {
		_ = h.backend.Close() // the helper removes its files, or else the next one does
	}
	h.step = nil
}

func (h *host) report(report build.Report) error {
	sayProgress(report.Done, report.Total)
	if report.Line != "" {
		say("note", []byte(report.Line+"\n"))
	}
	return nil
}

func (h *host) find(query imageQuery) (string, error) {
	name, err := source.ParseIn(h.context, query.Name)
	if err == nil && name.Kind == source.Path && !query.InFrom {
		err = fault.New(fault.InvalidArgument, "only FROM takes a path")
	}
	var id string
	if err == nil {
		h.show = notesOn(query.Name)
		id, err = h.resolve(name)
	}
	if err != nil {
		return "", fmt.Errorf("image %s: %w", query.Name, err)
	}
	if entry, err := findCall.Call(h.writer, id); err == nil && entry.Config == nil && name.Kind != source.ID {
		// Its source can fill in what an earlier release did not record. If that is out of reach, the build warns.
		if pulled, err := h.pull(name); err == nil {
			id = pulled.ID
		}
	}
	return id, nil
}

// notesOn tells of a pull in lines of text, since a build's progress counts steps.
func notesOn(image string) func(done, total int64) {
	var said time.Time
	return func(done, total int64) {
		if time.Since(said) >= time.Second {
			said = time.Now()
			say("note", fmt.Appendf(nil, "Unpacking %s: %d%% of %.1f MiB\n", image, 100*done/max(total, 1), float64(total)/(1<<20)))
		}
	}
}

func (h *host) run(command build.Command) (upper, root *os.File, err error) {
	h.mu.Lock()
	defer h.mu.Unlock()
	if err := h.open(command); err != nil {
		return nil, nil, err
	}
	running := h.step.Run("", api.RunOptions{Args: command.Args, Dir: command.Dir, Stream: true, MergeOutput: true})
	defer context.AfterFunc(h.ctx, running.Abandon)()
	for atLineStart := true; ; {
		event, _ := running.Poll(call.Forever)
		if len(event.Data) > 0 {
			say("output", event.Data)
			atLineStart = bytes.HasSuffix(event.Data, []byte("\n"))
		}
		if !event.Done {
			continue
		} else if !atLineStart {
			say("output", []byte("\n"))
		}
		if event.Err != nil {
			return nil, nil, event.Err
		} else if event.Value.ExitCode != 0 {
			return nil, nil, h.failure(command, event.Value.ExitCode, event.Value.Stdout)
		}
		return h.step.OpenChanges(h.ctx)
	}
}

func (h *host) open(command build.Command) error {
	err := h.ctx.Err()
	if err == nil && h.backend == nil {
		h.backend, err = store.OpenNative(h.store, filepath.Join(filepath.Dir(os.Args[0]), "deltabox-helper"))
	}
	if err != nil {
		return err
	}
	network := h.network
	if command.Offline {
		network = nil
	}
	h.step, err = h.backend.OpenStep(h.ctx, command.Image, command.Dir, network)
	return err
}

// failure has the form that deltabox.h promises.
func (h *host) failure(command build.Command, exitCode int, output []byte) error {
	hint := ""
	if h.network == nil && !command.Offline {
		hint = " (the build has no network)"
	}
	if len(output) > shownOutput {
		output = output[len(output)-shownOutput:]
		output = output[bytes.IndexByte(output[:len(output)/2], '\n')+1:]
	}
	text := strings.ReplaceAll(strings.ToValidUTF8(string(output), "\ufffd"), "\x00", "\ufffd")
	return fault.New(fault.BuildFailed, "%.200s failed with exit code %d%s\n%s", command.Text, exitCode, hint, text)
}

func (h *host) endRun(wire.None) error {
	h.mu.Lock()
	defer h.mu.Unlock()
	if h.step == nil {
		return nil
	}
	h.step.End(backend.ErrClosed)
	h.step.Destroy()
	h.step = nil
	return h.backend.Settle(h.ctx) // its mounts lie on the image that is about to be removed
}
