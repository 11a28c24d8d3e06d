package userfault

import (
	"golang.org/x/sys/unix"

	"deltabox/golib/wire"
)

// enable takes the helper's number for the descriptor.
const enable wire.Method[FD, wire.None] = "userfault.enable"

// Enable asks for every event. Without that of a fork, a child would find zeros where its parent's pages had yet
// to arrive. It needs CAP_SYS_PTRACE outside any user namespace, so the helper's launcher does the asking.
func (fd FD) Enable(launcher *wire.Client) error {
	_, err := enable.Call(launcher, fd)
	return err
}

// Answer adds that call to a launcher's server.
func Answer(server *wire.Server, helperPID int) {
	enable.Handle(server, wire.NoReply(func(theirs FD) error {
		helper, err := unix.PidfdOpen(helperPID, 0)
		if err != nil {
			return err
		}
		defer unix.Close(helper)
		fd, err := unix.PidfdGetfd(helper, int(theirs), 0)
		if err != nil {
			return err
		}
		defer unix.Close(fd)
		const api, fork, remap, remove, unmap = 0xaa, 1 << 1, 1 << 2, 1 << 3, 1 << 6
		return FD(fd).request(apiRequest, &[5]int{api, fork | remap | remove | unmap})
	}))
}
