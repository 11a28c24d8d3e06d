package object

import (
	"errors"
	"math/rand/v2"
	"os"
	"sync/atomic"

	"golang.org/x/sys/unix"

	"deltabox/golib/fault"
	"deltabox/golib/sys/procfs"
	"deltabox/golib/sys/ptrace"
	"deltabox/golib/sys/userfault"
)

// The kernel clears the mark of a page at a write through one mapping. It says nothing of a write through a copy of
// that mapping, which fork and mremap make, nor of MADV_REMOVE. So a marker looks out for those too.

// marker has the kernel mark the pages of one process's shared mappings.
type marker struct {
	fd   userfault.FD
	file *os.File // owns fd
	// token is on the process's witness page, until an exec.
	token uint64
	// bypassed says that the process has remapped or discarded a part of them.
	bypassed atomic.Bool
}

// newMarker gives nil if the process can have none.
func newMarker(leader *ptrace.Task) *marker {
	fd, err := userfault.TrackSharedWrites(leader)
	if err != nil {
		return nil
	}
	m := &marker{fd: fd, token: rand.Uint64() | 1}
	if m.arm(leader) != nil {
		unix.Close(int(fd))
		return nil
	}
	m.file = os.NewFile(uintptr(fd), "userfaultfd")
	raw, err := m.file.SyscallConn()
	if err != nil {
		m.close()
		return nil
	}
	// The thread that causes an event waits until it has been read, and so cannot be stopped before this has been noted.
	fault.Go(func() {
		_ = raw.Read(func(uintptr) bool {
			for m.hasEvent() {
				m.bypassed.Store(true)
				if _, read, _ := m.fd.Next(); !read {
					break
				}
			}
			return false
		})
	}, nil)
	return m
}

func (m *marker) hasEvent() bool {
	for {
		if ready, err := unix.Poll([]unix.PollFd{{Fd: int32(m.fd), Events: unix.POLLIN}}, 0); !errors.Is(err, unix.EINTR) {
			return ready > 0
		}
	}
}

func (m *marker) close() { m.file.Close() }

// arm makes the witness page writable. Only a fork, or some chance that does no harm, takes that from it.
func (m *marker) arm(leader *ptrace.Task) error {
	return leader.WriteMemory(ptrace.WitnessAddress, ptrace.Bytes(&m.token))
}

// review says whether the marks have shown each write of a stopped process since the last review, and whether the
// marker is still that of its address space.
func (m *marker) review(leader *ptrace.Task) (sound, current bool) {
	// The kernel counts the faults of a write from outside against the thread that makes it. Nothing may be allocated
	// between the two counts, since that can fault too.
	var before, after unix.Rusage
	token := ^m.token
	here, there := []unix.Iovec{{Base: &ptrace.Bytes(&token)[0], Len: 8}}, []unix.RemoteIovec{{Base: ptrace.WitnessAddress, Len: 8}}
	_ = unix.Getrusage(unix.RUSAGE_THREAD, &before)
	if _, err := unix.ProcessVMReadv(leader.ID, here, there, 0); err != nil || token != m.token {
		return false, false
	}
	if _, err := unix.ProcessVMWritev(leader.ID, here, there, 0); err != nil {
		return false, false
	}
	_ = unix.Getrusage(unix.RUSAGE_THREAD, &after)
	forked := after.Minflt != before.Minflt || after.Majflt != before.Majflt
	return !m.bypassed.Swap(false) && !forked && !hasLockedAll(leader.ID), true
}

// hasLockedAll tells by a page that nothing else touches. mlockall(2) would make the witness page writable again.
func hasLockedAll(pid int) bool {
	const presentOrSwapped = 3 << 62
	pagemap, err := procfs.Open(pid, "pagemap", unix.O_RDONLY)
	if err != nil {
		return true
	}
	defer unix.Close(pagemap)
	var entry uint64
	n, _ := unix.Pread(pagemap, ptrace.Bytes(&entry), ptrace.UntouchedAddress/pageSize*8)
	return n != 8 || entry&presentOrSwapped != 0
}

// mark marks some parts of the file that a mapping has.
func (m *marker) mark(mapping procfs.Mapping, parts spans) error {
	err := m.fd.Watch(mapping.Start, mapping.Size())
	for _, s := range parts.within(spanOf(mapping)) {
		if err == nil {
			err = m.fd.Protect(addressIn(mapping, s.start), int(s.size()))
		}
	}
	return err
}

// stillMarked gives the parts of its file that a mapping has not written since they were marked. It asks for those, and
// not for the written ones, because a page that was written and then unmapped leaves no trace.
func stillMarked(pid int, m procfs.Mapping) (marked spans) {
	pagemap, err := procfs.Open(pid, "pagemap", unix.O_RDONLY)
	if err != nil {
		return nil
	}
	defer unix.Close(pagemap)
	scan := userfault.Scan{Inverted: userfault.Written, All: userfault.Watched | userfault.Written, AnyOf: userfault.Present | userfault.Swapped}
	shift := m.Offset - m.Start
	if scan.Run(pagemap, m.Start, m.End, func(start, end, _ int) { marked = marked.with(span{int64(start + shift), int64(end + shift)}) }) != nil {
		return nil
	}
	return marked
}
