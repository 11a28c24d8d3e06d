package procfs

import (
	"slices"
	"strings"
	"sync"

	"golang.org/x/sys/unix"
)

// A lower layer may be part of another overlay, as /usr is in a container. Some kernels, among them Linux 6.18.44, then
// name a mapping after that inner overlay's file: its path starts at the layer, and ignores the outer overlay's changes.

var nested struct {
	sync.RWMutex
	layers map[uint64][]string // by the inner overlay's device
	found  sync.Map            // from nestedFile to its layer, or to "" if its path is whole
}

type nestedFile struct {
	device, inode uint64
	path          string
}

// NoteLayer has mappings show whole paths for a directory that is a lower layer of overlays at the same path.
func NoteLayer(dir string) {
	var system unix.Statfs_t
	var stat unix.Stat_t
	if unix.Statfs(dir, &system) != nil || system.Type != unix.OVERLAYFS_SUPER_MAGIC || unix.Stat(dir, &stat) != nil {
		return
	}
	nested.Lock()
	defer nested.Unlock()
	if nested.layers == nil {
		nested.layers = map[uint64][]string{}
	}
	if !slices.Contains(nested.layers[stat.Dev], dir) {
		nested.layers[stat.Dev] = append(nested.layers[stat.Dev], dir)
	}
}

func (m *Mapping) mendNested() {
	nested.RLock()
	layers := nested.layers[m.Device]
	nested.RUnlock()
	if layers == nil {
		return
	}
	path, gone := strings.CutSuffix(m.Path, Deleted)
	known, seen := nested.found.Load(nestedFile{m.Device, m.Inode, path})
	layer, _ := known.(string)
	if !seen && !gone {
		layer = m.layerAmong(layers)
		nested.found.Store(nestedFile{m.Device, m.Inode, strings.Clone(path)}, layer)
	}
	if m.Nested = layer != ""; m.Nested {
		m.Path = layer + m.Path
	}
}

func (m *Mapping) layerAmong(layers []string) string {
	for _, layer := range layers {
		for _, path := range m.Paths() {
			var stat unix.Stat_t
			if unix.Lstat(layer+path, &stat) == nil && stat.Ino == m.Inode {
				return layer
			}
		}
	}
	return ""
}
