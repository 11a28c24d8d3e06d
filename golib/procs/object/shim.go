package object

import (
	"golang.org/x/sys/unix"

	"deltabox/golib/files/shim"
)

// isShim is true of the mappings of the shim and its table, which a restore takes from its own /dev.
func isShim(m *sharedMapping) bool { return m.Path == shim.Path }

func captureShim(c *capturer, _ *sharedMapping) (*description, error) {
	file := namedFile{path: shim.Path, flags: unix.O_RDONLY}
	return once(c.shared, file, func() (*description, error) { return &description{object: &file, flags: file.flags}, nil })
}

func init() { mappingKinds = append(mappingKinds, mappingKind{claims: isShim, capture: captureShim}) }
