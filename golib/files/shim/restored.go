package shim

import (
	"bytes"
	"encoding/binary"
	"math/rand/v2"
	"os"
	"slices"
	"sync"

	"golang.org/x/sys/unix"

	"deltabox/golib/sys/procfs"
	"deltabox/golib/sys/ptrace"
)

// restoreMark is the part of the state that tells a process that it has been restored. A child that it forks has another PID.
type restoreMark struct {
	pid int
	// restore differs in each, so that a reading which a checkpoint has cut in two is made again.
	restore uint64
}

// MarkRestored has a restored process add its earlier CPU time to what the kernel tells it. It must be stopped, and
// pid is its own number.
func MarkRestored(t *ptrace.Task, pid int) error {
	memory, err := procfs.Open(t.ID, "mem", unix.O_RDWR)
	if err != nil {
		return err
	}
	p := &Process{memory: memory}
	defer p.Close()
	start := make([]byte, 16)
	if p.read(CodeAddress, start) != nil || !bytes.HasPrefix(compiled, start) {
		return nil // it has no shim
	}
	// Unlike /proc/PID/mem, this waits for a page that has yet to arrive.
	if err := t.WriteMemory(restoreMarkAddress, ptrace.Bytes(&restoreMark{pid, rand.Uint64() | 1})); err != nil {
		return err
	}
	vector, err := procfs.Read(t.ID, "auxv")
	if err == nil {
		p.patchVDSO(vdsoIn([]byte(vector)))
	}
	return err
}

// Renews reports whether a stopped process's shim asks for a descriptor's text again at each seek to its start.
func Renews(t *ptrace.Task, fd int) bool {
	const marks = 16384
	mark, word := min(fd, marks-1), make([]byte, 1)
	return t.ReadMemory(marksAddress+mark/8, word) == nil && word[0]&(1<<(mark%8)) != 0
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

// patchVDSO leads the system call that the vDSO makes for a CPU clock to the shim. A process whose memory is
// rebuilt has a fresh vDSO. One that is patched already, or that its program has moved, is left alone.
func (p *Process) patchVDSO(start int) {
	patch := vdsoPatch()
	present := make([]byte, len(patch.original))
	if len(present) == 0 || p.read(start+patch.site.address, present) != nil || !bytes.Equal(present, patch.original) {
		return
	}
	if p.write(start+patch.trampoline.address, patch.trampoline.code) == nil {
		_ = p.write(start+patch.site.address, patch.site.code) // the kernel then answers alone
	}
}

// PatchedVDSO gives a copy of this kernel's vDSO as restored processes have it.
func PatchedVDSO(code []byte) []byte {
	patch, code := vdsoPatch(), slices.Clone(code)
	copy(code[patch.trampoline.address:], patch.trampoline.code)
	copy(code[patch.site.address:], patch.site.code)
	return code
}

// vdsoPatch is the same for every process. Its addresses are offsets, and the trampoline lies in the padding at the end.
var vdsoPatch = sync.OnceValue(func() (patch struct {
	original         []byte
	site, trampoline assembly
},
) {
	self, err := Open(os.Getpid())
	if err != nil {
		return patch
	}
	defer self.Close()
	at := slices.IndexFunc(self.maps, func(m procfs.Mapping) bool { return m.Path == "[vdso]" })
	if at < 0 {
		return patch
	}
	code := make([]byte, self.maps[at].Size())
	if self.read(self.maps[at].Start, code) != nil || len(bytes.TrimRight(code, "\x00")) > len(code)-2*longestTrampoline {
		return patch
	}
	if sites := findSites(code, true); len(sites) > 0 {
		w := window(code[sites[0].address-lead:][:lead+trail])
		patch.original, patch.trampoline.address = slices.Clone(w), len(code)-longestTrampoline
		patch.trampoline.patch(sites[0], w, 0)
		patch.site = assembly{sites[0].address - lead, w}
	}
	return patch
})
