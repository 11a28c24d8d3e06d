package microvm

import (
	"context"
	"io"
	"sync"
	"sync/atomic"

	"golang.org/x/sys/unix"

	"deltabox/golib/api"
	"deltabox/golib/api/call"
	"deltabox/golib/driver"
	"deltabox/golib/engine/backend"
	"deltabox/golib/fault"
	"deltabox/golib/microvm/protocol"
	"deltabox/golib/microvm/transfer"
	"deltabox/golib/proxy"
)

// sandbox is a backend.Sandbox in a machine.
type sandbox struct {
	machine   *machine
	id        string
	limits    driver.Limits
	life      context.Context
	end       context.CancelCauseFunc
	closing   sync.Once
	unlist    func()
	rollbacks atomic.Int64
}

// Open boots a machine on a base of the guest directory.
func (v *Backend) Open(ctx context.Context, id string, options api.SandboxOptions, network *proxy.Proxy) (backend.Sandbox, error) {
	return v.open(ctx, id, options, network, nil, 0)
}

// Open boots a machine on the checkpoint's base, so that nothing else has run there.
func (c *checkpoint) Open(
	ctx context.Context, id string, options api.SandboxOptions, network *proxy.Proxy, flags api.ForkFlags,
) (backend.Sandbox, error) {
	options.MicrovmBase, options.Workspace = c.shape.Base, ""
	return c.backend.open(ctx, id, options, network, c, flags)
}

// open begins in a checkpoint, unless that is nil.
func (v *Backend) open(
	ctx context.Context, id string, options api.SandboxOptions, network *proxy.Proxy, from backend.Checkpoint, flags api.ForkFlags,
) (_ backend.Sandbox, err error) {
	if options.Workspace, err = checkOptions(options); err != nil {
		return nil, err
	}
	limits := backend.LimitsOf(options)
	shape, err := shapeFor(options.MicrovmBase, limits)
	if err != nil {
		return nil, err
	}
	spec, err := v.describe(shape)
	if err != nil {
		return nil, err
	}
	m, err := v.start(ctx, spec, network, origin{})
	if err != nil {
		return nil, err
	}
	defer m.leave()
	options.Network, options.Routes = nil, nil
	arguments := protocol.OpenArguments{Options: options, ProxyEnv: network.Env(), Loopback: network.Loopback(), Flags: flags}
	if arguments.From, err = m.bring(ctx, from); err != nil {
		return nil, err
	}
	x := begin(m, protocol.Open, id, arguments)
	if options.Workspace != "" {
		x.send = func(to io.Writer) error { return transfer.SendWorkspace(to, options.Workspace, v.skipStore()) }
	}
	boxes, err := m.adopt([]string{id}, limits, x.run(ctx))
	if err != nil {
		return nil, err
	}
	return boxes[0], nil
}

// checkOptions finds what it can before a machine is booted, and gives the workspace's absolute path.
func checkOptions(options api.SandboxOptions) (workspace string, err error) {
	if options.Engine == string(driver.CRIU) {
		return "", fault.New(fault.HostUnsupported, "there is no CRIU in a microVM")
	}
	if len(options.Mounts) > 0 {
		return "", fault.New(fault.HostUnsupported, "a microVM cannot have mounts, such as %s: upload the files instead", options.Mounts[0].Path)
	}
	if err = backend.CheckOptions(options); err != nil || options.Workspace == "" {
		return "", err
	}
	if workspace, err = backend.HostPath(options.Workspace); err != nil {
		return "", err
	}
	dir, err := unix.Open(workspace, unix.O_RDONLY|unix.O_DIRECTORY|unix.O_CLOEXEC, 0)
	if err != nil {
		return "", fault.New(fault.OS, "open the workspace %s: %w", workspace, err)
	}
	return workspace, unix.Close(dir)
}

// adopt follows a call that makes sandboxes, and takes its error.
func (m *machine) adopt(ids []string, limits driver.Limits, err error) (boxes []backend.Sandbox, _ error) {
	m.backend.mu.Lock()
	defer m.backend.mu.Unlock()
	for _, id := range ids {
		if err != nil {
			begin(m, protocol.Close, id, api.Nothing{}).inBackground() // the call may have been abandoned too late
			continue
		}
		box := &sandbox{machine: m, id: id, limits: limits}
		box.life, box.end = context.WithCancelCause(context.Background())
		box.unlist = m.backend.roster.Add(id, box.Footprint)
		m.users++
		boxes = append(boxes, box)
	}
	return boxes, err
}

// Close ends its machine too, if nothing else needs that.
func (b *sandbox) Close() {
	b.closing.Do(func() {
		b.unlist()
		b.end(backend.ErrClosed)
		begin(b.machine, protocol.Close, b.id, api.Nothing{}).inBackground()
		b.machine.leave()
	})
}

func (b *sandbox) Limits() driver.Limits { return b.limits }

// Footprint is measured in the guest, as the limits are. The machine's own memory is no part of it.
func (b *sandbox) Footprint(ctx context.Context) (api.Footprint, error) {
	return beginOn(b, protocol.Footprint, api.Nothing{}).finish(ctx)
}

// beginOn is begin for a call that ends with the sandbox.
func beginOn[Arguments, Result any](b *sandbox, method protocol.Method[Arguments, Result], arguments Arguments) *exchange[Result] {
	x := begin(b.machine, method, b.id, arguments)
	x.scope = b.life
	return x
}

// forward makes a call of api.Workload.
func forward[Arguments, Result any](b *sandbox, method protocol.Method[Arguments, Result], arguments Arguments, options api.RunOptions) *call.Call[Result] {
	x := beginOn(b, method, arguments)
	x.options = options
	return x.asCall()
}

func (b *sandbox) Forward(conn proxy.Conn, port int) {
	x := beginOn(b, protocol.Dial, port)
	_ = x.ask() // a failure shows in the copying
	proxy.Join(b.life, proxy.End{Conn: conn, Reader: conn}, proxy.End{Conn: x.stream, Reader: x.stream})
}
