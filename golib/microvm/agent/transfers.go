package agent

import (
	"context"
	"math"
	"net"
	"os"
	"path/filepath"
	"strings"

	"deltabox/golib/api/call"
	"deltabox/golib/engine"
	"deltabox/golib/fault"
	"deltabox/golib/microvm/parcel"
	"deltabox/golib/microvm/protocol"
	"deltabox/golib/proxy"
)

// transfer is a call in which the engine takes a path of the host's. staged, which does not exist, stands in for that.
type transfer func(x *exchange, staged string) (any, error)

var transfers = map[protocol.Op]transfer{
	protocol.Open:     (*exchange).open,
	protocol.Upload:   (*exchange).upload,
	protocol.Download: (*exchange).download,
	protocol.Save:     (*exchange).save,
	protocol.Load:     (*exchange).load,
}

var trusting = parcel.Options{Limit: math.MaxInt64}

func (x *exchange) staged(work transfer) (any, error) {
	dir, err := os.MkdirTemp(x.Staging, "")
	if err != nil {
		return nil, err
	}
	defer os.RemoveAll(dir)
	staged := filepath.Join(dir, "staged")
	value, err := work(x, staged)
	if err != nil {
		flat := fault.From(err)
		flat.Message = strings.ReplaceAll(flat.Message, staged, x.HostPath)
		return nil, flat
	}
	return value, nil
}

func (x *exchange) open(staged string) (any, error) {
	setup := x.Setup
	options := engine.Options{
		Env: setup.Env, Python: setup.Python, HostPaths: setup.HostPaths, InstallPrefix: setup.InstallPrefix,
		Image: setup.Image, User: setup.User, Limits: setup.Limits, Engine: setup.Engine,
	}
	if len(setup.ProxyEnv) > 0 {
		options.Network.Relay = &proxy.Relay{Env: setup.ProxyEnv, Serve: x.relay}
	}
	if setup.Workspace != "" {
		if err := parcel.Receive(x.stream, staged, trusting); err != nil {
			return nil, err
		}
		options.Workspace = staged
	}
	return x.follow(x.store.OpenSandbox(options))
}

func (x *exchange) upload(staged string) (any, error) {
	if err := parcel.Receive(x.stream, staged, trusting); err != nil {
		return nil, err
	}
	return x.follow(x.withSandbox(func(box *engine.Sandbox) *call.Call { return box.Upload(staged, x.Path) }))
}

func (x *exchange) download(staged string) (any, error) {
	if err := x.announce(x.withSandbox(func(box *engine.Sandbox) *call.Call { return box.Download(x.Path, staged) })); err != nil {
		return nil, err
	}
	return nil, x.resetOn(parcel.Send(x.stream, staged, nil))
}

func (x *exchange) save(staged string) (any, error) {
	if err := x.announce(x.withCheckpoint(x.Checkpoint, func(c engine.Checkpoint) *call.Call { return c.Save(staged) })); err != nil {
		return nil, err
	}
	file, err := os.Open(staged)
	if err == nil {
		defer file.Close()
		err = parcel.SendBytes(x.stream, file)
	}
	return nil, x.resetOn(err)
}

// announce waits for the call that stages a payload, and says that this follows.
func (x *exchange) announce(staging *call.Call) error {
	if _, err := x.follow(staging); err != nil {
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

func (x *exchange) load(staged string) (any, error) {
	file, err := os.Create(staged)
	if err != nil {
		return nil, err
	}
	defer file.Close()
	if err := parcel.ReceiveBytes(x.stream, file, trusting.Limit); err != nil {
		return nil, err
	}
	return x.follow(x.store.Engine().Load(staged))
}

// dial joins the stream to a port that the engine exposes on the guest's own loopback.
func (x *exchange) dial() {
	box, known := x.sandboxes.get(x.Sandbox)
	if !known {
		x.stream.Reset()
		return
	}
	port, err := box.Expose(x.Number)
	var conn *net.TCPConn
	if err == nil {
		conn, err = net.DialTCP("tcp4", nil, &net.TCPAddr{IP: net.IPv4(127, 0, 0, 1), Port: port})
	}
	if x.resetOn(err) == nil {
		proxy.Join(context.Background(), proxy.End{Conn: x.stream, Reader: x.stream}, proxy.End{Conn: conn, Reader: conn})
	}
}
