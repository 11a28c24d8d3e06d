// Package guestdir is the directory that holds what microVMs boot from.
package guestdir

import (
	"cmp"
	"os"
	"path/filepath"
	"regexp"

	"deltabox/golib/fault"
	"deltabox/golib/sys/hostenv"
)

// Inside a base.
const (
	// OwnDir is where the agent mounts what it writes to.
	OwnDir = "/.deltabox"
	// ImageDir is an unpacked container image, as a store has it.
	ImageDir = "/.deltabox-image"
)

// IsBase reports a base's name, which is safe as a file name.
var IsBase = regexp.MustCompile(`^(host|image)-[0-9a-f]{64}$`).MatchString

// Dir is its absolute path.
type Dir string

// Of gives a store's, unless DELTABOX_GUEST names another.
func Of(store string) (Dir, error) {
	path, err := filepath.Abs(cmp.Or(hostenv.Get("DELTABOX_GUEST"), filepath.Join(store, "deltabox-guest")))
	return Dir(path), err
}

// Path gives that of a file in it.
func (d Dir) Path(name string) string { return filepath.Join(string(d), name) }

// Kernel is an uncompressed Linux.
func (d Dir) Kernel() string { return d.Path("vmlinux") }

// Base is a read-only disk.
func (d Dir) Base(name string) string { return d.Path(name + ".ext4") }

// CheckKernel says how to get the one part that is not made on demand.
func (d Dir) CheckKernel() error {
	if _, err := os.Stat(d.Kernel()); err != nil {
		return fault.New(fault.HostUnsupported,
			"a microVM needs a kernel (%w): run `make microvm` in a checkout of DeltaBox, or `deltabox guest --kernel VMLINUX`", err)
	}
	return nil
}
