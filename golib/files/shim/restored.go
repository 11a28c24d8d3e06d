package shim

import (
	"bytes"
	"math/rand/v2"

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
