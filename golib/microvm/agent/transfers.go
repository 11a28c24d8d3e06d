package agent

import (
	"context"
	"math"
	"os"
	"path/filepath"
	"strings"

	"deltabox/golib/api/call"
	"deltabox/golib/driver"
	"deltabox/golib/engine/backend"
	"deltabox/golib/fault"
	"deltabox/golib/microvm/protocol"
	"deltabox/golib/microvm/transfer"
	"deltabox/golib/proxy"
)

var trusting = transfer.Options{Limit: math.MaxInt64}

func init() {
	handle(protocol.Open, func(x *exchange, a protocol.OpenArguments) func() (none, error) {
		return x.staged(a.Options.Workspace, func(staged string) error { return x.open(a, staged) })
	})
	for method, move := range map[protocol.Method[protocol.Paths, none]]func(x *exchange, staged string, paths protocol.Paths) error{
		protocol.Upload: (*exchange).upload, protocol.Download: (*exchange).download,
		protocol.Save: (*exchange).save, protocol.Load: (*exchange).load,
	} {
		handle(method, func(x *exchange, paths protocol.Paths) func() (none, error) {
			return x.staged(paths.Host, func(staged string) error { return move(x, staged, paths) })
		})
	}
	handle(protocol.Dial, func(x *exchange, port int) func() (none, error) {
		return func() (none, error) {
			defer x.stream.Close() // so that no reply follows
			return none{}, x.resetOn(x.dial(port))
		}
	})
}

// staged is for a call in which the backend takes a path of the host's. work gets one, which does not exist, in its place.
func (x *exchange) staged(hostPath string, work func(staged string) error) func() (none, error) {
	return func() (none, error) {
		dir, err := os.MkdirTemp(x.Staging, "")
		if err != nil {
			return none{}, err
		}
		defer os.RemoveAll(dir)
		staged := filepath.Join(dir, "staged")
		if err := work(staged); err != nil {
			flat := fault.From(err)
			flat.Message = strings.ReplaceAll(flat.Message, staged, hostPath)
			return none{}, flat
		}
		return none{}, nil
	}
}

func (x *exchange) open(a protocol.OpenArguments, staged string) error {
	var network *proxy.Proxy
	if len(a.ProxyEnv) > 0 {
		network = proxy.Relay(a.ProxyEnv, a.Loopback, x.relay)
	}
	if a.Options.Workspace != "" {
		if err := transfer.ReceiveWorkspace(x.stream, staged, trusting); err != nil {
			return err
		}
		a.Options.Workspace = staged
	}
	_, err := x.keep(busy(x, true, func(ctx context.Context, _ call.Progress) (made, error) {
		box, err := holding(x, a.From, func(from backend.Checkpoint) (backend.Sandbox, error) {
			if from == nil {
				return x.backend.Open(ctx, x.Subject, a.Options, network)
			}
			return from.Open(ctx, x.Subject, a.Options, network, a.Flags)
		})
		return x.madeSandboxes([]string{x.Subject}, box), err
	}))
	return err
}

func (x *exchange) upload(staged string, paths protocol.Paths) error {
	if err := transfer.Receive(x.stream, staged, trusting); err != nil {
		return err
	}
	_, err := follow(x, withSandbox(x, func(box backend.Sandbox) *call.Call[none] {
		return box.UploadAs(staged, paths.Inside, paths.User)
	}))
	return err
}

func (x *exchange) download(staged string, paths protocol.Paths) error {
	if err := x.announce(withSandbox(x, func(box backend.Sandbox) *call.Call[none] { return box.Download(paths.Inside, staged) })); err != nil {
		return err
	}
	return x.resetOn(transfer.Send(x.stream, staged, nil))
}

func (x *exchange) save(staged string, _ protocol.Paths) error {
	err := x.announce(busy(x, false, func(ctx context.Context, progress call.Progress) (none, error) {
		return holding(x, x.Subject, func(c backend.Checkpoint) (none, error) { return none{}, c.Save(ctx, staged, progress) })
	}))
	if err != nil {
		return err
	}
	file, err := os.Open(staged)
	if err == nil {
		defer file.Close()
		err = transfer.SendBytes(x.stream, file)
	}
	return x.resetOn(err)
}

// announce waits for the call that stages a payload, and says that this follows.
func (x *exchange) announce(staging *call.Call[none]) error {
	if _, err := follow(x, staging); err != nil {
		return err
	}
	return protocol.Write(x.stream, protocol.Reply{Payload: true})
}

// resetOn keeps the host from taking an error's reply for more of the payload.
func (x *exchange) resetOn(err error) error {
	if err != nil {
		x.stream.Reset()
	}
	return err
}

func (x *exchange) load(staged string, _ protocol.Paths) error {
	file, err := os.Create(staged)
	if err != nil {
		return err
	}
	defer file.Close()
	if err := transfer.ReceiveBytes(x.stream, file, trusting.Limit); err != nil {
		return err
	}
	_, err = x.keep(busy(x, false, func(ctx context.Context, progress call.Progress) (made, error) {
		c, err := x.backend.Load(ctx, staged, progress, func(metadata driver.Metadata) backend.History {
			return history{agent: x.agent, metadata: metadata}
		})
		return x.madeCheckpoint(x.Subject, c), err
	}))
	return err
}

// dial joins the stream to a port of the sandbox.
func (x *exchange) dial(port int) error {
	box, known := x.sandboxes.get(x.Subject)
	if !known {
		return backend.ErrClosed
	}
	box.Forward(x.stream, port)
	return nil
}
