// Package overlay mounts stacks of layers. Each overlay stays mounted in the helper's own namespace,
// and sandboxes get bind mounts of that mount.
package overlay

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"

	"golang.org/x/sys/unix"

	"deltabox/golib/log"
	"deltabox/golib/sys/fsops"
	"deltabox/golib/sys/mountfd"
	"deltabox/golib/sys/threads"
)

const (
	// mountPoints holds the mount points. It is unbindable, so a bind of a host directory never takes them along.
	mountPoints = "mounts.d"
	// options: without volatile, an unmount would sync the whole disk. With a uuid, statfs would tell the mounts apart.
	options = "userxattr,volatile,index=off,metacopy=off,uuid=off"
	// flags: a file of a lower layer has no access time to update, so none has.
	flags = unix.MS_NOSUID | unix.MS_NODEV | unix.MS_NOATIME
)

// Mounter makes overlays of the directories in a run directory. Their names there are ours, and short.
type Mounter struct {
	// Switchable says that its overlays are those of DeltaFS. Probe sets it.
	Switchable bool

	run        int
	workers    *threads.Pool
	background *threads.Queue
	slots      atomic.Uint64

	mu        sync.Mutex // guards the rest
	empty     pool
	untouched map[string]*pool // by lower directories
	closed    bool
}

// NewMounter borrows its arguments. The workers' directory must be run.
func NewMounter(run int, workers *threads.Pool, background *threads.Queue) (*Mounter, error) {
	err := workers.Run(func() error {
		if err := unix.Mkdir(mountPoints, 0o700); err != nil {
			return err
		}
		if err := unix.Mount("tmpfs", mountPoints, "tmpfs", unix.MS_NOSUID|unix.MS_NODEV, "mode=700"); err != nil {
			return err
		}
		return unix.Mount("", mountPoints, "", unix.MS_UNBINDABLE, "")
	})
	if err != nil {
		return nil, fmt.Errorf("mount a tmpfs: %w", err)
	}
	return &Mounter{run: run, workers: workers, background: background, untouched: map[string]*pool{}}, nil
}

// Close unmounts every overlay, and leaves their directories to the caller.
func (m *Mounter) Close() {
	m.mu.Lock()
	m.closed = true
	m.mu.Unlock()
	m.background.Wait()
	for _, made := range m.untouched {
		m.empty.ready = append(m.empty.ready, made.ready...)
	}
	for _, overlay := range m.empty.ready {
		fsops.Close(overlay.Root, overlay.Upper)
	}
	err := m.workers.Run(func() error { return unix.Unmount(mountPoints, unix.MNT_DETACH) })
	if !errors.Is(err, unix.ENOENT) { // the user has removed the store
		log.Failure(context.Background(), "unmount the overlays", err)
	}
}

// Overlay is one mounted stack. It starts with one reference.
type Overlay struct {
	Root  int // of the mount, open for reading
	Upper int

	mounter    *Mounter
	slot       string
	references atomic.Int32
	initial    fsops.Attributes // of the root directory
	reusable   *Reusable        // where it goes if nothing is written to it
	noReuse    atomic.Bool
	salvage    func()
}

func (m *Mounter) newSlot() (*Overlay, error) {
	o := &Overlay{Root: -1, Upper: -1, mounter: m, slot: "_" + strconv.FormatUint(m.slots.Add(1), 36)}
	o.references.Store(1)
	err := errors.Join(unix.Mkdirat(m.run, o.work(), 0o700), unix.Mkdirat(m.run, o.point(), 0o700))
	if err == nil {
		o.Upper, err = fsops.MakeDir(m.run, o.upper())
	}
	if err != nil {
		o.destroy()
		return nil, fmt.Errorf("make an upper directory in the store: %w", err)
	}
	return o, nil
}

func (o *Overlay) upper() string { return o.slot + "u" }
func (o *Overlay) work() string  { return o.slot + "w" }
func (o *Overlay) point() string { return mountPoints + "/" + o.slot }

// Mount mounts a new upper directory over lowers, the newest first.
func (m *Mounter) Mount(lowers []string) (*Overlay, error) {
	o := m.take(&m.empty, m.newSlot)
	if o == nil {
		var err error
		if o, err = m.newSlot(); err != nil {
			return nil, err
		}
	}
	if err := o.mount(lowers); err != nil {
		o.Release()
		return nil, err
	}
	return o, nil
}

// takeOnAttributes gives the upper directory those of a lower, and gives them back.
// The root of an overlay shows the upper directory's, whatever lies under it.
func (o *Overlay) takeOnAttributes(lower string) (fsops.Attributes, error) {
	err := fsops.InDir(o.mounter.run, lower+"/.", func(top int) error {
		attributes, err := fsops.ReadAttributes(top)
		if err != nil {
			return err
		}
		return attributes.Apply(o.Upper)
	})
	if err != nil {
		return fsops.Attributes{}, err
	}
	return fsops.ReadAttributes(o.Upper)
}

func (o *Overlay) mount(lowers []string) (err error) {
	if o.initial, err = o.takeOnAttributes(lowers[0]); err != nil {
		return err
	}
	// mount(2) takes a page of options, where fsconfig takes 256 bytes until Linux 6.8.
	data := options + ",upperdir=" + o.upper() + ",workdir=" + o.work() + ",lowerdir=" + strings.Join(lowers, ":")
	switch {
	case o.mounter.Switchable:
		data += ",xino=off,switchable"
	case o.mounter.IsMixed(lowers):
		data += ",xino=on"
	default:
		data += ",xino=off"
	}
	if len(data) >= unix.Getpagesize() {
		return fmt.Errorf("mount an overlay of %d layers: %w", len(lowers), unix.E2BIG)
	}
	err = o.mounter.workers.Run(func() error {
		return unix.Mount("overlay", o.point(), "overlay", flags, data)
	})
	if err != nil {
		return fmt.Errorf("mount an overlay: %w", err)
	}
	if o.Root, err = fsops.OpenDir(o.mounter.run, o.point()); err != nil {
		return err
	}
	// Where it cannot set up its work directory, overlayfs mounts read-only and reports success.
	if err := unix.Faccessat(o.Root, ".", unix.W_OK, 0); errors.Is(err, unix.EROFS) {
		return fmt.Errorf("mount an overlay: the store is full or lacks a feature: %w", err)
	}
	return nil
}

// IsMixed reports that one of the last two lowers, which may be the host's and a frozen copy, is on another file system
// than the store. Overlayfs then needs xino to give all files one device, and directories numbers that last.
func (m *Mounter) IsMixed(lowers []string) bool {
	store, _ := fsops.Stat(m.run, "")
	return !m.Switchable && slices.ContainsFunc(lowers[max(len(lowers)-2, 0):], func(lower string) bool {
		stat, err := fsops.Stat(m.run, lower+"/.")
		return err == nil && stat.Dev != store.Dev
	})
}

// Bind makes a detached mount of a directory of the overlay; empty means all of it.
func (o *Overlay) Bind(path string) (int, error) { return mountfd.Bind(o.Root, path) }

// Trash names a directory, in the run directory, whose contents go when the overlay does.
func (o *Overlay) Trash() string { return o.work() }

// UpperName is that of its upper directory, in the run directory.
func (o *Overlay) UpperName() string { return o.upper() }

// Salvage has work take what it wants from the upper directory at the end, if nothing can reach its files by then.
// It is for an overlay with layers, before any other user has that.
func (o *Overlay) Salvage(work func()) { o.salvage = work }

// Retain adds a reference.
func (o *Overlay) Retain() { o.references.Add(1) }

// Release drops a reference. After the last, the mount and its upper directory go in the background.
func (o *Overlay) Release() {
	if o.references.Add(-1) == 0 {
		o.mounter.background.Add(func() {
			if o.salvage != nil && !o.noReuse.Load() {
				o.salvage()
			}
			if !o.recycle() {
				o.destroy()
			}
		})
	}
}

func (o *Overlay) destroy() {
	fsops.Close(o.Root, o.Upper)
	run := o.mounter.run
	_ = unix.Unmount(fsops.ProcPath(run)+"/"+o.point(), unix.MNT_DETACH) // it may never have been mounted
	_ = unix.Unlinkat(run, o.point(), unix.AT_REMOVEDIR)
	fsops.Discard(context.Background(), run, o.upper())
	fsops.Discard(context.Background(), run, o.work())
}
