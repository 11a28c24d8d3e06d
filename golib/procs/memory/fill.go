package memory

import (
	"errors"
	"sync"
	"unsafe"

	"golang.org/x/sys/unix"

	"deltabox/golib/procs/vdso"
	"deltabox/golib/sys/procfs"
	"deltabox/golib/sys/ptrace"
)

const (
	// vdsoShelter is where the blank's vDSO waits while the rest of its address space is emptied.
	vdsoShelter = ptrace.DataEnd
	shelterEnd  = 0x200000
	userEnd     = 0x7ffffffff000
)

// Fill gives a blank, privileged task the memory that Keep read.
func (s *Space) Fill(blank *ptrace.Task) error {
	return s.fill(blank, func() error { return writePages(blank.ID, s.pages) })
}

// CopyFrom gives a blank, privileged task the memory of the surveyed process, which is still stopped.
func (s *Space) CopyFrom(pid int, blank *ptrace.Task) error {
	return s.fill(blank, func() error {
		return s.readPages(pid, func(pages []page) error { return writePages(blank.ID, pages) })
	})
}

func (s *Space) fill(blank *ptrace.Task, writeContents func() error) error {
	var b ptrace.Batch
	if err := s.empty(&b, blank); err != nil {
		return err
	}
	return s.remap(blank, &b, writeContents, s.program)
}

// remap maps the regions over whatever is there, after the calls of first, and gives them their contents.
// The task gets the bounds if they were recorded, and becomes the program if that is not nil.
func (s *Space) remap(t *ptrace.Task, first *ptrace.Batch, writeContents func() error, program *file) error {
	given, err := s.giveFiles(t, program)
	if err != nil {
		return err
	}
	first.MapStubCopy()
	for i := range s.regions {
		s.regions[i].mapInto(first, given[s.regions[i].file])
	}
	if err := t.Run(first); err != nil {
		return err
	}
	if err := errors.Join(writeContents(), t.WriteStubCopy()); err != nil {
		return err
	}
	var b ptrace.Batch
	b.UseStubCopy()
	const readWrite = unix.PROT_READ | unix.PROT_WRITE
	for i := range s.regions {
		if r := &s.regions[i]; len(r.private) > 0 && r.Prot&readWrite != readWrite {
			b.Call("protect memory", unix.SYS_MPROTECT, r.Start, r.Size(), r.Prot)
		}
	}
	if program != nil || s.auxv != nil {
		programFD := -1
		if program != nil {
			programFD = given[program]
		}
		s.setBounds(&b, programFD)
	}
	for _, fd := range given {
		b.Try(unix.SYS_CLOSE, fd)
	}
	return t.Run(&b)
}

// setBounds leaves the task its program if the descriptor is -1. The kernel refuses another while the old one is mapped.
func (s *Space) setBounds(b *ptrace.Batch, programFD int) {
	bounds := s.bounds
	bounds.auxv, bounds.auxvSize, bounds.programFD = b.Data(s.auxv), int32(len(s.auxv)), int32(programFD)
	b.Call("set the program and its bounds", unix.SYS_PRCTL, unix.PR_SET_MM, unix.PR_SET_MM_MAP, ptrace.Put(b, &bounds), int(unsafe.Sizeof(bounds)))
}

// giveFiles hands a task the regions' files and the program, and gives their descriptors there.
func (s *Space) giveFiles(t *ptrace.Task, program *file) (map[*file]int, error) {
	numbers := map[*file]int{}
	var locals []int
	add := func(f *file) {
		if _, listed := numbers[f]; f != nil && !listed {
			numbers[f], locals = len(locals), append(locals, f.fd)
		}
	}
	add(program)
	for i := range s.regions {
		add(s.regions[i].file)
	}
	given, err := t.Give(locals)
	if err != nil {
		return nil, err
	}
	for f, index := range numbers {
		numbers[f] = given[index]
	}
	return numbers, nil
}

// empty removes the blank's stack, and moves its vDSO to where the program's pointers expect it.
func (s *Space) empty(b *ptrace.Batch, blank *ptrace.Task) error {
	maps, err := procfs.ReadMaps(blank.ID)
	if err != nil {
		return err
	}
	move := func(from, size, to int) {
		b.Call("move the vDSO", unix.SYS_MREMAP, from, size, size, unix.MREMAP_MAYMOVE|unix.MREMAP_FIXED, to)
	}
	sheltered, next := map[string]int{}, vdsoShelter
	for _, m := range maps {
		if vdso.IsPart(m) {
			move(m.Start, m.Size(), next)
			sheltered[m.Path] = next
			next += m.Size()
		}
	}
	b.Call("empty the address space", unix.SYS_MUNMAP, shelterEnd, userEnd-shelterEnd)
	for _, m := range s.vdso {
		move(sheltered[m.Path], m.Size(), m.Start)
	}
	return nil
}

// mapInto maps the region, writable for now if it has pages to take.
func (r *region) mapInto(b *ptrace.Batch, fd int) {
	prot, flags, offset := r.Prot, unix.MAP_PRIVATE, r.Offset
	if r.Has("dp") && hasDroppable() {
		flags = unix.MAP_DROPPABLE
	}
	if r.file == nil {
		flags, fd, offset = flags|unix.MAP_ANONYMOUS, -1, 0
	}
	if r.Has("gd") {
		flags |= unix.MAP_GROWSDOWN
	}
	if r.Has("nr") {
		flags |= unix.MAP_NORESERVE
	}
	if len(r.private) > 0 {
		prot |= unix.PROT_READ | unix.PROT_WRITE
	}
	b.Call("map memory", unix.SYS_MMAP, r.Start, r.Size(), prot, flags|unix.MAP_FIXED, fd, offset)
	for _, hint := range hints {
		if r.Has(hint.flag) {
			b.Try(unix.SYS_MADVISE, r.Start, r.Size(), hint.advice)
		}
	}
	if r.Has("dp") && !hasDroppable() {
		b.Call("keep memory from forks", unix.SYS_MADVISE, r.Start, r.Size(), unix.MADV_WIPEONFORK)
	}
}

// hasDroppable is false before Linux 6.11. A process that was stored under a later one may have such memory.
var hasDroppable = sync.OnceValue(func() bool {
	probe, err := unix.Mmap(-1, 0, pageSize, unix.PROT_READ, unix.MAP_DROPPABLE|unix.MAP_ANONYMOUS)
	return err == nil && unix.Munmap(probe) == nil
})

// hints are the VmFlags that madvise sets and fork keeps. For those that change a fork, see ForkAdvice.
var hints = []struct {
	flag   string
	advice int
}{
	{"hg", unix.MADV_HUGEPAGE}, {"nh", unix.MADV_NOHUGEPAGE}, {"dd", unix.MADV_DONTDUMP},
	{"mg", unix.MADV_MERGEABLE}, {"sr", unix.MADV_SEQUENTIAL}, {"rr", unix.MADV_RANDOM},
}
