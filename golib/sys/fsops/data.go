package fsops

import (
	"bytes"
	"errors"

	"golang.org/x/sys/unix"
)

// smallFile is the size up to which looking for holes or sharing blocks costs more than it saves.
const smallFile = 4096

// CreateFile makes a private, empty file.
func CreateFile(dir int, name string) (int, error) {
	fd, err := unix.Openat(dir, name, unix.O_WRONLY|unix.O_CREAT|unix.O_EXCL|unix.O_CLOEXEC, 0o600)
	return fd, PathError("create", name, err)
}

// CopyData fills an empty file. It shares blocks where the file system can, and keeps holes.
func CopyData(from, to int, size int64) error {
	if size <= smallFile {
		return PathError("copy", ".", copyRange(from, to, 0, size))
	}
	if unix.IoctlFileClone(to, from) == nil {
		return nil
	}
	var end int64
	for end < size {
		start, err := unix.Seek(from, end, unix.SEEK_DATA)
		if errors.Is(err, unix.ENXIO) || start >= size {
			return PathError("copy", ".", unix.Ftruncate(to, size))
		}
		if err != nil {
			start, end = end, size
		} else if end, err = unix.Seek(from, start, unix.SEEK_HOLE); err != nil || end <= start {
			end = size
		}
		if err := copyRange(from, to, start, min(end, size)); err != nil {
			return PathError("copy", ".", err)
		}
	}
	return nil
}

func copyRange(from, to int, start, end int64) error {
	for start < end {
		source, target := start, start
		n, err := unix.CopyFileRange(from, &source, to, &target, int(min(end-start, 1<<30)), 0)
		if err != nil || n == 0 {
			return copyByHand(from, to, start, end) // which also meets any real error again
		}
		start += int64(n)
	}
	return nil
}

func copyByHand(from, to int, start, end int64) error {
	buffer, _ := buffers.Get().(*[64 << 10]byte)
	defer buffers.Put(buffer)
	for start < end {
		n, err := unix.Pread(from, buffer[:min(end-start, int64(len(buffer)))], start)
		if n > 0 {
			n, err = unix.Pwrite(to, buffer[:n], start)
		}
		if errors.Is(err, unix.EINTR) {
			continue
		}
		if n <= 0 {
			return err
		}
		start += int64(n)
	}
	return nil
}

// SameFile reports whether two open regular files have the same attributes and bytes.
// Times alone cannot tell: they are coarse, programs set them, and a mapped page changes without them.
func SameFile(a, b int) bool {
	statA, errA := Stat(a, "")
	statB, errB := Stat(b, "")
	if errA != nil || errB != nil || statA.Size != statB.Size || statA.Mtim != statB.Mtim {
		return false
	}
	attributesA, errA := ReadAttributes(a)
	attributesB, errB := ReadAttributes(b)
	return errA == nil && errB == nil && attributesA.Same(attributesB) && SameData(a, b, statA.Size)
}

// SameData compares the first size bytes of two open files.
func SameData(a, b int, size int64) bool {
	bufferA, _ := buffers.Get().(*[64 << 10]byte)
	defer buffers.Put(bufferA)
	bufferB, _ := buffers.Get().(*[64 << 10]byte)
	defer buffers.Put(bufferB)
	for offset := int64(0); ; {
		if offset = min(nextData(a, offset, size), nextData(b, offset, size)); offset >= size {
			return true
		}
		n, _ := unix.Pread(a, bufferA[:], offset)
		m, _ := unix.Pread(b, bufferB[:], offset)
		if n <= 0 || n != m || !bytes.Equal(bufferA[:n], bufferB[:n]) {
			return false
		}
		offset += int64(n)
	}
}

// nextData skips a hole at offset.
func nextData(fd int, offset, size int64) int64 {
	next, err := unix.Seek(fd, offset, unix.SEEK_DATA)
	switch {
	case errors.Is(err, unix.ENXIO):
		return size
	case err != nil:
		return offset
	default:
		return next
	}
}
