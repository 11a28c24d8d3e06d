package shim

import (
	"bytes"
	"debug/elf"
	"encoding/binary"
	"os"
	"slices"
	"sync"

	"golang.org/x/arch/x86/x86asm"
	"golang.org/x/sys/unix"

	"deltabox/golib/sys/procfs"
)

// A vdsoPatch leads a system call that the vDSO makes for a CPU clock to the shim. Its addresses are offsets.
type vdsoPatch struct {
	original         []byte // from the jump's place to the end of the call
	trampoline, jump assembly
}

var vdsoPatches = sync.OnceValue(func() []vdsoPatch {
	self, err := Open(os.Getpid())
	if err != nil {
		return nil
	}
	defer self.Close()
	at := slices.IndexFunc(self.maps, func(m procfs.Mapping) bool { return m.Path == "[vdso]" })
	if at < 0 {
		return nil
	}
	code := make([]byte, self.maps[at].Size())
	if self.read(self.maps[at].Start, code) != nil {
		return nil
	}
	return patchesFor(code)
})

func patchesFor(code []byte) (patches []vdsoPatch) {
	loadsNumber := []byte{0xb8, unix.SYS_CLOCK_GETTIME, 0, 0, 0}
	floor, place := unusedIn(code)
	for at := range code {
		if !bytes.HasPrefix(code[at:], loadsNumber) {
			continue
		}
		call := at + movesIn(code[at:])
		if !bytes.HasPrefix(code[call:], syscallCode) || place-longestTrampoline < floor {
			continue
		}
		place -= longestTrampoline
		patch := vdsoPatch{code[at : call+len(syscallCode)], assembly{address: place}, assembly{address: at}}
		patch.trampoline.add(code[at:call]...)
		patch.trampoline.enter(site{}, call, 0)
		patch.jump.jump(place)
		patches = append(patches, patch)
	}
	return patches
}

// movesIn gives the length of the moves that code starts with, and that a trampoline can make instead. The kernel's
// compiler loads a call's number and arguments in any order.
func movesIn(code []byte) (size int) {
	code = code[:min(len(code), longestTrampoline-enterSize)]
	for {
		next, err := x86asm.Decode(code[size:], 64)
		if err != nil || next.PCRel != 0 || !slices.Contains([]x86asm.Op{x86asm.MOV, x86asm.MOVSXD, x86asm.LEA}, next.Op) {
			return size
		}
		size += next.Len
	}
}

// unusedIn gives the padding at the end of a vDSO. If that is short, it gives the table that the kernel reads only at boot.
func unusedIn(code []byte) (start, end int) {
	if used := len(bytes.TrimRight(code, "\x00")) + longestTrampoline; used+longestTrampoline <= len(code) {
		return used, len(code) // the last section header ends with zeros
	}
	if file, err := elf.NewFile(bytes.NewReader(code)); err == nil {
		if table := file.Section(".altinstructions"); table != nil {
			return int(table.Offset), int(table.Offset + table.Size)
		}
	}
	return 0, 0
}

func vdsoIn(vector []byte) int {
	const vdsoEntry = 33 // AT_SYSINFO_EHDR
	for entry := range slices.Chunk(vector, 16) {
		if binary.LittleEndian.Uint64(entry) == vdsoEntry {
			return int(binary.LittleEndian.Uint64(entry[8:]))
		}
	}
	return 0
}

// patchVDSO is for a process whose memory is rebuilt, and so has a fresh vDSO. One that is patched already, or that its
// program has moved, is left alone.
func (p *Process) patchVDSO(start int) {
	for _, patch := range vdsoPatches() {
		present := make([]byte, len(patch.original))
		if p.read(start+patch.jump.address, present) == nil && bytes.Equal(present, patch.original) &&
			p.write(start+patch.trampoline.address, patch.trampoline.code) == nil {
			_ = p.write(start+patch.jump.address, patch.jump.code) // the kernel then answers alone
		}
	}
}

// PatchedVDSO gives a copy of this kernel's vDSO as restored processes have it.
func PatchedVDSO(code []byte) []byte {
	code = slices.Clone(code)
	for _, patch := range vdsoPatches() {
		copy(code[patch.trampoline.address:], patch.trampoline.code)
		copy(code[patch.jump.address:], patch.jump.code)
	}
	return code
}
