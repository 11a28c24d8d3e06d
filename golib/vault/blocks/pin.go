package blocks

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"sync"

	"golang.org/x/sys/unix"

	"deltabox/golib/log"
)

// A slot is a byte that says whether it is in use, and a Ref. It is filled under the store's lock.
// Emptying it needs no lock, since one byte cannot be half written.
const slotSize = 1 + refSize

// pinFile tells GCs what this program uses. It is locked for as long as the program runs.
type pinFile struct {
	dir string

	mu     sync.Mutex // guards the rest
	file   *os.File
	slots  int64
	vacant []int64
	closed bool
}

// Pin keeps a tree until it is released or the program ends.
type Pin struct {
	Ref
	release func()
}

// Release may be called again, and on nil.
func (p *Pin) Release() {
	if p != nil {
		p.release()
	}
}

// open needs the store's lock.
func (f *pinFile) open() error {
	f.mu.Lock()
	defer f.mu.Unlock()
	if f.closed {
		return os.ErrClosed
	}
	if f.file != nil {
		return nil
	}
	file, err := os.OpenFile(filepath.Join(f.dir, rand.Text()), os.O_RDWR|os.O_CREATE|os.O_EXCL, 0o600)
	if err != nil {
		return fmt.Errorf("write to the store: %w", err)
	}
	if err := unix.Flock(int(file.Fd()), unix.LOCK_EX); err != nil {
		file.Close()
		return fmt.Errorf("lock a file in the store: %w", err)
	}
	f.file = file
	return nil
}

// close reports whether the file was ever made. A GC removes it.
func (f *pinFile) close() bool {
	f.mu.Lock()
	defer f.mu.Unlock()
	if f.closed = true; f.file != nil {
		release(f.file)
	}
	return f.file != nil
}

// pin needs the store's lock.
func (v *Vault) pin(root Ref) (*Pin, error) {
	f := &v.pins
	if err := f.open(); err != nil {
		return nil, err
	}
	f.mu.Lock()
	defer f.mu.Unlock()
	if len(f.vacant) == 0 {
		f.vacant = append(f.vacant, f.slots)
		f.slots++
	}
	slot := f.vacant[len(f.vacant)-1]
	if _, err := f.file.WriteAt(root.appendTo([]byte{1}), slot*slotSize); err != nil {
		return nil, fmt.Errorf("write to the store: %w", err)
	}
	f.vacant = f.vacant[:len(f.vacant)-1]
	return &Pin{root, sync.OnceFunc(func() {
		f.mu.Lock()
		defer f.mu.Unlock()
		if _, err := f.file.WriteAt([]byte{0}, slot*slotSize); !f.closed {
			log.Failure(context.Background(), "releasing blocks of the vault", err)
		}
		f.vacant = append(f.vacant, slot)
		v.GCSoon()
	})}, nil
}

// Pin keeps a tree that some other pin leads to now.
func (v *Vault) Pin(root Ref) (*Pin, error) {
	unlock, err := v.lock(unix.LOCK_SH)
	if err != nil {
		return nil, err
	}
	defer unlock()
	return v.pin(root)
}

// Adopt is Pin for a tree of a program that has died, and may not have synced it.
func (v *Vault) Adopt(root Ref) (*Pin, error) {
	entries, err := os.ReadDir(v.path(blocksDir))
	if err != nil {
		return nil, fmt.Errorf("read the store: %w", err)
	}
	v.writing.Lock()
	for _, entry := range entries {
		if number, err := strconv.ParseUint(entry.Name(), 16, 32); err == nil {
			v.unsynced[uint32(number)] = true
		}
	}
	v.writing.Unlock()
	return v.Pin(root)
}

// SharePins gives a new descriptor of the file of pins. It shares the lock, so the pins outlast a kill of this process.
func (v *Vault) SharePins() (int, error) {
	v.pins.mu.Lock()
	defer v.pins.mu.Unlock()
	if v.pins.file == nil || v.pins.closed {
		return -1, os.ErrClosed
	}
	return unix.FcntlInt(v.pins.file.Fd(), unix.F_DUPFD_CLOEXEC, 0)
}

// programs gives the pins of the programs that run, and the files of those that have ended.
func (v *Vault) programs() (pinned []Ref, ended []string, err error) {
	entries, err := os.ReadDir(v.pins.dir)
	for _, entry := range entries {
		path := filepath.Join(v.pins.dir, entry.Name())
		if hasEnded(path) {
			ended = append(ended, path)
			continue
		}
		data, readErr := os.ReadFile(path)
		err = errors.Join(err, readErr)
		for slot := range slices.Chunk(data, slotSize) {
			if len(slot) == slotSize && slot[0] != 0 {
				pinned = append(pinned, parseRef(slot[1:]))
			}
		}
	}
	return pinned, ended, err
}

func hasEnded(path string) bool {
	file, err := os.Open(path)
	if err != nil {
		return false
	}
	defer release(file)
	return unix.Flock(int(file.Fd()), unix.LOCK_SH|unix.LOCK_NB) == nil
}
