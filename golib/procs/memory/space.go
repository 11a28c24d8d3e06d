// Package memory records a process's private memory, and rebuilds it in a blank process: the copy path.
// Shared mappings are kernel objects, and belong to package object.
package memory

import (
	"strings"

	"golang.org/x/sys/unix"

	"deltabox/golib/procs/refusal"
	"deltabox/golib/procs/vdso"
	"deltabox/golib/sys/procfs"
	"deltabox/golib/sys/ptrace"
)

const pageSize = 4096

// Range is a stretch of addresses.
type Range struct {
	Start int `stored:"Start"`
	End   int `stored:"End"`
}

// Size is the length in bytes.
func (r Range) Size() int { return r.End - r.Start }

// region is one private mapping.
type region struct {
	procfs.Mapping `stored:"Mapping"`
	file           *file   `stored:"file"`    // nil for anonymous memory, and for a deleted file, whose pages are all kept
	private        []Range `stored:"private"` // the pages that no file holds
	written        []Range `stored:"-"`       // those of them that no Tracker knows to be as they were
}

// Space is the layout of an address space and, after Keep, its contents.
type Space struct {
	regions []region         `stored:"regions"`
	vdso    []procfs.Mapping `stored:"vdso"`
	program *file            `stored:"program"`
	bounds  bounds           `stored:"bounds"`
	auxv    []byte           `stored:"auxv"`
	pages   []page           `stored:"-"`
}

// bounds is struct prctl_mm_map.
type bounds struct {
	startCode  int   `stored:"startCode"`
	endCode    int   `stored:"endCode"`
	startData  int   `stored:"startData"`
	endData    int   `stored:"endData"`
	startBrk   int   `stored:"startBrk"`
	brk        int   `stored:"brk"`
	startStack int   `stored:"startStack"`
	argStart   int   `stored:"argStart"`
	argEnd     int   `stored:"argEnd"`
	envStart   int   `stored:"envStart"`
	envEnd     int   `stored:"envEnd"`
	auxv       int   `stored:"auxv"`
	auxvSize   int32 `stored:"auxvSize"`
	programFD  int32 `stored:"programFD"`
}

func isOrdinary(m procfs.Mapping) bool {
	return !m.Shared && !ptrace.InStub(m) && !vdso.IsPart(m) && m.Path != "[uprobes]"
}

// A private mapping of /dev/zero is anonymous memory under another name.
func isFileBacked(m procfs.Mapping) bool { return m.Inode != 0 && m.Path != "/dev/zero" }

// isMemfd is true of a mapping through which a template would see later writes to the memfd.
func isMemfd(m procfs.Mapping) bool { return strings.HasPrefix(m.Path, "/memfd:") }

// Note keeps the files of a process whose memory a template holds, since a later checkpoint may have to copy it.
func (f *Files) Note(pid int, maps []procfs.Mapping) error {
	_, err := f.program(pid)
	for _, m := range maps {
		if err == nil && isOrdinary(m) && isFileBacked(m) {
			_, err = f.mapped(m)
		}
	}
	return err
}

// Survey records the layout of a stopped process, and finds its private pages. smaps is from ReadSmaps.
func Survey(subject refusal.Subject, leader *ptrace.Task, smaps []procfs.Mapping, files *Files) (*Space, error) {
	space := &Space{}
	var err error
	if space.program, err = files.program(leader.ID); err != nil {
		return nil, err
	}
	if err := space.readBounds(leader); err != nil {
		return nil, err
	}
	pagemap, err := procfs.Open(leader.ID, "pagemap", unix.O_RDONLY)
	if err != nil {
		return nil, err
	}
	defer unix.Close(pagemap)
	for _, m := range smaps {
		m.Path = strings.Clone(m.Path)
		if vdso.IsPart(m) {
			space.vdso = append(space.vdso, m)
		}
		if !isOrdinary(m) {
			continue
		}
		if m.Has("ht") || m.Has("io") || m.Has("pf") {
			return nil, subject.Refuse("a mapping of device or hugetlb memory at %#x (%s)", m.Start, m.Path)
		}
		r, err := surveyRegion(m, pagemap, files)
		if err != nil {
			return nil, err
		}
		space.regions = append(space.regions, r)
	}
	return space, nil
}

func surveyRegion(m procfs.Mapping, pagemap int, files *Files) (r region, err error) {
	r.Mapping = m
	if isFileBacked(m) {
		if r.file, err = files.mapped(m); err != nil {
			return r, err
		}
		if r.file == nil {
			r.private = []Range{{m.Start, m.End}}
			return r, nil
		}
	}
	// Droppable memory holds the state of getrandom(), which must not be replayed.
	if m.Private > 0 && !m.Has("dp") {
		err = r.findPrivate(pagemap)
	}
	return r, err
}

func (s *Space) readBounds(leader *ptrace.Task) error {
	stat, err := procfs.ReadStat(leader.ID)
	if err != nil {
		return err
	}
	auxv, err := procfs.Read(leader.ID, "auxv")
	if err != nil {
		return err
	}
	s.auxv = []byte(auxv)
	s.bounds = bounds{
		startCode: stat.Number(procfs.StatStartCode), endCode: stat.Number(procfs.StatEndCode),
		startData: stat.Number(procfs.StatStartData), endData: stat.Number(procfs.StatEndData),
		startBrk: stat.Number(procfs.StatStartBrk), startStack: stat.Number(procfs.StatStartStack),
		argStart: stat.Number(procfs.StatArgStart), argEnd: stat.Number(procfs.StatArgEnd),
		envStart: stat.Number(procfs.StatEnvStart), envEnd: stat.Number(procfs.StatEnvEnd),
	}
	s.bounds.brk, err = leader.Do("read the program break", unix.SYS_BRK, 0)
	return err
}

// IsSameProgram is false if there has been an exec between two surveys: it gives a process new random addresses.
func (s *Space) IsSameProgram(other *Space) bool {
	return s.bounds.startStack == other.bounds.startStack
}

// KeptBytes is the size of the pages that Keep has read.
func (s *Space) KeptBytes() int64 { return int64(len(s.pages)) * pageSize }
