package filesd

import (
	"errors"
	"slices"

	"deltabox/golib/api"
	"deltabox/golib/driver"
	"deltabox/golib/fault"
	"deltabox/golib/files/compare"
	"deltabox/golib/files/filesrpc"
	"deltabox/golib/files/git"
	"deltabox/golib/files/layer"
	"deltabox/golib/files/layout"
)

// diff compares the workspaces of two views, which the engine keeps as they are mounted until it has the answer.
func (s *Service) diff(request filesrpc.DiffRequest) (api.Diff, error) {
	var root compare.Place
	var stacks [2][]string
	var bases [2]*base
	for i, id := range []driver.ViewID{request.Old, request.New} {
		m, err := s.await(id)
		if err != nil {
			return api.Diff{}, err
		}
		root.Sides[i], root.Layers = m.overlays[0].Root, append(root.Layers, m.overlays[0].Upper)
		bases[i], stacks[i] = m.base, m.base.lowers(0, m.request.Volumes[0].Layers)
		slices.Reverse(stacks[i])
	}
	if bases[0].workspace != bases[1].workspace {
		return api.Diff{}, fault.New(fault.InvalidArgument, "one state has its workspace at %s, and the other at %s", bases[0].workspace, bases[1].workspace)
	}
	shared := 0
	for shared < min(len(stacks[0]), len(stacks[1])) && stacks[0][shared] == stacks[1][shared] {
		shared++
	}
	apart, err := layer.OpenStack(s.run.FD, slices.Concat(stacks[0][shared:], stacks[1][shared:]))
	if err != nil {
		return api.Diff{}, err
	}
	defer apart.Close()
	for _, part := range apart {
		root.Layers = append(root.Layers, part.FD)
	}
	root.Whole = bases[0] != bases[1]
	origin, err := git.DecodeOrigin(bases[1].gitOrigin)
	if err != nil {
		return api.Diff{}, err
	}
	return compare.Under(s.open, root, bases[0].workspace, origin, request.Scope)
}

// showGitSettings gives git in a new base the rules that the user has for all repositories.
func showGitSettings(base int, encodedOrigin []byte) error {
	origin, err := git.DecodeOrigin(encodedOrigin)
	if origin == nil {
		return err
	}
	for name, text := range origin.Shown {
		err = errors.Join(err, layout.WriteFile(base, name, text))
	}
	return err
}
