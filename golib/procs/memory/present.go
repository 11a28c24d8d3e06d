package memory

import (
	"bytes"
	"fmt"
	"slices"
	"strings"

	"golang.org/x/sys/unix"

	"deltabox/golib/driver"
	"deltabox/golib/files/copyout"
	"deltabox/golib/sys/fsops"
	"deltabox/golib/sys/procfs"
)

// Saved processes must not refer to mounts that go on changing. When the processes move to new ones, the old become
// read-only and serve. When they stay, each file that they map through their present mounts gets a saved copy: the same
// path on read-only mounts of the saved files. The saved processes use that.

// presentFile is a file that is mapped through the present mounts.
type presentFile struct {
	path       string
	mutability copyout.Mutability
	stamp      copyout.Stamp
	// doubtful says that it can change and keep its stamp, and outdated that a mapping shows what it held before.
	doubtful, outdated bool
	// beingWritten says that it is open for writing.
	beingWritten bool
	// isNew says that its saved copy is yet to be opened.
	isNew bool
	// savedCopy is nil if no file has what the mappings show. Their pages are then all kept.
	savedCopy *file
	// shown and mount are how a process that uses the saved copy shows it.
	shown fileKey
	mount uint64
}

// Review finds what a stopped process maps through the present mounts. Call it for all, before anything else.
func (f *Files) Review(pid int, maps []procfs.Mapping, open []driver.OpenFile) error {
	born, err := f.reviewProgram(pid)
	for _, m := range maps {
		if err == nil && isOrdinary(m) && isFileBacked(m) && !isMemfd(m) && (born || f.mayBePresent(m)) {
			err = f.reviewMapping(pid, m, open)
		}
	}
	return err
}

// IsTied reports a mapping that would notice new mounts, or that keeps the present ones writable.
func (f *Files) IsTied() bool { return f.tied }

// MapsWritten reports, while the processes stay, a new saved copy of a file that is open for writing.
func (f *Files) MapsWritten() bool {
	for _, p := range f.present {
		if p.isNew && p.beingWritten {
			return true
		}
	}
	return false
}

// Stay says, after Review, that the present mounts remain in use.
func (f *Files) Stay() {
	f.staying, f.stayedOn = true, f.tree
	for _, p := range f.present {
		if p.savedCopy != nil {
			p.savedCopy.users.Add(1)
			f.others, f.fresh = append(f.others, p.savedCopy), f.fresh || p.isNew
		}
	}
}

// stayed gives the last checkpoint's files if it left the processes on the mounts that they are on now.
func (f *Files) stayed() *Files {
	if f.earlier != nil && f.earlier.stayedOn == f.tree {
		return f.earlier
	}
	return &noFiles
}

var noFiles Files

func (f *Files) mayBePresent(m procfs.Mapping) bool {
	return f.earlier == nil || f.stayed().presentAt[placeOf(m)] != nil || f.earlier.places[placeOf(m)] == nil ||
		f.earlier.byKey[keyOf(m)] == nil && !strings.HasSuffix(m.Path, procfs.Deleted)
}

// reviewProgram reports that the process executed its program on the present mounts.
func (f *Files) reviewProgram(pid int) (bool, error) {
	key, at, err := identifyProgram(pid)
	if err != nil || !f.tree.Holds(at.mount) {
		return false, err
	}
	if f.present[key] == nil {
		var stat unix.Stat_t
		path, err := procfs.Link(pid, "exe")
		if err == nil {
			err = unix.Stat(procfs.Path(pid, "exe"), &stat)
		}
		if err != nil {
			return false, fmt.Errorf("find the program of process %d: %w", pid, err)
		}
		if isGone(&stat) && !strings.HasSuffix(path, procfs.Deleted) {
			path += procfs.Deleted
		}
		f.present[key] = f.examine(key, path, &stat, false)
		if p := f.present[key]; p.isNew && strings.HasSuffix(path, procfs.Deleted) {
			f.deletedPrograms[p] = pid
		}
	}
	f.presentAt[at] = f.present[key]
	return true, nil
}

// examine describes a file, and gives it the saved copy that it had if it has not changed.
func (f *Files) examine(key fileKey, path string, stat *unix.Stat_t, mappedWritable bool) *presentFile {
	stamp := copyout.StampOf(stat)
	if last := f.stayed().present[key]; last != nil && last.stamp == stamp && last.path == path && !last.doubtful && !mappedWritable {
		same := *last
		same.isNew = false
		return &same
	}
	p := &presentFile{path: strings.Clone(path), mutability: f.tree.Mutability(path), stamp: stamp, isNew: true, savedCopy: &file{fd: -1}}
	p.doubtful = p.mutability.Mutable && (mappedWritable || p.mutability.Untimed || stamp.IsRecent())
	return p
}

func (f *Files) reviewMapping(pid int, m procfs.Mapping, open []driver.OpenFile) error {
	key := keyOf(m)
	p := f.present[key]
	if p == nil {
		var err error
		if p, err = f.findPresent(m, open); err != nil {
			return err
		}
		key.path = strings.Clone(key.path) // or it would keep the whole text of maps alive
		f.present[key] = p
	}
	f.presentAt[placeOf(m)] = p
	if p.isNew && p.mutability.CopiedUp && !p.outdated && !f.showsFile(pid, m, p.path) {
		p.outdated, p.savedCopy = true, nil
	}
	f.tied = f.tied || p.outdated || (p.mutability.Mutable || p.savedCopy == nil) && wasOpenForWriting(pid, m)
	return nil
}

func (f *Files) findPresent(m procfs.Mapping, open []driver.OpenFile) (*presentFile, error) {
	key := keyOf(m)
	if f.isDeleted(m) {
		return &presentFile{}, nil
	}
	// It is the very file that the last checkpoint has, on mounts of its own.
	if last := f.stayed().present[key]; f.earlier != nil && f.earlier.byKey[key] != nil && (last == nil || !last.mutability.Overlaid) {
		key.path = strings.Clone(key.path)
		return &presentFile{savedCopy: f.earlier.byKey[key], shown: key}, nil
	}
	fd, path, err := openMapped(f.tree, m.Paths(), unix.O_PATH) // which no inotify watch sees
	if err != nil {
		return nil, err
	}
	defer unix.Close(fd)
	stat, err := fsops.Stat(fd, "")
	if err != nil {
		return nil, err
	}
	if isGone(&stat) {
		return &presentFile{}, nil
	}
	var writable, mappedWritable bool
	for _, other := range open {
		if other.Inode == stat.Ino || other.Path == path {
			writable, mappedWritable = writable || other.Writable, mappedWritable || other.MappedWritable
		}
	}
	p := f.examine(key, path, &stat, mappedWritable)
	p.beingWritten, f.tied = writable, f.tied || writable
	return p, nil
}

// isGone is true of a file that the host has replaced or removed under an overlay, which goes on showing it at its path.
// Other mounts of the same files do not.
func isGone(stat *unix.Stat_t) bool { return stat.Nlink == 0 }

// wasOpenForWriting reads the mode of the map_files link. Such a mapping counts as a writer of its mount.
func wasOpenForWriting(pid int, m procfs.Mapping) bool {
	var stat unix.Stat_t
	return unix.Lstat(procfs.Path(pid, fmt.Sprintf("map_files/%x-%x", m.Start, m.End)), &stat) != nil || stat.Mode&unix.S_IWUSR != 0
}

// showsFile compares the pages that a process has not written with the file that an upper directory has.
func (f *Files) showsFile(pid int, m procfs.Mapping, path string) bool {
	written, errFile := f.tree.OpenWritten(path)
	pagemap, errPagemap := procfs.Open(pid, "pagemap", unix.O_RDONLY)
	memory, errMemory := procfs.Open(pid, "mem", unix.O_RDONLY)
	defer fsops.Close(written, pagemap, memory)
	if errFile != nil || errPagemap != nil || errMemory != nil {
		return false
	}
	runs, err := findPages(nil, pagemap, Range{m.Start, m.End}, func(entry uint64) bool { return !isPrivate(entry) })
	chunk, _ := chunks.Get().(*[chunkSize]byte)
	defer chunks.Put(chunk)
	return err == nil && !slices.ContainsFunc(runs, func(run Range) bool {
		for address := run.Start; address < run.End; address += chunkSize / 2 {
			size := min(chunkSize/2, run.End-address)
			shown, stored := chunk[:size], chunk[size:2*size]
			clear(stored)
			n, _ := unix.Pread(memory, shown, int64(address))
			left, _ := unix.Pread(written, stored, int64(m.Offset+address-m.Start))
			if n = max(n, 0); n != (left+pageSize-1)&^(pageSize-1) || !bytes.Equal(shown[:n], stored[:n]) {
				return true
			}
			if n < size { // both end here
				break
			}
		}
		return false
	})
}
