package frozen

import (
	"context"
	"crypto/sha256"
	"encoding/binary"
	"errors"
	"fmt"
	"io/fs"
	"math"
	"time"

	"golang.org/x/sys/unix"

	"deltabox/golib/fault"
	"deltabox/golib/files/installed"
	"deltabox/golib/log"
	"deltabox/golib/sys/fsops"
)

const (
	// tick is more than the step of the clock that dates files. A second change within one step may leave no trace.
	tick = 20 * time.Millisecond
	// attempts bounds the copies that are made of files which keep changing.
	attempts = 3
)

// Take gives a copy of a selection as the host has it now, and makes one if the pool has none.
func (p Pool) Take(ctx context.Context, selection installed.Selection, observer installed.Observer) (taken *Copy, err error) {
	for range attempts {
		files, err := installed.Scan(ctx, selection, observer)
		name := nameOf(&selection, files)
		if taken != nil {
			if err == nil && taken.Name == name {
				break
			}
			taken.Close() // an installer was at work meanwhile
		}
		if err != nil {
			return nil, p.explain(selection.Root, err)
		}
		if taken, err = p.open(ctx, name); err == nil {
			break
		}
		for errors.Is(err, fs.ErrNotExist) {
			if err = p.build(ctx, name, &selection, files); err != nil {
				break
			}
			taken, err = p.open(ctx, name)
		}
		if err != nil {
			return nil, p.explain(selection.Root, err)
		}
	}
	return taken, nil
}

func (p Pool) explain(root string, err error) error {
	switch fault.From(err).Code {
	case fault.LimitExceeded:
		return fault.New(fault.LimitExceeded, "there is no room in %s for a copy of the Python in %s: %w. "+
			"Free some, or make a directory %s in the store to keep the copy there", p, root, err, DirName)
	case fault.Internal:
		return fault.New(fault.OS, "copy the Python in %s to %s: %w", root, p, err)
	default:
		return err
	}
}

// Series is the same for equal selections.
func Series(s *installed.Selection) string {
	return fmt.Sprintf("%x", sha256.Sum256(fmt.Appendf(nil, "%q %q %t %q %q", s.Root, s.Paths, s.Partial, s.Dirs, s.Rewritten)))
}

// nameOf changes with any file but bytecode. That counts only once there is a quarter more of it, or each import
// on the host would cost a new copy. Without it, sandboxes would compile for ever what the host has compiled since.
func nameOf(selection *installed.Selection, files []installed.File) string {
	hash, compiled := sha256.New(), 64.0
	var line []byte
	for i := range files {
		f := &files[i]
		if f.Bytecode {
			compiled++
			continue
		}
		line = append(append(append(append(line[:0], f.Path...), 0), f.Text...), 0)
		numbers := []int64{int64(f.Stat.Mode)}
		if fsops.IsRegular(&f.Stat) {
			numbers = append(numbers, int64(f.Stat.Ino), f.Stat.Size, f.Stat.Mtim.Nano(), f.Stat.Ctim.Nano())
		}
		for _, number := range numbers {
			line = binary.AppendVarint(line, number)
		}
		hash.Write(line)
	}
	fmt.Fprintln(hash, selection.Partial, int(math.Log(compiled)/math.Log(1.25)))
	return fmt.Sprintf("%x", hash.Sum(nil)[:16])
}

// build makes a copy, unless another program is at it. A failure leaves nothing.
func (p Pool) build(ctx context.Context, name string, selection *installed.Selection, files []installed.File) (err error) {
	if err := p.make(); err != nil {
		return err
	}
	if err := unix.Mkdir(p.path(name), 0o700); err != nil && !errors.Is(err, unix.EEXIST) {
		return fsops.PathError("mkdir", p.path(name), err)
	}
	dir, err := p.lock(name, unix.LOCK_EX)
	if errors.Is(err, unix.EWOULDBLOCK) || errors.Is(err, unix.ENOENT) {
		return pause(ctx)
	} else if err != nil {
		return err
	}
	defer unlock(dir)
	if read(p.path(name, aboutName), new(about)) == nil {
		return nil
	}
	defer log.Step(ctx, "copy the host's Python")(&err)
	defer func() {
		if err != nil {
			p.remove(name, dir)
		}
	}()
	if err := fsops.Empty(dir); err != nil {
		return err
	}
	time.Sleep(tick)
	sums, err := p.fill(ctx, name, selection, files)
	if err != nil {
		return err
	}
	// After a loss of power, a copy that seems whole must be so.
	if err := unix.Syncfs(dir); err != nil {
		return fsops.PathError("sync", p.path(name), err)
	}
	err = write(p.path(name, aboutName), about{selection.Root, Series(selection), partsOf(selection, files, sums)})
	return errors.Join(err, unix.Fsync(dir))
}
