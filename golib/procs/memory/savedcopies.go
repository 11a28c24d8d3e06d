package memory

import (
	"errors"
	"fmt"
	"math/rand/v2"
	"path"
	"slices"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"

	"deltabox/golib/sys/fsops"
	"deltabox/golib/sys/procfs"
	"deltabox/golib/sys/ptrace"
)

// OpenSavedCopies opens the new saved copies in a tree of the saved files that serves nothing else, and so may be changed.
func (f *Files) OpenSavedCopies(tree Tree) (err error) {
	var opened FileList
	for _, p := range f.present {
		if !p.isNew || p.savedCopy == nil {
			continue
		}
		if pid, deleted := f.deletedPrograms[p]; deleted {
			p.savedCopy.fd, err = copyDeletedProgram(tree, pid, strings.TrimSuffix(p.path, procfs.Deleted))
		} else {
			p.savedCopy.fd, _, err = openMapped(tree, []string{p.path}, unix.O_RDONLY|unix.O_NONBLOCK)
		}
		if err != nil {
			return err
		}
		tree.Pin()
		p.savedCopy.tree, opened = tree, append(opened, p.savedCopy.opened(p.savedCopy.fd, tree))
	}
	shown, err := opened.keys()
	for key, p := range f.present {
		if !p.isNew || p.savedCopy == nil || err != nil {
			continue
		}
		if p.shown = shown[p.savedCopy]; key.path == "" {
			var at place
			p.shown, at, err = identify(fsops.ProcPath(p.savedCopy.fd))
			p.mount = at.mount
		}
	}
	return err
}

// ListSavedCopies makes the saved copies known by what restores will show of them. It follows OpenSavedCopies, if that was needed.
func (f *Files) ListSavedCopies() {
	if !f.staying {
		return
	}
	for at, p := range f.presentAt {
		if p.savedCopy == nil {
			continue
		}
		if f.byKey[p.shown] == nil {
			f.list(p.shown, p.savedCopy)
		}
		at = place{device: p.shown.device, inode: p.shown.inode, mount: p.mount, start: at.start}
		if f.places[at] == nil && p.savedCopy.tree != nil {
			p.savedCopy.tree.Pin()
			f.places[at] = p.savedCopy.tree
		}
	}
}

// copyDeletedProgram makes a copy that shows as deleted too: from its path, if its directory can be written.
func copyDeletedProgram(tree Tree, pid int, name string) (int, error) {
	source, err := procfs.Open(pid, "exe", unix.O_RDONLY)
	if err != nil {
		return -1, err
	}
	defer unix.Close(source)
	stat, err := fsops.Stat(source, "")
	if err != nil {
		return -1, err
	}
	target, err := createDeleted(tree, path.Dir(name), path.Base(name))
	if err != nil {
		target, err = createDeleted(tree, "/", path.Base(name))
	}
	if err == nil {
		defer unix.Close(target)
		err = errors.Join(fsops.CopyData(source, target, stat.Size), unix.Fchmod(target, stat.Mode&0o777|0o100))
	}
	if err != nil {
		return -1, fmt.Errorf("copy the deleted program %s: %w", name, err)
	}
	// The kernel will not run a file that is open for writing.
	return unix.Open(fsops.ProcPath(target), unix.O_RDONLY|unix.O_CLOEXEC, 0)
}

// createDeleted leaves in its place whatever has the name now, which may be mapped too.
func createDeleted(tree Tree, directory, name string) (int, error) {
	dir, _, err := openMapped(tree, []string{directory}, unix.O_PATH|unix.O_DIRECTORY)
	if err != nil {
		return -1, err
	}
	defer unix.Close(dir)
	aside := ".deltabox-" + strconv.FormatUint(rand.Uint64(), 36)
	moved := unix.Renameat(dir, name, dir, aside) == nil
	fd, err := fsops.CreateFile(dir, name)
	if err == nil {
		err = unix.Unlinkat(dir, name, 0)
	}
	if moved {
		err = errors.Join(err, unix.Renameat(dir, aside, dir, name))
	}
	if err != nil {
		fsops.Close(fd)
		return -1, err
	}
	return fd, nil
}

// Move is mappings that a fork of a process has yet to make again: on their saved copies, or with no file.
type Move struct {
	regions []region
	program *file
	// advised says that more than the program is moved, so that madvise may have been used.
	advised bool
}

// Moves gives what a fork of a process must do before the sandbox runs again, and what can wait until the fork is
// used: the pages of those files cannot change meanwhile. Either may be nil.
func (f *Files) Moves(pid int, maps []procfs.Mapping) (now, later *Move, err error) {
	now, later = &Move{}, &Move{}
	program := &presentFile{}
	if f.staying {
		_, at, err := identifyProgram(pid)
		if err != nil {
			return nil, nil, err
		}
		// While a fork runs a program, the sandbox cannot write that file.
		if found := f.presentAt[at]; found != nil && (found.mutability.Overlaid || strings.HasSuffix(found.path, procfs.Deleted)) {
			program, now.program = found, found.savedCopy
		} else if found != nil {
			later.program = found.savedCopy
		}
	}
	for _, m := range maps {
		p := f.needingCopy(placeOf(m))
		if !isOrdinary(m) || p == nil && !isMemfd(m) {
			continue
		}
		r, move := region{Mapping: m}, now
		ofProgram := now.program != nil && slices.Contains(m.Paths(), program.path)
		if p != nil {
			if r.file = p.savedCopy; p.savedCopy != nil && !p.mutability.Mutable && !ofProgram {
				move = later
			}
		}
		r.Path = strings.Clone(r.Path)
		move.regions, move.advised = append(move.regions, r), move.advised || !ofProgram
	}
	return now.orNil(), later.orNil(), nil
}

func (v *Move) orNil() *Move {
	if len(v.regions) == 0 && v.program == nil {
		return nil
	}
	return v
}

// needingCopy gives nil unless the saved processes must not share a mapping's file with the sandbox.
func (f *Files) needingCopy(at place) *presentFile {
	if !f.staying || f.tree == nil {
		return nil
	}
	return f.presentAt[at]
}

// IsStill reports that the move has only files, so that equal private pages mean equal memory.
func (v *Move) IsStill() bool {
	return v == nil || !slices.ContainsFunc(v.regions, func(r region) bool { return r.file == nil })
}

// Apply makes the mappings again in a stopped task, with their private pages. After an error its memory is spoilt.
func (v *Move) Apply(task *ptrace.Task) (err error) {
	if v == nil {
		return nil
	}
	var smaps []procfs.Mapping
	if v.advised {
		if smaps, err = procfs.ReadSmaps(task.ID); err != nil {
			return err
		}
	}
	pagemap, err := procfs.Open(task.ID, "pagemap", unix.O_RDONLY)
	if err != nil {
		return err
	}
	defer unix.Close(pagemap)
	space := &Space{regions: v.regions}
	for i := range space.regions {
		r := &space.regions[i]
		if at := slices.IndexFunc(smaps, func(m procfs.Mapping) bool { return m.End > r.Start }); at >= 0 {
			r.Flags = smaps[at].Flags
		}
		if r.private = []Range{{r.Start, r.End}}; r.file != nil {
			if r.private, err = privatePages(pagemap, r.private[0]); err != nil {
				return err
			}
		}
	}
	if v.program != nil {
		if err := space.readBounds(task); err != nil {
			return err
		}
	}
	if err := space.Keep(task.ID, nil); err != nil {
		return err
	}
	return space.remap(task, &ptrace.Batch{}, func() error { return writePages(task.ID, space.pages) }, v.program)
}
