// Package hostfork keeps pipes out of the children that a host program forks without exec.
//
// Such a child inherits every descriptor, close-on-exec or not. While it holds the write end of
// a command's input, closing ours gives the command no end of file.
package hostfork

import "syscall"

var exclude func(fd int)

// Install names the function that arranges for a pipe to be closed in children. Call it from an init function.
// A program that is all Go never forks without exec, and needs none.
func Install(arrange func(fd int)) { exclude = arrange }

// Exclude has a pipe or a socket closed in every child forked from now on. Closing it undoes it.
func Exclude(pipe syscall.Conn) {
	if raw, err := pipe.SyscallConn(); err == nil && exclude != nil {
		_ = raw.Control(func(fd uintptr) { exclude(int(fd)) })
	}
}
