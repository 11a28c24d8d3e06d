package procs

import (
	"context"
	"net/netip"
	"os"

	"deltabox/golib/driver"
	"deltabox/golib/procs/procsrpc"
)

type network struct{ generation *generation }

func (g *generation) Network() driver.Network { return network{g} }

func (s *spare) Network() driver.Network { return network{s.generation} }

func (n network) Open(ctx context.Context, loopback []netip.AddrPort) (driver.Taps, error) {
	request := procsrpc.OpenNetworkRequest{Generation: n.generation.id, Loopback: loopback}
	_, files, err := procsrpc.OpenNetwork.CallForFiles(n.generation.clientFor(ctx), request)
	if err != nil {
		return driver.Taps{}, err
	}
	return driver.Taps{TCP: files[0], UDP: files[1]}, nil
}

func (n network) Close(ctx context.Context) error {
	_, err := procsrpc.CloseNetwork.Call(n.generation.clientFor(ctx), n.generation.id)
	return err
}

func (n network) Served(ctx context.Context, client, server netip.AddrPort) (bool, error) {
	return procsrpc.Served.Call(n.generation.clientFor(ctx), procsrpc.ServedRequest{Generation: n.generation.id, Client: client, Server: server})
}

func (n network) Accept(ctx context.Context, handshake driver.Handshake) (*os.File, error) {
	request := procsrpc.AcceptRequest{Generation: n.generation.id, Handshake: handshake}
	_, files, err := procsrpc.Accept.CallForFiles(n.generation.clientFor(ctx), request)
	if err != nil {
		return nil, err
	}
	return files[0], nil
}
