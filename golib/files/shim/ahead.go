package shim

import (
	"debug/elf"
	"path"
	"regexp"
	"sync"

	"golang.org/x/sys/unix"

	"deltabox/golib/sys/procfs"
)

// PatchAhead patches the sites of the C library, or of a static program. The process then needs no trip for each, which
// a signal could interrupt. start is where the call returns to with which the program starts, or 0 if it is past that.
// It reports whether it has left nothing for Install.
func (p *Process) PatchAhead(start int) bool {
	if !p.mapped {
		return false
	}
	var sites []site
	for i := range p.maps {
		m := &p.maps[i]
		if m.Prot != unix.PROT_READ|unix.PROT_EXEC || m.Shared || m.Inode == 0 {
			continue
		}
		if inLibrary := libraryName.MatchString(path.Base(m.Path)); inLibrary || m == p.mappingAt(start) {
			for _, s := range p.sitesIn(m, inLibrary, start != 0) {
				s.address += m.Start
				sites = append(sites, s)
			}
		}
	}
	p.outOfReach = 0
	_ = p.apply(sites) // each is patched at its first call instead
	return p.outOfReach == 0
}

// libraryName is that of a file which holds a C library's system calls, and no data that could be taken for one.
var libraryName = regexp.MustCompile(`^(libc\.so|libc-\d|libpthread[.-]|ld-linux-|ld-musl-|ld-\d)`)

// searched has the sites of the code that has been seen. It only saves time: a site is checked before it is patched.
var searched struct {
	sync.Mutex
	sites map[codeKey][]site
}

// instructionsIn gives the part of a mapping of the program that holds no data, which could be another program.
func (p *Process) instructionsIn(m *procfs.Mapping) (start, end int) {
	if path, _ := procfs.Link(p.task, "exe"); path != m.Path {
		return 0, 0
	}
	program, err := elf.Open(procfs.Path(p.task, "exe"))
	if err != nil {
		return 0, 0
	}
	defer program.Close()
	text := program.Section(".text")
	if text == nil || text.Size > uint64(m.Size()) || text.Offset-uint64(m.Offset) > uint64(m.Size())-text.Size {
		return 0, 0
	}
	start = int(text.Offset) - m.Offset
	return start, start + int(text.Size)
}

type codeKey struct {
	inode        uint64
	offset, size int
}

func (p *Process) sitesIn(m *procfs.Mapping, inLibrary, starting bool) []site {
	const longestSearch, mostRemembered = 4 << 20, 1024
	key := codeKey{m.Inode, m.Offset, m.Size()}
	searched.Lock()
	sites, known := searched.sites[key]
	searched.Unlock()
	if known {
		return sites
	}
	search := func(start, end int, inLibrary bool) (found []site) {
		if code := make([]byte, end-start); p.read(m.Start+start, code) == nil {
			found = findSites(code, inLibrary)
		}
		for i := range found {
			found[i].address += start
		}
		return found
	}
	// Go's runtime comes first in a program, and a static C library last.
	if sites = search(0, min(m.Size(), longestSearch), inLibrary); sites == nil && !inLibrary {
		start, end := p.instructionsIn(m)
		sites = search(max(start, end-longestSearch), end, true)
	}
	if !starting || sites == nil {
		return sites // the code may have been patched already, or the process killed
	}
	searched.Lock()
	defer searched.Unlock()
	if searched.sites == nil || len(searched.sites) == mostRemembered {
		searched.sites = map[codeKey][]site{}
	}
	searched.sites[key] = sites
	return sites
}
