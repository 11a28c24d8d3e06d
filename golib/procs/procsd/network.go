package procsd

import (
	"context"

	"deltabox/golib/procs/netns"
	"deltabox/golib/procs/procsrpc"
	"deltabox/golib/wire"
)

// networkOf does not wait for the sandbox's lock, which a spare and a checkpoint hold.
func (s *Service) networkOf(id procsrpc.ID) (*netns.Namespace, error) {
	box, known := s.sandboxes.get(id)
	if !known {
		return nil, errClosed
	}
	return box.network, nil
}

func (s *Service) openNetwork(_ context.Context, request procsrpc.OpenNetworkRequest) (wire.None, []int, error) {
	network, err := s.networkOf(request.Generation)
	if err != nil {
		return false, nil, err
	}
	taps, err := network.Open(request.Loopback)
	return true, taps, err
}

func (s *Service) closeNetwork(id procsrpc.ID) (wire.None, error) {
	network, err := s.networkOf(id)
	if err != nil {
		return false, err
	}
	return true, network.Close()
}

func (s *Service) served(request procsrpc.ServedRequest) (bool, error) {
	network, err := s.networkOf(request.Generation)
	if err != nil {
		return false, err
	}
	return network.Served(request.Client, request.Server)
}

func (s *Service) accept(_ context.Context, request procsrpc.AcceptRequest) (wire.None, []int, error) {
	network, err := s.networkOf(request.Generation)
	if err != nil {
		return false, nil, err
	}
	fd, err := network.Accept(request.Handshake)
	if err != nil {
		return false, nil, err
	}
	return true, []int{fd}, nil
}

// route comes before a restore's netlink sockets, so that they hear of no change.
func (r *restore) route(g *generation) error {
	if !r.options.Network {
		return nil
	}
	return g.network.Route()
}
