package identity

import (
	"fmt"
	"sync/atomic"
	"unsafe"

	"golang.org/x/sys/unix"

	"deltabox/golib/fault"
	"deltabox/golib/sys/ids"
)

// The layout is that of ../shim/src/shim.h. It is part of the stored format, since a base keeps the shim that it began with.
const (
	headerOffset = 0x4000
	firstBuckets = 1024
	firstMapping = 64 << 10
	largestFile  = 1 << 31
)

type header struct {
	sequence            atomic.Uint64 // odd while the table is written
	size, buckets, mask uint32
	emulates            uint32 // ids and owners
}

type key struct{ device, inode uint64 }

// entry describes a mount, if its inode is zero, and else a file.
type entry struct {
	key
	next, flags uint32
	number      uint64
	// since is when a mount was made. Of a file, it hides the entry from the mounts that are older.
	since                     int64
	realChanged, realModified int64
	changed, born             int64
}

const (
	isVolume uint32 = 1 << iota // an overlay, whose files have entries
	isMixed                     // its layers are on two file systems
	isBusy                      // its files are being changed behind the processes' backs
	isKnown                     // it has a file's times, and not only a number
	isLower                     // the file is in a layer, or a part of the directory is
	isProc                      // the mount is /proc
)

// place is the offset of an entry. Zero is none.
type place uint32

// hash is a chained hash table in a shared file. Its owner's lock guards it.
type hash struct {
	fd      int
	room    int
	memory  []byte
	count   int
	vacancy place // the first of a list of entries to use again
}

func newHash(fd int, code []byte, sequence uint64) (*hash, error) {
	// The file is all holes at first. It never grows, so that no offset from another table can lie past its end.
	var limit unix.Rlimit
	_ = unix.Getrlimit(unix.RLIMIT_FSIZE, &limit)
	h := &hash{fd: fd, room: int(min(limit.Cur, largestFile))}
	err := unix.Ftruncate(fd, int64(h.room))
	if err == nil {
		h.memory, err = unix.Mmap(fd, 0, firstMapping, unix.PROT_READ|unix.PROT_WRITE, unix.MAP_SHARED)
	}
	if err != nil {
		return nil, fmt.Errorf("make a table of files: %w", err)
	}
	// The header lies amid the code.
	end := max(copy(h.memory, code), headerOffset+int(unsafe.Sizeof(header{})))
	*h.header() = header{size: uint32(end+7) &^ 7}
	if !ids.Many() {
		h.header().emulates = 1
	}
	h.header().sequence.Store(sequence &^ 1)
	return h, h.rehash(firstBuckets)
}

func (h *hash) close() {
	_ = unix.Munmap(h.memory)
	unix.Close(h.fd)
}

func (h *hash) header() *header   { return (*header)(unsafe.Pointer(&h.memory[headerOffset])) }
func (h *hash) at(p place) *entry { return (*entry)(unsafe.Pointer(&h.memory[p])) }
func (h *hash) bump()             { h.header().sequence.Add(1) }

func (h *hash) head(k key) *uint32 {
	return &h.buckets()[(uint32(k.inode)+uint32(k.device)*40503)&h.header().mask]
}

func (h *hash) buckets() []uint32 {
	if h.header().buckets == 0 {
		return nil
	}
	return unsafe.Slice((*uint32)(unsafe.Pointer(&h.memory[h.header().buckets])), h.header().mask+1)
}

// allocate may move the memory.
func (h *hash) allocate(size int) (place, error) {
	start := int(h.header().size)
	if start+size > h.room {
		return 0, fault.New(fault.LimitExceeded, "the checkpoints of this sandbox and its forks have too many files: release some")
	}
	for start+size > len(h.memory) {
		grown, err := unix.Mremap(h.memory, 2*len(h.memory), unix.MREMAP_MAYMOVE)
		if err != nil {
			return 0, fmt.Errorf("grow a table of files: %w", err)
		}
		h.memory = grown
	}
	h.header().size += uint32(size)
	return place(start), nil
}

func (h *hash) rehash(count int) error {
	at, err := h.allocate(4 * count)
	if err != nil {
		return err
	}
	old := h.buckets()
	h.header().buckets, h.header().mask = uint32(at), uint32(count-1)
	var chain []place
	for _, p := range old {
		for chain = chain[:0]; p != 0; p = h.at(place(p)).next {
			chain = append(chain, place(p))
		}
		for i := len(chain) - 1; i >= 0; i-- { // the newest stays first
			h.link(chain[i])
		}
	}
	return nil
}

func (h *hash) link(p place) {
	head := h.head(h.at(p).key)
	h.at(p).next, *head = *head, uint32(p)
}

func (h *hash) add(e entry) (p place, err error) {
	h.bump()
	defer h.bump()
	if count := len(h.buckets()); h.count >= count {
		if err := h.rehash(4 * count); err != nil {
			return 0, err
		}
	}
	if p = h.vacancy; p != 0 {
		h.vacancy = place(h.at(p).next)
	} else if p, err = h.allocate(int(unsafe.Sizeof(e))); err != nil {
		return 0, err
	}
	*h.at(p) = e
	h.link(p)
	h.count++
	return p, nil
}

// set changes all of an entry but its key.
func (h *hash) set(p place, e entry) {
	h.bump()
	defer h.bump()
	e.key, e.next = h.at(p).key, h.at(p).next
	*h.at(p) = e
}

func (h *hash) remove(p place) {
	h.bump()
	defer h.bump()
	link := h.head(h.at(p).key)
	for place(*link) != p {
		link = &h.at(place(*link)).next
	}
	*link = h.at(p).next
	*h.at(p), h.vacancy = entry{next: uint32(h.vacancy)}, p
	h.count--
}

// find gives the newest entry of a key that passes a test, which may be nil.
func (h *hash) find(k key, passes func(*entry) bool) place {
	for p := place(*h.head(k)); p != 0; p = place(h.at(p).next) {
		if e := h.at(p); e.key == k && (passes == nil || passes(e)) {
			return p
		}
	}
	return 0
}
