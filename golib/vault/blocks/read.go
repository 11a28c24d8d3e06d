package blocks

import (
	"encoding/binary"
	"errors"
	"fmt"
	"hash/crc32"

	"golang.org/x/sys/unix"
)

const (
	// BlockSize is the most that a block holds: a page.
	BlockSize   = 4096
	segmentSize = 256 << 20
	refSize     = 16
)

var castagnoli = crc32.MakeTable(crc32.Castagnoli)

// Ref says where a block is, and what its checksum must be. The zero Ref is an empty tree.
type Ref struct {
	place
	size  uint16
	table bool
	sum   uint32
}

type place struct{ segment, offset uint32 }

// GobEncode lets a Ref cross the helper's socket.
func (r Ref) GobEncode() ([]byte, error) { return r.appendTo(nil), nil }

// GobDecode reverses GobEncode.
func (r *Ref) GobDecode(data []byte) error {
	*r = parseRef(data)
	return nil
}

// IsZero reports the empty tree.
func (r Ref) IsZero() bool { return r == Ref{} }

func (r Ref) String() string { return fmt.Sprintf("%x", r.appendTo(nil)) }

func (r Ref) appendTo(data []byte) []byte {
	var flags uint16
	if r.table {
		flags = 1
	}
	le := binary.LittleEndian
	data = le.AppendUint32(le.AppendUint32(data, r.segment), r.offset)
	return le.AppendUint32(le.AppendUint16(le.AppendUint16(data, r.size), flags), r.sum)
}

func parseRef(data []byte) Ref {
	le := binary.LittleEndian
	return Ref{place{le.Uint32(data), le.Uint32(data[4:])}, le.Uint16(data[8:]), data[10]&1 != 0, le.Uint32(data[12:])}
}

func segmentName(number uint32) string { return fmt.Sprintf("%08x", number) }

// Verify checks a block that Peek gave.
func (r Ref) Verify(data []byte) error {
	if crc32.Checksum(data, castagnoli) != r.sum {
		return damaged("the block at %d in %s/%s fails its checksum", r.offset, blocksDir, segmentName(r.segment))
	}
	return nil
}

// Reader reads the blocks of pinned trees, for one goroutine. What it gives is valid until it ends.
type Reader struct {
	vault    *Vault
	segments map[uint32]*mapping
}

type mapping struct {
	fd    int // -1 unless a Proof needs it
	data  []byte
	size  int // of the file
	state *segmentState
}

// NewReader makes one. Use it under CatchFaults, and close it.
func (v *Vault) NewReader() *Reader { return &Reader{vault: v, segments: map[uint32]*mapping{}} }

// Close ends it.
func (r *Reader) Close() {
	for _, m := range r.segments {
		_ = unix.Munmap(m.data)
		if m.fd >= 0 {
			unix.Close(m.fd)
		}
	}
}

// Read runs work with a Reader.
func (v *Vault) Read(work func(*Reader) error) error {
	r := v.NewReader()
	defer r.Close()
	return CatchFaults(func() error { return work(r) })
}

func (r *Reader) segment(number uint32) (*mapping, error) {
	if m := r.segments[number]; m != nil {
		return m, nil
	}
	m := &mapping{fd: -1, state: r.vault.meetSegment(number)}
	fd, err := unix.Open(m.state.path, unix.O_RDONLY|unix.O_CLOEXEC, 0)
	if errors.Is(err, unix.ENOENT) {
		return nil, damaged("%s/%s is missing", blocksDir, segmentName(number))
	}
	var stat unix.Stat_t
	if err == nil {
		defer unix.Close(fd)
		err = unix.Fstat(fd, &stat)
	}
	if err == nil {
		m.data, err = unix.Mmap(fd, 0, segmentSize, unix.PROT_READ, unix.MAP_SHARED)
	}
	if err != nil {
		return nil, fmt.Errorf("read the store's %s/%s: %w", blocksDir, segmentName(number), err)
	}
	m.size, r.segments[number] = int(min(stat.Size, segmentSize)), m
	return m, nil
}

// Peek gives a block without reading it. The caller must Verify it.
func (r *Reader) Peek(ref Ref) ([]byte, error) {
	m, err := r.segment(ref.segment)
	if err != nil {
		return nil, err
	}
	end := int(ref.offset) + int(ref.size)
	if end > m.size || ref.size == 0 || ref.size > BlockSize {
		return nil, damaged("%s/%s has been truncated", blocksDir, segmentName(ref.segment))
	}
	return m.data[ref.offset:end:end], nil
}

// Block gives a verified block.
func (r *Reader) Block(ref Ref) ([]byte, error) {
	data, err := r.Peek(ref)
	if err != nil {
		return nil, err
	}
	if err = ref.Verify(data); err != nil {
		r.vault.distrust(r.segments[ref.segment].state)
	}
	return data, err
}
