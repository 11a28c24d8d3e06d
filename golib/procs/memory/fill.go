package memory

import (
	"errors"
	"slices"
	"strings"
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

	readWrite = unix.PROT_READ | unix.PROT_WRITE
)

// Fill gives a blank, privileged task the memory that Keep read.
func (s *Space) Fill(blank *ptrace.Task) error {
	return s.fill(blank, func() error { return writePages(blank.ID, s.pages) })
}

func (s *Space) fill(blank *ptrace.Task, writeContents func() error) error {
	var b ptrace.Batch
	if err := s.empty(&b, blank); err != nil {
		return err
	}
	return s.remap(blank, &b, writeContents, s.program)
}

// remap maps the regions over whatever is there, after the calls of first, and gives them their contents.
// Unless program is nil, the task becomes that and gets the bounds.
func (s *Space) remap(t *ptrace.Task, first *ptrace.Batch, writeContents func() error, program *file) error {
	given, err := giveFiles(t, s.regions, program)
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
	for i := range s.regions {
		if r := &s.regions[i]; len(r.private) > 0 && r.Prot&readWrite != readWrite {
			b.Call("protect memory", unix.SYS_MPROTECT, r.Start, r.Size(), r.Prot)
		}
	}
	if program != nil {
		s.setBounds(&b, given[program])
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
func giveFiles(t *ptrace.Task, regions []region, program *file) (map[*file]int, error) {
	numbers := map[*file]int{}
	var locals []int
	add := func(f *file) {
		if _, listed := numbers[f]; f != nil && !listed {
			numbers[f], locals = len(locals), append(locals, f.fd)
		}
	}
	add(program)
	for i := range regions {
		add(regions[i].file)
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
	sheltered := shelterVDSO(b, vdsoOf(maps), vdsoShelter)
	b.Call("empty the address space", unix.SYS_MUNMAP, shelterEnd, userEnd-shelterEnd)
	s.placeVDSO(b, sheltered)
	return nil
}

func vdsoOf(maps []procfs.Mapping) []procfs.Mapping {
	return slices.DeleteFunc(maps, func(m procfs.Mapping) bool { return !vdso.IsPart(m) })
}

// shelterVDSO moves its parts to a free address, and gives where each is.
func shelterVDSO(b *ptrace.Batch, parts []procfs.Mapping, next int) map[string]int {
	sheltered := map[string]int{}
	for _, m := range parts {
		addMove(b, m.Start, m.Size(), Range{next, next + m.Size()})
		sheltered[m.Path] = next
		next += m.Size()
	}
	return sheltered
}

func (s *Space) placeVDSO(b *ptrace.Batch, sheltered map[string]int) {
	for _, m := range s.vdso {
		addMove(b, sheltered[m.Path], m.Size(), Range{m.Start, m.End})
	}
}

// addMove moves a mapping with its pages, or grows it where it is.
func addMove(b *ptrace.Batch, from, size int, to Range) {
	if from != to.Start {
		b.Call("move memory", unix.SYS_MREMAP, from, size, to.Size(), unix.MREMAP_MAYMOVE|unix.MREMAP_FIXED, to.Start)
	} else if size != to.Size() {
		b.Call("grow memory", unix.SYS_MREMAP, from, size, to.Size(), 0)
	}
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
		prot |= readWrite
	}
	b.Call("map memory", unix.SYS_MMAP, r.Start, r.Size(), prot, flags|unix.MAP_FIXED, fd, offset)
	for _, hint := range hints {
		if r.Has(hint.flag) {
			b.Try(unix.SYS_MADVISE, r.Start, r.Size(), hint.advice)
		}
	}
	if name := r.name(); name != "" {
		b.Try(unix.SYS_PRCTL, unix.PR_SET_VMA, unix.PR_SET_VMA_ANON_NAME, r.Start, r.Size(), b.String(name))
	}
	if r.Has("dp") && !hasDroppable() {
		b.Call("keep memory from forks", unix.SYS_MADVISE, r.Start, r.Size(), unix.MADV_WIPEONFORK)
	}
}

// name is what the program has called anonymous memory, if anything.
func (r *region) name() string {
	if name, named := strings.CutPrefix(r.Path, "[anon:"); named {
		return strings.TrimSuffix(name, "]")
	}
	return ""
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
