package memory

import (
	"encoding/binary"
	"errors"
	"path"
	"slices"
	"strings"

	"golang.org/x/sys/unix"

	"deltabox/golib/procs/vdso"
	"deltabox/golib/sys/procfs"
	"deltabox/golib/vault/blocks"
)

// VDSO gives where the space has the vDSO's code. It is empty if the program has unmapped that.
func (s *StoredSpace) VDSO() Range {
	if at := slices.IndexFunc(s.space.vdso, vdso.IsCode); at >= 0 {
		return Range{s.space.vdso[at].Start, s.space.vdso[at].End}
	}
	return Range{}
}

// InferVDSO gives what the process's loader knows of it, or nil.
func (s *StoredSpace) InferVDSO(r *blocks.Reader) (*vdso.Image, error) {
	found, err := s.find(r)
	if err != nil {
		return nil, err
	}
	var data []byte
	for _, region := range s.space.regions {
		if !strings.HasPrefix(path.Base(region.Path), "ld-") {
			continue
		}
		for i := indexOf(found.pages, region.Start); i < indexOf(found.pages, region.End); i++ {
			if err := found.refs[i].Verify(found.pages[i].data[:]); err != nil {
				return nil, err
			}
			data = append(data, found.pages[i].data[:]...)
		}
	}
	return vdso.Infer(data, s.VDSO().Start, s.VDSO().Size()), nil
}

// BridgeVDSO turns another kernel's vDSO into a bridge to this one's. shared is the process's shared mappings.
func (s *StoredSpace) BridgeVDSO(old *vdso.Image, shared []Range) error {
	space, code := &s.space, s.VDSO()
	if code.Size() == 0 {
		space.vdso = nil
		return nil
	}
	here, err := vdso.Here()
	if err != nil {
		return err
	}
	if code.Size() != len(old.Bytes) {
		return errBadSpace
	}
	for _, m := range space.vdso {
		plain := region{Mapping: procfs.Mapping{Start: m.Start, End: m.End, Prot: unix.PROT_READ}}
		if vdso.IsCode(m) {
			plain.Prot, plain.private = unix.PROT_READ|unix.PROT_EXEC, []Range{code}
		}
		space.regions = append(space.regions, plain)
	}
	slices.SortFunc(space.regions, func(a, b region) int { return a.Start - b.Start })
	first, last := here.Parts[0], here.Parts[len(here.Parts)-1]
	start := space.firstGap(code.End, last.End-first.Start, shared)
	if start-code.Start > vdso.Reach || !isUsable(start, start+last.End-first.Start) {
		return errors.New("there is no room for this kernel's vDSO near its old one")
	}
	space.vdso = slices.Clone(here.Parts)
	for i := range space.vdso {
		space.vdso[i].Start += start - first.Start
		space.vdso[i].End += start - first.Start
	}
	space.setVDSOEntry(s.VDSO().Start)
	for data := range slices.Chunk(old.Bridge(here.Image, s.VDSO().Start-code.Start), pageSize) {
		s.added = append(s.added, page{code.Start + len(s.added)*pageSize, (*[pageSize]byte)(data)})
	}
	return nil
}

// firstGap searches upwards. The kernel puts the vDSO at the top of the libraries or above the stack, so there is one soon.
func (s *Space) firstGap(start, size int, shared []Range) int {
	taken := slices.Clone(shared)
	for i := range s.regions {
		taken = append(taken, Range{s.regions[i].Start, s.regions[i].End})
	}
	return firstFree(joined(taken), start, size)
}

// setVDSOEntry changes what /proc/PID/auxv says. The program's own copy goes on naming the bridge.
func (s *Space) setVDSOEntry(start int) {
	const vdsoEntry = 33 // AT_SYSINFO_EHDR
	for entry := range slices.Chunk(s.auxv, 16) {
		if len(entry) == 16 && binary.LittleEndian.Uint64(entry) == vdsoEntry {
			binary.LittleEndian.PutUint64(entry[8:], uint64(start))
		}
	}
}
