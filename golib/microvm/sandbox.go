package microvm

import (
	"context"
	"io"
	"net"

	"golang.org/x/sync/semaphore"
	"golang.org/x/sys/unix"

	"deltabox/golib/api/call"
	"deltabox/golib/driver"
	"deltabox/golib/engine"
	"deltabox/golib/engine/history"
	"deltabox/golib/engine/session"
	"deltabox/golib/fault"
	"deltabox/golib/microvm/parcel"
	"deltabox/golib/microvm/protocol"
	"deltabox/golib/proxy"
	"deltabox/golib/sys/fsops"
	"deltabox/golib/sys/rundir"
)

// Sandbox is one in a machine. Its methods are engine.Sandbox's.
type Sandbox struct {
	machine *machine
	id      uint64
	limits  driver.Limits
	exposed engine.Exposed
	life    context.Context
	end     context.CancelCauseFunc
	// turn orders checkpoints and rollbacks, and guards head: the checkpoint that the present state grew from.
	turn *semaphore.Weighted
	head *history.Node
}

// Sandboxes is what opening and forking give.
type Sandboxes []*Sandbox

// Discard closes them all.
func (boxes Sandboxes) Discard() {
	for _, box := range boxes {
		if box != nil {
			box.Close()
		}
	}
}

// Open boots a machine on a base of the guest directory, and gives Sandboxes with one new sandbox.
func (f *Fleet) Open(base string, options engine.Options) *call.Call {
	return async(func(ctx context.Context, _ *call.Call) (any, error) {
		workspace, err := checkOptions(options)
		if err != nil {
			return nil, err
		}
		network, err := proxy.New(options.Network)
		if err != nil {
			return nil, err
		}
		shape, err := f.shapeFor(base, options.Limits)
		if err != nil {
			return nil, err
		}
		spec, err := f.describe(shape)
		if err != nil {
			return nil, err
		}
		m, err := f.start(ctx, spec, network, origin{})
		if err != nil {
			return nil, err
		}
		defer m.leave()
		x := m.begin(protocol.Request{Op: protocol.Open, HostPath: workspace, Forks: f.newIDs(1), Setup: &protocol.Setup{
			Workspace: workspace, Python: options.Python, InstallPrefix: options.InstallPrefix, Image: options.Image, User: options.User,
			Engine: options.Engine, Env: options.Env, HostPaths: options.HostPaths, Limits: options.Limits, ProxyEnv: network.Env(),
		}})
		if workspace != "" {
			x.send = func(to io.Writer) error { return parcel.Send(to, workspace, f.skipStore()) }
		}
		return x.adopt(ctx, options.Limits, nil)
	})
}

// checkOptions finds what it can before a machine is booted, and gives the workspace's absolute path.
func checkOptions(options engine.Options) (workspace string, err error) {
	if options.Engine == string(driver.CRIU) {
		return "", fault.New(fault.HostUnsupported, "there is no CRIU in a microVM")
	}
	if err = options.Check(); err != nil || options.Workspace == "" {
		return "", err
	}
	if workspace, err = engine.HostPath(options.Workspace); err != nil {
		return "", err
	}
	dir, err := unix.Open(workspace, unix.O_RDONLY|unix.O_DIRECTORY|unix.O_CLOEXEC, 0)
	if err != nil {
		return "", fault.New(fault.OS, "open the workspace %s: %w", workspace, err)
	}
	return workspace, unix.Close(dir)
}

// skipStore keeps the store, which has other sandboxes' files, out of a copy.
func (f *Fleet) skipStore() parcel.Skip {
	store, _ := fsops.Stat(unix.AT_FDCWD, f.store)
	isStore := func(stat *unix.Stat_t) bool { return stat.Dev == store.Dev && stat.Ino == store.Ino }
	return func(dir int, name string, stat *unix.Stat_t) bool {
		if !rundir.IsOurs(name) || !fsops.IsDir(stat) {
			return isStore(stat)
		}
		parent, _ := fsops.Stat(dir, "") // the copy began at the store itself
		return isStore(stat) || isStore(&parent)
	}
}

func (f *Fleet) newIDs(count int) []uint64 {
	ids := make([]uint64, count)
	for i := range ids {
		ids[i] = f.serial.Add(1)
	}
	return ids
}

// adopt finishes a call that makes sandboxes.
func (x *exchange) adopt(ctx context.Context, limits driver.Limits, head *history.Node) (boxes Sandboxes, err error) {
	m, f := x.machine, x.machine.fleet
	_, err = x.finish(ctx)
	f.mu.Lock()
	defer f.mu.Unlock()
	if err == nil && f.closed {
		err = errStoreClosed
	}
	for _, id := range x.request.Forks {
		if err != nil {
			m.tell(protocol.Request{Op: protocol.Close, Sandbox: id}) // the call may have been abandoned too late
			continue
		}
		box := &Sandbox{machine: m, id: id, limits: limits, turn: semaphore.NewWeighted(1), head: head}
		box.life, box.end = context.WithCancelCause(context.Background())
		m.users++
		f.sandboxes[box], boxes = struct{}{}, append(boxes, box)
	}
	return boxes, err
}

// Close ends the sandbox, and its machine if nothing else needs that.
func (b *Sandbox) Close() {
	b.end(engine.ErrClosed)
	f := b.machine.fleet
	f.mu.Lock()
	_, open := f.sandboxes[b]
	delete(f.sandboxes, b)
	f.mu.Unlock()
	if open {
		b.exposed.Close()
		b.machine.tell(protocol.Request{Op: protocol.Close, Sandbox: b.id})
		b.machine.leave()
	}
}

// Closed reports whether the sandbox has been closed, by itself or with its store.
func (b *Sandbox) Closed() bool { return b.life.Err() != nil }

// Limits hold whichever checkpoint the sandbox goes to.
func (b *Sandbox) Limits() driver.Limits { return b.limits }

func (b *Sandbox) begin(request protocol.Request) *exchange {
	request.Sandbox = b.id
	x := b.machine.begin(request)
	x.scope = b.life
	return x
}

// give makes a call of an exchange. value picks what that gives, and may be nil.
func (x *exchange) give(value func(*protocol.Reply) any) *call.Call {
	return async(func(ctx context.Context, c *call.Call) (any, error) {
		x.call = c
		reply, err := x.finish(ctx)
		if err != nil || value == nil {
			return nil, err
		}
		return value(reply), nil
	})
}

func result(reply *protocol.Reply) any { return reply.Result }

// Run gives a *session.Result.
func (b *Sandbox) Run(command session.Command) *call.Call {
	return b.begin(protocol.Request{Op: protocol.Run, Command: &command}).give(result)
}

// Shell gives a *session.Result.
func (b *Sandbox) Shell(command string, options session.Options) *call.Call {
	return b.begin(protocol.Request{Op: protocol.Shell, Command: &session.Command{Text: command, Options: options}}).give(result)
}

// RunCode gives a *session.Result.
func (b *Sandbox) RunCode(source string, options session.Options) *call.Call {
	return b.begin(protocol.Request{Op: protocol.RunCode, Command: &session.Command{Text: source, Options: options}}).give(result)
}

// Processes gives a []session.ProcessInfo.
func (b *Sandbox) Processes() *call.Call {
	return b.begin(protocol.Request{Op: protocol.Processes}).give(func(reply *protocol.Reply) any { return reply.Processes })
}

// Expose gives a port on the host's 127.0.0.1 that reaches a port inside.
func (b *Sandbox) Expose(port int) (int, error) {
	return b.exposed.Add(port, func(conn *net.TCPConn) {
		x := b.begin(protocol.Request{Op: protocol.Dial, Number: port})
		_ = protocol.Write(x.stream, x.request) // a failure shows in the copying
		proxy.Join(b.life, proxy.End{Conn: conn, Reader: conn}, proxy.End{Conn: x.stream, Reader: x.stream})
	})
}
