// Package operator has what the person who starts a server allows its clients.
package operator

import (
	"context"

	"deltabox/golib/api"
)

// Settings are those of every sandbox. `deltabox serve` and `deltabox mcp` check their options, and pass them on in JSON.
type Settings struct {
	Store   string
	Image   string      // as the operator named it; empty is the host's programs
	Python  *api.Python // of the host
	MicroVM bool
	Network []string

	Memory, PIDs, Disk, CPUs int64 // zero is no limit
}

// Options give a new sandbox on an image, which may be named by a host path, or else on the host's programs.
func (s Settings) Options(ctx context.Context, store api.Store, image string) (options api.SandboxOptions, err error) {
	options = s.Bounds()
	if image == "" {
		options.HostPython = s.Python
	} else if found, err := store.ResolveImage(image).Within(ctx); err == nil {
		options.Image = found.ID
	} else {
		return options, err
	}
	if !s.MicroVM {
		return options, nil
	}
	base, err := store.BuildBase(api.BaseOptions{Image: options.Image, HostPython: options.HostPython, ToRun: true}).Within(ctx)
	options.MicrovmBase = base.Name
	return options, err
}

// Bounds are the network and the limits alone.
func (s Settings) Bounds() api.SandboxOptions {
	return api.SandboxOptions{Network: s.Network, Memory: s.Memory, PIDs: s.PIDs, Disk: s.Disk, CPUs: s.CPUs}
}
