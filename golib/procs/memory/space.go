// Package memory records a process's private memory as pages over those of a template, and rebuilds it.
// Shared mappings are kernel objects, and belong to package object.
package memory

import (
	"slices"
	"sort"
	"strings"

	"golang.org/x/sys/unix"

	"deltabox/golib/procs/refusal"
	"deltabox/golib/procs/vdso"
	"deltabox/golib/sys/procfs"
	"deltabox/golib/sys/ptrace"
)

const pageSize = 4096

// region is one private mapping.
type region struct {
	procfs.Mapping `stored:"Mapping"`
	file           *file   `stored:"file"`    // nil for anonymous memory, and for a deleted file, whose pages are all kept
	private        []Range `stored:"private"` // the pages that no file holds
	// unwritten is those of them that a Tracker knows to be as at the last survey, and carried those of them that need no reading.
	unwritten []Range `stored:"-"`
	carried   []Range `stored:"-"`
	slot      *slot   `stored:"-"` // has the private pages that the space does not keep
}

func (r *region) span() Range { return Range{r.Start, r.End} }

// isOrphaned is true of a mapping whose file cannot be opened again.
func (r *region) isOrphaned() bool { return r.file == nil && isFileBacked(r.Mapping) }

// Space is the layout of an address space and, after Keep, its contents.
type Space struct {
	regions []region         `stored:"regions"`
	vdso    []procfs.Mapping `stored:"vdso"`
	program *file            `stored:"program"`
	bounds  bounds           `stored:"bounds"`
	auxv    []byte           `stored:"auxv"`
	pages   []page           `stored:"-"`
	// hasAllFlags says that no other mapping has a flag which a checkpoint keeps.
	hasAllFlags bool     `stored:"-"`
	lineage     *lineage `stored:"-"`
	charge      *charge  `stored:"-"`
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

// CanSurvey is false of mappings, from ReadSmaps, that only a fork can keep.
func CanSurvey(smaps []procfs.Mapping) bool { return !slices.ContainsFunc(smaps, isSpecial) }

func isSpecial(m procfs.Mapping) bool {
	return isOrdinary(m) && (m.Has("ht") || m.Has("io") || m.Has("pf"))
}

// Survey records the layout of a stopped process. smaps is from ReadSmaps. Follow with Tracker.Scan.
func Survey(subject refusal.Subject, leader *ptrace.Task, smaps []procfs.Mapping, files *Files) (*Space, error) {
	space := &Space{regions: make([]region, 0, len(smaps)), hasAllFlags: true}
	var err error
	if space.program, err = files.program(leader.ID); err != nil {
		return nil, err
	}
	if err := space.readBounds(leader); err != nil {
		return nil, err
	}
	for _, m := range smaps {
		m.Path = strings.Clone(m.Path)
		if vdso.IsPart(m) {
			space.vdso = append(space.vdso, m)
		}
		if !isOrdinary(m) {
			space.hasAllFlags = space.hasAllFlags && len(ForkAdviceOf([]procfs.Mapping{m})) == 0
			continue
		}
		if isSpecial(m) {
			return nil, subject.Refuse("a mapping of device or hugetlb memory at %#x (%s)", m.Start, m.Path)
		}
		r := region{Mapping: m}
		if isFileBacked(m) {
			if r.file, err = files.mapped(m); err != nil {
				return nil, err
			}
		}
		space.regions = append(space.regions, r)
	}
	return space, nil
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

// HasOrphans reports a mapping whose file has gone. Only a fork keeps it as a mapping of that file.
func (s *Space) HasOrphans() bool {
	return slices.ContainsFunc(s.regions, func(r region) bool { return r.isOrphaned() })
}

// family is equal for processes that have forked from one another, since exec picks new random addresses.
func (s *Space) family() int { return s.bounds.startStack }

// overlapping gives the regions that meet a range. A nil space has none.
func (s *Space) overlapping(span Range) []region {
	if s == nil {
		return nil
	}
	first := sort.Search(len(s.regions), func(i int) bool { return s.regions[i].End > span.Start })
	end := sort.Search(len(s.regions), func(i int) bool { return s.regions[i].Start >= span.End })
	return s.regions[first:max(first, end)]
}

// spans gives the addresses that it uses, with those of the vDSO.
func (s *Space) spans() []Range {
	spans := spansOf(s.vdso)
	for i := range s.regions {
		spans = append(spans, s.regions[i].span())
	}
	return joined(spans)
}

func spansOf(maps []procfs.Mapping) (spans []Range) {
	for _, m := range maps {
		spans = append(spans, Range{m.Start, m.End})
	}
	return spans
}
