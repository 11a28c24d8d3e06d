package object

import (
	"errors"
	"fmt"

	"golang.org/x/sys/unix"

	"deltabox/golib/driver"
	"deltabox/golib/procs/object/pty"
	"deltabox/golib/sys/fsops"
	"deltabox/golib/sys/ids"
)

func init() { scopeKinds = append(scopeKinds, captureHostTerminals) }

// HostTerminals are a generation's terminals whose master the host has. For each of their channels the helper keeps a
// descriptor of the master, through which a checkpoint reads them.
type HostTerminals map[Channel]int

// Keep notes a terminal's channel. The end stays the caller's.
func (h *HostTerminals) Keep(end HostEnd) error {
	master, err := duplicate(end.FD)
	if err != nil {
		return err
	}
	if *h == nil {
		*h = HostTerminals{}
	}
	(*h)[end.Channel] = master
	return nil
}

// Prune frees those that control no session and that nothing inside has open.
func (h HostTerminals) Prune() {
	for channel, master := range h {
		if pty.Number(master, unix.TIOCGSID) == 0 && pty.Shows(master, unix.POLLHUP) {
			unix.Close(master)
			delete(h, channel)
		}
	}
}

// Close frees them all.
func (h HostTerminals) Close() {
	for _, master := range h {
		unix.Close(master)
	}
	clear(h)
}

// NewHostTerminal makes a terminal for a user's command. The ends and the slave are the caller's to close.
func NewHostTerminal(tree Tree, wanted *driver.Terminal, user driver.User) (ends []HostEnd, slave int, err error) {
	master, err := openIn(tree, "/dev/pts/ptmx", unix.O_RDWR|unix.O_NONBLOCK)
	if err != nil {
		return nil, -1, fmt.Errorf("make a terminal: %w", errors.Unwrap(err))
	}
	defer unix.Close(master)
	if err := pty.SetUp(master, wanted.Rows, wanted.Columns); err != nil {
		return nil, -1, fmt.Errorf("set a terminal up: %w", err)
	}
	if slave, err = pty.OpenSlave(master, unix.O_RDWR); err != nil {
		return nil, -1, err
	}
	ids.Owner{UID: user.UID, GID: user.GID}.Offer(slave, "")
	if ends, err = hostEndsOf(master, []Channel{{ID: wanted.Input, Input: true}, {ID: wanted.Output}}); err != nil {
		unix.Close(slave)
		return nil, -1, err
	}
	return ends, slave, nil
}

func hostEndsOf(master int, channels []Channel) (ends []HostEnd, _ error) {
	for _, channel := range channels {
		fd, err := duplicate(master)
		if err != nil {
			for _, end := range ends {
				fsops.Close(end.FD)
			}
			return nil, err
		}
		ends = append(ends, HostEnd{Channel: channel, FD: fd})
	}
	return ends, nil
}

// captureHostTerminals finds their masters, to which no descriptor inside leads.
func captureHostTerminals(c *capturer) error {
	c.scope.HostTerminals.Prune()
	for channel, master := range c.scope.HostTerminals {
		live := c.terminalAt(pty.Number(master, unix.TIOCGPTN))
		live.channels = append(live.channels, channel)
		live.master = &descriptor{fd: master, flags: unix.O_RDWR}
	}
	return nil
}
