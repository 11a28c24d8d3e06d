package hostfork

import "syscall"

// ExcludeSocket is Exclude for a socket whose other end must notice when this program ends.
func ExcludeSocket(socket syscall.Conn) {
	if raw, err := socket.SyscallConn(); err == nil && exclude != nil {
		_ = raw.Control(func(fd uintptr) { exclude(int(fd)) })
	}
}
