package shim

import (
	"bytes"
	"debug/elf"
	"encoding/binary"
	"errors"
	"fmt"
	"slices"

	"golang.org/x/sys/unix"

	"deltabox/golib/sys/procfs"
	"deltabox/golib/sys/ptrace"
)

// Process is the memory of a process whose code may be patched: none of its threads runs.
type Process struct {
	task   int
	memory int
	maps   []procfs.Mapping
	state  state
	mapped bool // it has the shim
	// outOfReach is a site that apply had to pass over. A restored process maps new files far from its old ones.
	outOfReach int
}

// Open takes any of its threads.
func Open(task int) (*Process, error) {
	memory, err := procfs.Open(task, "mem", unix.O_RDWR)
	if err != nil {
		return nil, err
	}
	p := &Process{task: task, memory: memory}
	if p.maps, err = procfs.ReadMaps(task); err == nil {
		m := p.mappingAt(CodeAddress)
		if p.mapped = m != nil && m.Path == Path; p.mapped {
			err = p.read(stateAddress, ptrace.Bytes(&p.state))
		}
	}
	if err != nil {
		p.Close()
		return nil, err
	}
	return p, nil
}

// Close frees it.
func (p *Process) Close() { unix.Close(p.memory) }

func (p *Process) read(address int, into []byte) error {
	return p.transfer(unix.Pread, address, into)
}

func (p *Process) write(address int, data []byte) error {
	return p.transfer(unix.Pwrite, address, data)
}

func (p *Process) transfer(call func(int, []byte, int64) (int, error), address int, buffer []byte) error {
	n, err := call(p.memory, buffer, int64(address))
	if err == nil && n < len(buffer) {
		err = unix.EFAULT
	}
	if err != nil {
		return fmt.Errorf("reach code at %#x: %w", address, err)
	}
	return nil
}

func (p *Process) mappingAt(address int) *procfs.Mapping {
	for i := range p.maps {
		if m := &p.maps[i]; m.Start <= address && address < m.End {
			return m
		}
	}
	return nil
}

// CanHaveShim reports that the program has not taken the shim's addresses for something else.
func (p *Process) CanHaveShim() bool {
	return p.mapped || !slices.ContainsFunc(p.maps, func(m procfs.Mapping) bool { return m.Start < stateAddress && m.End > CodeAddress })
}

// isPatchable is false of code that is shared, or that its program may write.
func isPatchable(m *procfs.Mapping) bool {
	return m != nil && !m.Shared && m.Prot&unix.PROT_WRITE == 0 && m.Inode != 0
}

// siteOf examines the place that a call returns to.
func (p *Process) siteOf(returnAddress int) (site, window, bool) {
	address, w := returnAddress-len(syscallCode), make(window, lead+trail)
	if !isPatchable(p.mappingAt(address)) || p.read(address-lead, w) != nil {
		return site{}, nil, false
	}
	s, patchable := siteAt(address, w)
	return s, w, patchable
}

// Redirect patches, where it can do so from outside, the site of a call that waits for the helper's answer.
// If it gives true, that answer must be Again.
func (p *Process) Redirect(returnAddress int) bool {
	s, w, patchable := p.siteOf(returnAddress)
	switch {
	case !patchable || s.before || p.outOfReach != 0:
		return false
	case !p.mapped:
		return p.CanHaveShim() && p.plantBootstrap(s, w) == nil
	}
	if !p.canReach(s.address) {
		return p.patchIntoSlack(s, w) == nil
	}
	return p.apply([]site{s}) == nil
}

var errNoSlack = errors.New("no room after the code")

// withBootstrap gives code that maps the shim, for the unused end of a mapping's last page. One trampoline may follow it.
func (p *Process) withBootstrap(text *procfs.Mapping) (assembly, error) {
	bootstrap := slices.Clone(compiled[bootstrapStart:bootstrapEnd])
	a := assembly{address: text.End - len(bootstrap) - longestTrampoline}
	start, codeEnd := p.extentOf(text)
	present := make([]byte, len(bootstrap)-8)
	if codeEnd > a.address || p.read(a.address, present) != nil || bytes.HasPrefix(bootstrap, present) {
		return a, errNoSlack
	}
	binary.LittleEndian.PutUint64(bootstrap[len(present):], uint64(start-pageSize))
	a.add(bootstrap...)
	return a, nil
}

// plantBootstrap patches a site to map the shim.
func (p *Process) plantBootstrap(s site, w window) error {
	a, err := p.withBootstrap(p.mappingAt(s.address))
	if err != nil {
		return err
	}
	return p.patchThrough(a, s, w, a.address)
}

// patchIntoSlack puts a site's trampoline in the padding of its code's last page, under where a bootstrap would lie.
func (p *Process) patchIntoSlack(s site, w window) error {
	text := p.mappingAt(s.address)
	_, codeEnd := p.extentOf(text)
	present, padding := make([]byte, longestTrampoline), make([]byte, longestTrampoline)
	for at := text.End - (bootstrapEnd - bootstrapStart) - 2*longestTrampoline; at >= codeEnd; at -= longestTrampoline {
		if p.read(at, present) == nil && bytes.Equal(present, padding) {
			return p.patchThrough(assembly{address: at}, s, w, 0)
		}
	}
	return errNoSlack
}

func (p *Process) patchThrough(a assembly, s site, w window, bootstrap int) error {
	a.patch(s, w, bootstrap)
	if err := p.write(a.address, a.code); err != nil {
		return err
	}
	return p.write(s.address-lead, w)
}

// extentOf gives where the ELF file of a mapping starts, and where the part of it that the mapping serves ends.
func (p *Process) extentOf(text *procfs.Mapping) (start, end int) {
	end = text.End
	for _, m := range p.maps {
		if m.Start <= text.Start && m.Inode == text.Inode && m.Offset == 0 {
			start = m.Start
		}
	}
	var header elf.Header64
	var segments [16]elf.Prog64
	if p.read(start, ptrace.Bytes(&header)) != nil || !bytes.HasPrefix(header.Ident[:], []byte(elf.ELFMAG)) ||
		p.read(start+int(header.Phoff), ptrace.Bytes(&segments)) != nil {
		return start, end
	}
	for _, segment := range segments[:min(int(header.Phnum), len(segments))] {
		if segment.Type == uint32(elf.PT_LOAD) && segment.Flags&uint32(elf.PF_X) != 0 && int(segment.Off)&^(pageSize-1) == text.Offset {
			end = text.Start + int(segment.Off+segment.Memsz) - text.Offset
		}
	}
	return start, end
}

func (p *Process) canReach(address int) bool {
	return p.state.trampolines > 0 && isNear(address, p.state.trampolines) && p.state.used >= 0 && p.state.used+longestTrampoline <= pageSize
}

// apply patches sites, which are in order. It passes over those that have been patched, or that cannot reach the trampolines.
func (p *Process) apply(sites []site) error {
	trampolines := assembly{address: p.state.trampolines + p.state.used}
	var changed []assembly
	for len(sites) > 0 {
		// A page is copied when it is first written, so its sites are written together.
		count := 1
		for count < len(sites) && sites[count].address/pageSize == sites[0].address/pageSize {
			count++
		}
		span := assembly{sites[0].address - lead, make([]byte, sites[count-1].address-sites[0].address+lead+trail)}
		if err := p.read(span.address, span.code); err != nil {
			return err
		}
		before := p.state.used
		for _, s := range sites[:count] {
			switch w := window(span.code[s.address-lead-span.address:][:lead+trail]); {
			case !s.fits(w):
			case !p.canReach(s.address):
				p.outOfReach = s.address
			default:
				trampolines.patch(s, w, 0)
				p.state.used = trampolines.end() - p.state.trampolines
			}
		}
		if sites = sites[count:]; p.state.used > before {
			changed = append(changed, span)
		}
	}
	if changed == nil {
		return nil
	}
	// In this order, the code is whole after each write.
	for _, part := range slices.Concat([]assembly{{stateAddress, ptrace.Bytes(&p.state)}, trampolines}, changed) {
		if err := p.write(part.address, part.code); err != nil {
			return err
		}
	}
	return nil
}
