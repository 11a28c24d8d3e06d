package blocks

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"io"
	"sync"

	"golang.org/x/sys/unix"
)

const bufferSize = 256 << 10

var (
	zeros   [BlockSize]byte
	buffers = sync.Pool{New: func() any { return new([bufferSize]byte) }}
)

// File is the data of a file: a tree of its blocks, without those that hold only zeros.
type File struct {
	Size   int64 `stored:"Size"`
	Blocks Ref   `stored:"Blocks"`
}

// PutRange stores the data that starts at an offset, which is a multiple of BlockSize. It leaves out blocks of zeros.
func (t *Tree) PutRange(offset int64, data []byte) error {
	for index := offset / BlockSize; len(data) > 0; index++ {
		block := data[:min(len(data), BlockSize)]
		if data = data[len(block):]; bytes.Equal(block, zeros[:len(block)]) {
			continue
		}
		if err := t.Put(index, block); err != nil {
			return err
		}
	}
	return t.writer.ctx.Err()
}

// PutFile stores an open regular file, and moves its offset.
func (w *Writer) PutFile(fd int, size int64) (File, error) {
	buffer, _ := buffers.Get().(*[bufferSize]byte)
	defer buffers.Put(buffer)
	tree := w.NewTree()
	for offset := int64(0); offset < size; {
		if size > bufferSize {
			if next, err := unix.Seek(fd, offset, unix.SEEK_DATA); errors.Is(err, unix.ENXIO) || next >= size {
				break
			} else if err == nil {
				offset = next - next%BlockSize
			}
		}
		data := buffer[:min(size-offset, bufferSize)]
		if n, err := unix.Pread(fd, data, offset); n != len(data) {
			return File{}, fmt.Errorf("read a file to store: %w", cmp.Or(err, io.ErrUnexpectedEOF))
		}
		if err := tree.PutRange(offset, data); err != nil {
			return File{}, err
		}
		offset += int64(len(data))
	}
	root, err := tree.Finish()
	return File{size, root}, err
}

// Runs passes on a file's data in runs of adjacent blocks. The data is then reused.
func (r *Reader) Runs(file File, each func(offset int64, data []byte) error) error {
	buffer, _ := buffers.Get().(*[bufferSize]byte)
	defer buffers.Put(buffer)
	run, start := buffer[:0], int64(0)
	flush := func() error {
		data := run
		if run = run[:0]; len(data) == 0 {
			return nil
		}
		return each(start, data)
	}
	err := r.Each(file.Blocks, func(index int64, ref Ref) error {
		block, err := r.Block(ref)
		if err != nil {
			return err
		}
		if index > file.Size/BlockSize || int64(len(block)) != min(file.Size-index*BlockSize, BlockSize) {
			return damaged("a block does not fit its file")
		}
		if offset := index * BlockSize; offset != start+int64(len(run)) || offset%bufferSize == 0 {
			err = flush()
			start = offset
		}
		run = append(run, block...)
		return err
	})
	if err != nil {
		return err
	}
	return flush()
}

// Fill gives an empty file its data.
func (r *Reader) Fill(fd int, file File) error {
	var end int64
	err := r.Runs(file, func(offset int64, data []byte) error {
		for end = offset; len(data) > 0; {
			n, err := unix.Pwrite(fd, data, end)
			if err != nil {
				return fmt.Errorf("write a stored file: %w", err)
			}
			data, end = data[n:], end+int64(n)
		}
		return nil
	})
	if err != nil || end == file.Size {
		return err
	}
	return unix.Ftruncate(fd, file.Size)
}
