// Package identity remembers what each file of a base has shown of itself: its device, its number and the times
// that only the kernel can set. A new mount changes the first, and each copy of the file changes the rest.
//
// The table is a file that the sandboxes' processes map, and in which the shim looks up what the kernel reports.
package identity

import (
	"math/rand/v2"
	"slices"
	"sync"
	"time"

	"golang.org/x/sys/unix"
)

// A file without an entry shows the kernel's number. These lie above any of those, and below JavaScript's 2^53.
const (
	rootNumber = 1 << 47
	// storeTag tells the store's files from the host's, in a volume that has both on different file systems.
	storeTag   = 1 << 48
	firstFresh = 1 << 49
	freshRange = 1 << 52

	// otherFileSystem is how overlayfs marks the files of the second, with xino=on.
	otherFileSystem = 1 << 63
	// firstMinor is far above the kernel's own anonymous devices.
	firstMinor = 0x40000
	// allMounts marks the keys of a volume's entries, as against those of one mount of it.
	allMounts = 1 << 63
)

// Table serves one base and all that descends from it.
type Table struct {
	code         []byte
	reusesInodes bool
	closed       func()

	mu     sync.Mutex // guards the rest, and the table's mounts
	hash   *hash
	users  int
	paths  []string          // of the mount points, by their devices' minor numbers
	mounts map[uint64]*Mount // by real device
	fresh  uint64
	latest int64
}

// Options describe a new table.
type Options struct {
	Code  []byte   // the shim's
	Paths []string // as Table.Paths gave them, for a stored base
	// ReusesInodes says that a new file can get the number of one that has gone.
	ReusesInodes bool
	Closed       func()
}

// New takes over an empty file. The table starts with one user.
func New(fd int, options Options) (*Table, error) {
	// Both start at random, since checkpoints come from other tables, with processes that were reading those.
	h, err := newHash(fd, options.Code, rand.Uint64())
	if err != nil {
		unix.Close(fd)
		return nil, err
	}
	return &Table{
		code: options.Code, reusesInodes: options.ReusesInodes, closed: options.Closed, hash: h, users: 1, paths: options.Paths,
		mounts: map[uint64]*Mount{}, fresh: firstFresh + rand.Uint64N(freshRange),
	}, nil
}

// Release drops a user.
func (t *Table) Release() {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.release()
}

func (t *Table) release() {
	if t.users--; t.users == 0 {
		t.hash.close()
		t.closed()
	}
}

// FD is the file's descriptor.
func (t *Table) FD() int { return t.hash.fd }

// Stored gives what New needs to go on from this table in another program.
func (t *Table) Stored() (code []byte, paths []string) {
	t.mu.Lock()
	defer t.mu.Unlock()
	return t.code, slices.Clone(t.paths)
}

func (t *Table) deviceAt(path string) uint64 {
	if !slices.Contains(t.paths, path) {
		t.paths = append(t.paths, path)
	}
	return unix.Mkdev(0, uint32(firstMinor+slices.Index(t.paths, path)))
}

// now never repeats or goes back, whatever the wall clock does.
func (t *Table) now() int64 {
	t.latest = max(t.latest+1, time.Now().UnixNano())
	return t.latest
}

func (t *Table) freshNumber() uint64 {
	t.fresh++
	return t.fresh
}
