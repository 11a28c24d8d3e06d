package deltas

import (
	"sync"

	"golang.org/x/sys/unix"

	"deltabox/golib/sys/fsops"
)

const (
	// worthMapping is the size below which reading an origin again costs little.
	worthMapping = 8 << 20
	// maxMapped bounds the page tables, which take a five-hundredth of it.
	maxMapped = 4 << 30
)

// Origins keeps the large origins that have been compared mapped, by path. Reading one that a database has written
// page by page takes five times as long as going over a mapping that exists.
type Origins struct {
	using  sync.RWMutex // held for reading while a mapping is in use
	mu     sync.Mutex   // guards the rest
	mapped map[string][]byte
	bytes  int64
}

// mapping gives nil where there is none. The caller holds using.
func (o *Origins) mapping(path string, fd int) []byte {
	o.mu.Lock()
	defer o.mu.Unlock()
	if known := o.mapped[path]; known != nil {
		return known
	}
	stat, err := fsops.Stat(fd, "")
	if err != nil || stat.Nlink == 0 || stat.Size < worthMapping || o.bytes+stat.Size > maxMapped {
		return nil
	}
	mapped, err := unix.Mmap(fd, 0, int(stat.Size), unix.PROT_READ, unix.MAP_SHARED)
	if err != nil {
		return nil
	}
	if o.mapped == nil {
		o.mapped = map[string][]byte{}
	}
	o.mapped[path], o.bytes = mapped, o.bytes+stat.Size
	return mapped
}

// Forget must follow the removal of an origin, whose mapping would keep its space.
func (o *Origins) Forget(gone func(path string) bool) {
	var unused [][]byte
	o.mu.Lock()
	for path, mapped := range o.mapped {
		if gone(path) {
			delete(o.mapped, path)
			unused, o.bytes = append(unused, mapped), o.bytes-int64(len(mapped))
		}
	}
	o.mu.Unlock()
	if len(unused) == 0 {
		return
	}
	o.using.Lock()
	defer o.using.Unlock()
	for _, mapped := range unused {
		_ = unix.Munmap(mapped)
	}
}
