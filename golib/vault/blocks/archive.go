package blocks

import (
	"bufio"
	"bytes"
	"context"
	"crypto/sha256"
	"encoding/binary"
	"errors"
	"io"
	"math/bits"

	"golang.org/x/sys/unix"

	"deltabox/golib/fault"
)

// An archive is one tree, children first, in which tables name their children by number. It holds no path.
const archivePrefix = "deltabox archive "

// The limits of an archive. Blocks can be shared, so a small one could otherwise unfold without end.
const (
	maxArchive  = 256 << 30
	maxBlocks   = 1 << 27
	maxUnfolded = 1 << 40
	maxNesting  = 64
)

type archiveHead struct {
	Size   uint64 // of the whole file
	Blocks uint64
}

// Progress is told how many of an archive's bytes have been moved.
type Progress func(done, total int64)

const tableBit = 1 << 15 // in the 16 bits before each block, beside its size

// Save writes a pinned tree as an archive.
func (v *Vault) Save(ctx context.Context, root Ref, to io.Writer, progress Progress) error {
	return v.Read(func(r *Reader) error {
		s := &saver{Reader: r, numbers: map[place]uint32{}}
		s.head.Size = uint64(len(versionLine(archivePrefix)) + binary.Size(s.head) + sha256.Size)
		if err := s.order(root); err != nil {
			return err
		}
		if s.head.Blocks = uint64(len(s.blocks)); s.head.Size > maxArchive || s.head.Blocks > maxBlocks {
			return errArchiveSize
		}
		sum := sha256.New()
		out := bufio.NewWriterSize(io.MultiWriter(to, sum), bufferSize)
		_, _ = out.WriteString(versionLine(archivePrefix)) // a failure stays, for Flush to report
		_ = binary.Write(out, binary.LittleEndian, s.head)
		var done int64
		for _, ref := range s.blocks {
			size, err := s.write(out, ref)
			if err = errors.Join(err, ctx.Err()); err != nil {
				return err
			}
			done += int64(size)
			progress(done, int64(s.head.Size))
		}
		if err := out.Flush(); err != nil {
			return err
		}
		_, err := to.Write(sum.Sum(nil))
		progress(int64(s.head.Size), int64(s.head.Size))
		return err
	})
}

type saver struct {
	*Reader
	head    archiveHead
	blocks  []Ref
	numbers map[place]uint32
}

func (s *saver) order(ref Ref) error {
	if _, listed := s.numbers[ref.place]; listed {
		return nil
	}
	size := int(ref.size)
	if ref.table {
		t, err := s.table(ref)
		for i := 0; i < len(t.children) && err == nil; i++ {
			err = s.order(t.children[i])
		}
		if err != nil {
			return err
		}
		size = tableHead + 4*len(t.children)
	}
	s.numbers[ref.place], s.blocks = uint32(len(s.blocks)), append(s.blocks, ref)
	s.head.Size += uint64(2 + size)
	return nil
}

func (s *saver) write(out *bufio.Writer, ref Ref) (int, error) {
	data, err := s.Block(ref)
	if err != nil {
		return 0, err
	}
	var kind uint16
	if ref.table {
		children := data[tableHead:]
		for kind, data = tableBit, bytes.Clone(data[:tableHead]); len(children) > 0; children = children[refSize:] {
			data = binary.LittleEndian.AppendUint32(data, s.numbers[parseRef(children).place])
		}
	}
	_, _ = out.Write(binary.LittleEndian.AppendUint16(out.AvailableBuffer(), kind|uint16(len(data))))
	_, err = out.Write(data)
	return 2 + len(data), err
}

var errArchiveSize = fault.New(fault.LimitExceeded,
	"the archive is past the limits of %d GiB, %d million blocks, and %d GiB once unpacked", maxArchive>>30, maxBlocks/1_000_000, maxUnfolded>>30)

func badArchive(reason string) error {
	return fault.New(fault.CorruptCheckpoint, "the archive is damaged: %s", reason)
}

// Load reads an archive of the given size, and pins its tree.
func (v *Vault) Load(ctx context.Context, from io.Reader, size int64, progress Progress) (*Pin, error) {
	if size > maxArchive {
		return nil, errArchiveSize
	}
	sum := sha256.New()
	in := bufio.NewReaderSize(io.TeeReader(io.LimitReader(from, max(size-sha256.Size, 0)), sum), bufferSize)
	head, err := readHead(in, size)
	if err != nil {
		return nil, err
	}
	return v.Write(ctx, func(w *Writer) (Ref, error) {
		var disk unix.Statfs_t
		if unix.Statfs(v.root, &disk) == nil && disk.Blocks > 0 && uint64(size) > disk.Bavail*uint64(disk.Bsize) {
			return Ref{}, fault.New(fault.LimitExceeded, "the store has no room for the archive's %d MiB: %w", size>>20, unix.ENOSPC)
		}
		i := &loader{Writer: w, in: in}
		for range head.Blocks {
			if err := errors.Join(i.block(), ctx.Err()); err != nil {
				return Ref{}, err
			}
			progress(i.done, size)
		}
		if _, err := in.ReadByte(); !errors.Is(err, io.EOF) {
			return Ref{}, badArchive("it goes on after its last block")
		}
		if stated, _ := io.ReadAll(io.LimitReader(from, sha256.Size)); !bytes.Equal(stated, sum.Sum(nil)) {
			return Ref{}, badArchive("it fails its checksum")
		}
		progress(size, size)
		return i.blocks[len(i.blocks)-1].Ref, nil
	})
}

func readHead(in *bufio.Reader, size int64) (head archiveHead, err error) {
	line, _ := in.ReadSlice('\n')
	if err := checkVersion("the archive", string(line), archivePrefix); err != nil {
		return head, err
	}
	switch err := binary.Read(in, binary.LittleEndian, &head); {
	case err == nil && (head.Size > maxArchive || head.Blocks > maxBlocks):
		return head, errArchiveSize
	case err != nil || head.Size > uint64(size):
		return head, badArchive("it has been truncated")
	case head.Size < uint64(size) || head.Blocks == 0:
		return head, badArchive("it is not of the size that it states")
	default:
		return head, nil
	}
}

type loader struct {
	*Writer
	in     *bufio.Reader
	buffer [BlockSize]byte
	blocks []loaded
	done   int64
}

type loaded struct {
	Ref
	unfolded int64
	nesting  int
}

func (l *loader) read(size int) ([]byte, error) {
	if size == 0 || size > BlockSize {
		return nil, badArchive("a block has an impossible size")
	}
	l.done += int64(size)
	_, err := io.ReadFull(l.in, l.buffer[:size])
	if errors.Is(err, io.EOF) || errors.Is(err, io.ErrUnexpectedEOF) {
		err = badArchive("it ends inside a block")
	}
	return l.buffer[:size], err
}

func (l *loader) block() error {
	data, err := l.read(2)
	if err != nil {
		return err
	}
	prefix := binary.LittleEndian.Uint16(data)
	if data, err = l.read(int(prefix &^ tableBit)); err != nil {
		return err
	}
	block := loaded{unfolded: BlockSize}
	if prefix&tableBit != 0 {
		if data, err = l.link(data, &block); err != nil {
			return err
		}
	}
	block.Ref, err = l.put(data, prefix&tableBit != 0)
	l.blocks = append(l.blocks, block)
	return err
}

// link gives a table its children's places in this store.
func (l *loader) link(data []byte, block *loaded) ([]byte, error) {
	if len(data) <= tableHead || data[0] >= levels || len(data) != tableHead+4*bits.OnesCount64(binary.LittleEndian.Uint64(data[1:])) {
		return nil, badArchive("a table is malformed")
	}
	linked := bytes.Clone(data[:tableHead])
	for data = data[tableHead:]; len(data) > 0; data = data[4:] {
		number := int(binary.LittleEndian.Uint32(data))
		if number >= len(l.blocks) {
			return nil, badArchive("a table names a block that does not come before it")
		}
		child := l.blocks[number]
		linked = child.appendTo(linked)
		block.unfolded, block.nesting = block.unfolded+child.unfolded, max(block.nesting, child.nesting+1)
	}
	if block.unfolded > maxUnfolded || block.nesting > maxNesting {
		return nil, errArchiveSize
	}
	return linked, nil
}
