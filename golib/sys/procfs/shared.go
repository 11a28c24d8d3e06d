package procfs

import (
	"errors"
	"strings"
	"unsafe"

	"golang.org/x/sys/unix"
)

// mapQuery is struct procmap_query.
type mapQuery struct {
	size, flags, address uint64
	_, end               uint64
	_                    [3]uint64
	inode                uint64
	_                    [4]uint64
}

// SharedInodes visits the inode number of each shared mapping in an open maps file. It stops where the process ends.
func SharedInodes(maps int, visit func(inode uint64)) {
	// From Linux 6.11 the kernel finds them itself, and writes out no path.
	const request, shared, orNext, ofFile = 0xc0686611, 0x08, 0x10, 0x20
	for address := uint64(0); ; {
		query := mapQuery{size: uint64(unsafe.Sizeof(mapQuery{})), flags: shared | orNext | ofFile, address: address}
		_, _, errno := unix.Syscall(unix.SYS_IOCTL, uintptr(maps), request, uintptr(unsafe.Pointer(&query)))
		if errno == unix.ENOENT || errno == unix.ESRCH {
			return
		}
		if errno != 0 {
			break
		}
		visit(query.inode)
		address = query.end
	}
	var text strings.Builder
	buffer := make([]byte, 16<<10)
	for {
		n, err := unix.Read(maps, buffer)
		if n > 0 {
			text.Write(buffer[:n])
		} else if !errors.Is(err, unix.EINTR) {
			break
		}
	}
	for line := range strings.Lines(text.String()) {
		if m := parseMapping(line); m.Shared {
			visit(m.Inode)
		}
	}
}
