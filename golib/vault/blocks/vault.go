// Package blocks is the vault on disk: checksummed blocks that many checkpoints and programs share.
//
// Blocks are appended and never changed. Tables of references join them into trees, and a block lasts for as long
// as a record or a running program's pin leads to it. docs/store.md has the format.
package blocks

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"runtime/debug"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"

	"golang.org/x/sys/unix"

	"deltabox/golib/fault"
	"deltabox/golib/sys/fsync"
	"deltabox/golib/sys/ids"
	"deltabox/golib/sys/threads"
)

const (
	// DirName is the vault's directory in a store.
	DirName = "deltabox-data"
	// Version is that of the store and of archives.
	Version = 1

	formatFile, lockFile               = "format", "lock"
	blocksDir, recordsDir, programsDir = "blocks", "checkpoints", "programs"
	hintsDir                           = "contents"
	formatPrefix                       = "deltabox store "
	// draftPrefix starts the name of a file that is not yet whole.
	draftPrefix = ".draft-"
)

// Vault is one program's use of a store's vault, which is made at the first write. It is safe for concurrent use.
type Vault struct {
	root     string
	pins     pinFile
	schedule gcSchedule
	names    names
	stamps   stamps
	extents  extentCache
	indexed  atomic.Int64 // len(index), for those who must not wait for a write

	// writing is taken after the store's lock, and guards the rest.
	writing      sync.Mutex
	pages, small appender
	// index finds by checksum the blocks that this program has written or opened. A match is compared before use.
	index    map[uint32]Ref
	unsynced map[uint32]bool // segments
	// named has the segments whose names were on disk at the last sync. Most syncs meet no other.
	named map[uint32]bool
	lost  error
}

// New does nothing on disk.
func New(store string) *Vault {
	v := &Vault{root: filepath.Join(store, DirName), index: map[uint32]Ref{}, unsynced: map[uint32]bool{}}
	v.pins.dir = v.path(programsDir)
	return v
}

func (v *Vault) path(names ...string) string { return filepath.Join(v.root, filepath.Join(names...)) }

// exists also checks the format and the owner.
func (v *Vault) exists() (bool, error) {
	text, err := os.ReadFile(v.path(formatFile))
	if errors.Is(err, fs.ErrNotExist) {
		if records, _ := os.ReadDir(v.path(recordsDir)); len(records) == 0 {
			return false, nil
		}
	} else if err != nil {
		return false, fault.New(fault.OS, "open the store: %w", err)
	}
	var stat unix.Stat_t
	caller, _ := ids.Caller()
	if unix.Stat(v.root, &stat) == nil && (int(stat.Uid) != os.Geteuid() && int(stat.Uid) != caller || stat.Mode&0o022 != 0) {
		return false, fault.New(fault.HostUnsupported, "%s must belong to you, and be writable by nobody else", v.root)
	}
	return true, checkVersion("the store "+filepath.Dir(v.root), string(text), formatPrefix)
}

func versionLine(prefix string) string { return prefix + strconv.Itoa(Version) + "\n" }

func checkVersion(what, line, prefix string) error {
	if line == versionLine(prefix) {
		return nil
	}
	number, named := strings.CutPrefix(strings.TrimSpace(line), prefix)
	if version, err := strconv.Atoi(number); named && err == nil && version > Version {
		return fault.New(fault.HostUnsupported, "%s has format %d, which is newer than this DeltaBox's %d: upgrade", what, version, Version)
	}
	return fault.New(fault.CorruptCheckpoint, "%s is damaged or not DeltaBox's: it does not name its format", what)
}

// create can be repeated after a crash, and by several programs at once. The format file comes last.
func (v *Vault) create() error {
	if made, err := v.exists(); made || err != nil {
		return err
	}
	for _, name := range []string{blocksDir, recordsDir, programsDir} {
		if err := os.MkdirAll(v.path(name), 0o700); err != nil {
			return fmt.Errorf("make the store: %w", err)
		}
	}
	unlock, err := v.flock(unix.LOCK_SH)
	if err != nil {
		return err
	}
	defer unlock()
	return errors.Join(publish(v.path(formatFile), []byte(versionLine(formatPrefix))), fsync.Path(filepath.Dir(v.root)))
}

// lock is shared by whoever adds a way to reach a block, and held alone by a GC.
func (v *Vault) lock(how int) (unlock func(), err error) {
	if unlock, err = v.flock(how); err != nil {
		return nil, err
	}
	if _, err := v.exists(); err != nil { // a newer program may have upgraded it meanwhile
		unlock()
		return nil, err
	}
	return unlock, nil
}

func (v *Vault) flock(how int) (unlock func(), err error) {
	file, err := os.OpenFile(v.path(lockFile), os.O_RDWR|os.O_CREATE, 0o600)
	if err != nil {
		return nil, fmt.Errorf("lock the store: %w", err)
	}
	for err = unix.EINTR; errors.Is(err, unix.EINTR); {
		err = unix.Flock(int(file.Fd()), how)
	}
	if err != nil {
		file.Close()
		return nil, fmt.Errorf("lock the store: %w", err)
	}
	return func() { release(file) }, nil
}

// release unlocks before it closes: a child between fork and exec may share the lock.
func release(locked *os.File) {
	_ = unix.Flock(int(locked.Fd()), unix.LOCK_UN)
	locked.Close()
}

// publish replaces a file in one step, and returns once that is on disk. Whatever must be there first is done while the
// draft is synced: a disk takes as long over several flushes at once as over one.
func publish(path string, data []byte, first ...func(draft string) error) error {
	draft, err := os.CreateTemp(filepath.Dir(path), draftPrefix)
	if err != nil {
		return err
	}
	if _, err = draft.Write(data); err == nil {
		works := []func() error{draft.Sync}
		for _, work := range first {
			works = append(works, func() error { return work(draft.Name()) })
		}
		err = threads.Together(works...)
	}
	if err = errors.Join(err, draft.Close()); err == nil {
		err = os.Rename(draft.Name(), path)
	}
	if err != nil {
		_ = os.Remove(draft.Name()) // or else a GC does
		return err
	}
	return fsync.Path(filepath.Dir(path))
}

func damaged(format string, args ...any) error {
	return fault.New(fault.CorruptCheckpoint, "the store is damaged: "+format, args...)
}

// CatchFaults runs work that reads blocks. They are mapped, so a failing disk shows as SIGBUS, which becomes an error.
func CatchFaults(work func() error) (err error) {
	defer debug.SetPanicOnFault(debug.SetPanicOnFault(true))
	defer fault.Recover(&err)
	defer func() {
		switch value := recover().(type) {
		case nil:
		case interface{ Addr() uintptr }:
			err = damaged("a file of blocks cannot be read")
		default:
			panic(value)
		}
	}()
	return work()
}

// Close frees what this program leaves behind, unless another is writing. Then, or after a failure, its file of pins
// stays, and so a later program tries again.
func (v *Vault) Close() {
	v.schedule.stop()
	if v.pins.close() {
		_, _ = v.gc(unix.LOCK_EX | unix.LOCK_NB)
	}
}
