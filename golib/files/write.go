package files

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"os"

	"golang.org/x/sys/unix"

	"deltabox/golib/driver"
	"deltabox/golib/fault"
	fileaccess "deltabox/golib/files/access"
	"deltabox/golib/files/filesrpc"
	"deltabox/golib/sys/fsops"
)

// writeChunk is how much is written between two looks at the context.
const writeChunk = 4 << 20

// WriteFile writes in place, as a shell does, so that the file keeps all but its contents: its links, and its readers.
func (v *view) WriteFile(ctx context.Context, path string, data []byte, owner *driver.User) error {
	return v.write(ctx, path, int64(len(data)), owner, func(ctx context.Context, file *os.File) error {
		return overwrite(ctx, int(file.Fd()), data)
	})
}

// CopyFile keeps no old bytes to put back. It takes all the room first, and then cannot be cancelled.
func (v *view) CopyFile(ctx context.Context, path string, source *os.File, owner *driver.User) error {
	info, err := source.Stat()
	if err != nil {
		return err
	}
	return v.write(ctx, path, info.Size(), owner, func(_ context.Context, file *os.File) error {
		before, err := fsops.Stat(int(file.Fd()), "")
		if err != nil {
			return err
		}
		if err := unix.Fallocate(int(file.Fd()), unix.FALLOC_FL_KEEP_SIZE, 0, info.Size()); fsops.IsFull(err) {
			_ = unix.Ftruncate(int(file.Fd()), before.Size) // it only gives back what was taken
			return err
		}
		if _, err := io.CopyN(file, source, info.Size()); err != nil {
			return cmp.Or(fault.From(err).Errno, unix.EIO) // the error itself names descriptors
		}
		return unix.Ftruncate(int(file.Fd()), info.Size())
	})
}

func (v *view) write(ctx context.Context, path string, size int64, owner *driver.User, fill func(context.Context, *os.File) error) error {
	target, err := v.target(ctx, filesrpc.Access{Path: path, Owner: owner})
	if err != nil {
		return err
	}
	opened, files, err := fileaccess.WriteCall.CallForFiles(v.files.client.For(ctx), fileaccess.WriteRequest{Access: target, Size: size})
	if err != nil {
		return err
	}
	defer files[0].Close()
	if opened.Emptied {
		ctx = context.WithoutCancel(ctx) // stopping now would lose both the old bytes and the new
	}
	if err = fill(ctx, files[0]); err == nil {
		if owner != nil && opened.NewFile == "" {
			_, _, err = access(context.WithoutCancel(ctx), v, fileaccess.GiveCall, target)
		}
		return err
	}
	v.unmake(context.WithoutCancel(ctx), opened)
	if errors.Is(err, context.Canceled) {
		return err
	}
	return fault.New(fault.OS, "write %s: %w", path, err)
}

// unmake removes what was made for a write that has failed.
func (v *view) unmake(ctx context.Context, opened fileaccess.Opened) {
	var err error
	if opened.NewFile != "" {
		err = v.RemoveAll(ctx, opened.NewFile)
	}
	if opened.NewDir != "" && err == nil {
		_, _, err = access(ctx, v, fileaccess.UnmakeCall, filesrpc.Access{Path: opened.NewDir})
	}
	warn(ctx, "remove a file that could not be written", errors.Unwrap(err)) // the name is the user's
}

// overwrite leaves the file as it was if it fails. What needs new room is written first, while the old bytes are whole.
func overwrite(ctx context.Context, fd int, data []byte) error {
	var before unix.Stat_t
	if err := unix.Fstat(fd, &before); err != nil {
		return err
	}
	old := make([]byte, min(before.Size, int64(len(data))))
	if _, err := transferAt(ctx, unix.Pread, fd, old, 0); err != nil {
		return err
	}
	holes := holesOf(fd, int64(len(old)))
	var replaced int
	_, err := transferAt(ctx, unix.Pwrite, fd, data, len(old))
	if err == nil {
		replaced, err = transferAt(ctx, unix.Pwrite, fd, data[:len(old)], 0)
	}
	if err == nil && before.Size > int64(len(data)) {
		err = unix.Ftruncate(fd, int64(len(data)))
	}
	if err == nil {
		return nil
	}
	lost := unix.Ftruncate(fd, before.Size)
	if lost == nil {
		_, lost = transferAt(context.WithoutCancel(ctx), unix.Pwrite, fd, old[:replaced], 0)
	}
	if lost != nil {
		return fmt.Errorf("%w, and the old contents could not be put back: %w", err, lost)
	}
	for _, hole := range holes {
		_ = unix.Fallocate(fd, unix.FALLOC_FL_PUNCH_HOLE|unix.FALLOC_FL_KEEP_SIZE, hole[0], hole[1]-hole[0]) // it only saves room
	}
	_ = fsops.SetOwnTimes(fd, before.Atim, before.Mtim) // another user's file refuses
	return err
}

// holesOf gives the start and the end of each hole in the first size bytes of a file.
func holesOf(fd int, size int64) (holes [][2]int64) {
	for end := int64(0); end < size; {
		start, err := unix.Seek(fd, end, unix.SEEK_HOLE)
		if err != nil || start >= size {
			break
		}
		if end, err = unix.Seek(fd, start, unix.SEEK_DATA); errors.Is(err, unix.ENXIO) {
			end = size
		} else if err != nil {
			break
		}
		holes = append(holes, [2]int64{start, min(end, size)})
	}
	return holes
}

// transferAt moves data[from:] at the same offset of a file, and gives the offset that it has reached.
func transferAt(ctx context.Context, move func(int, []byte, int64) (int, error), fd int, data []byte, from int) (int, error) {
	for from < len(data) {
		if err := ctx.Err(); err != nil {
			return from, err
		}
		n, err := move(fd, data[from:min(from+writeChunk, len(data))], int64(from))
		if n <= 0 && !errors.Is(err, unix.EINTR) {
			return from, err
		}
		from += max(n, 0)
	}
	return from, nil
}
