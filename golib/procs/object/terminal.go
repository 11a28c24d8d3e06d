package object

import (
	"errors"
	"fmt"
	"slices"
	"strconv"

	"golang.org/x/sys/unix"

	"deltabox/golib/fault"
	"deltabox/golib/fault/failpoint"
	"deltabox/golib/procs/object/pty"
	"deltabox/golib/procs/refusal"
	"deltabox/golib/sys/procfs"
)

func init() { kinds = append(kinds, kind{claims: isTerminal, capture: captureTerminalEnd}) }

var (
	controllingDevice = unix.Mkdev(5, 0) // /dev/tty
	masterDevice      = unix.Mkdev(5, 2) // /dev/ptmx
)

// slaveMajor has every slave, with its index for a minor number.
const slaveMajor = 136

// terminal is a pseudo-terminal.
type terminal struct {
	// index is negative if it cannot be known: /dev/tty does not say what it was after a hang-up.
	index int `stored:"index"`
	// state is nil once the master has been closed, which hangs the slave up.
	state     *pty.State       `stored:"state"`
	opened    bool             `stored:"opened"` // the slave has been, at some time
	exclusive bool             `stored:"exclusive"`
	node      unix.Stat_t      `stored:"node"`
	session   *terminalSession `stored:"session"`
	// channels are the host's descriptors of the master, if it is the host's.
	channels []Channel `stored:"channels"`
}

// terminalSession is the session that a terminal controls. Processes are indexes of the scope.
type terminalSession struct {
	id         int `stored:"id"`
	leader     int `stored:"leader"`
	foreground int `stored:"foreground"`
	// outsiders are in the session without having the terminal.
	outsiders []int `stored:"outsiders"`
}

// terminalEnd is one description of a terminal.
type terminalEnd struct {
	*terminal `stored:"terminal"`
	device    uint64 `stored:"device"`
	flags     int    `stored:"flags"`
}

// terminalSet is the terminals of one checkpoint.
type terminalSet struct {
	all []*terminal `stored:"all"`
}

// liveTerminal is a terminal while Capture runs.
type liveTerminal struct {
	*terminal
	master, slave *descriptor
}

func isTerminal(d *descriptor) bool {
	device := d.stat.Rdev
	return d.is(unix.S_IFCHR) && !d.pathOnly() && (device == controllingDevice || device == masterDevice || unix.Major(device) == slaveMajor)
}

// terminalAt gives the terminal of an index, which is recorded once all its descriptors are known.
func (c *capturer) terminalAt(index int) *liveTerminal {
	type setKey struct{}
	set, _ := once(c.shared, setKey{}, func() (*terminalSet, error) {
		set := &terminalSet{}
		c.keep(set)
		return set, nil
	})
	type key struct{ index int }
	live, _ := once(c.shared, key{index}, func() (*liveTerminal, error) {
		live := &liveTerminal{terminal: &terminal{index: index}}
		set.all = append(set.all, live.terminal)
		c.lastly = append(c.lastly, func() error { return live.record(c) })
		return live, nil
	})
	return live
}

func captureTerminalEnd(c *capturer, d *descriptor) (object, error) {
	index := -1
	if device, err := unix.IoctlGetUint32(d.local(), unix.TIOCGDEV); err == nil {
		index = int(unix.Minor(uint64(device)))
	} else if unix.Major(d.stat.Rdev) == slaveMajor {
		index = int(unix.Minor(d.stat.Rdev))
	}
	live := c.terminalAt(index)
	if d.stat.Rdev == masterDevice {
		live.master = d
	} else {
		live.slave = d
	}
	return &terminalEnd{terminal: live.terminal, device: d.stat.Rdev, flags: d.flags}, nil
}

// correctCloseOnExec asks the process where /proc cannot tell. TIOCGPTPEER leaves O_CLOEXEC among the flags of the
// description, which then shows it for every descriptor.
func (c *capturer) correctCloseOnExec(p *Process, entry *slot) error {
	if _, is := entry.object.(*terminalEnd); !is || !entry.closeOnExec {
		return nil
	}
	shared, err := unix.FcntlInt(uintptr(c.descriptorOf(entry.description).local()), unix.F_GETFL, 0)
	if err != nil || shared&unix.O_CLOEXEC == 0 {
		return err
	}
	own, err := p.Task.Do("read a descriptor's flags", unix.SYS_FCNTL, entry.fd, unix.F_GETFD)
	entry.closeOnExec = own&unix.FD_CLOEXEC != 0
	return err
}

func (t *terminal) path() string { return "/dev/pts/" + strconv.Itoa(t.index) }

func (t *liveTerminal) record(c *capturer) error {
	if t.master == nil {
		if t.opened = true; !pty.Shows(t.slave.local(), unix.POLLERR) {
			return refusal.Transient(t.slave.refuse("a terminal whose master no process of the sandbox holds"))
		}
		return nil
	}
	if t.master.flags&unix.O_ACCMODE != unix.O_RDWR {
		return t.master.refuse("a terminal whose master is not open for both reading and writing")
	}
	err := errors.Join(failpoint.Check("terminals-capture"), unix.Fstatat(c.scope.Tree.Root(), t.path()[1:], &t.node, 0))
	if err == nil {
		err = t.recordSession(c.scope)
	}
	if err == nil {
		err = t.recordState()
	}
	if state := pty.Unreadable(""); errors.As(err, &state) {
		return refusal.Transient(t.refuse(c.scope, "a terminal with "+string(state)))
	} else if err != nil {
		return fmt.Errorf("terminal %s: %w", t.path(), err)
	}
	return nil
}

// refuse names a process that uses the terminal.
func (t *liveTerminal) refuse(scope *Scope, why string) error {
	switch {
	case t.channels == nil:
		return t.master.refuse(why)
	case t.slave != nil:
		return t.slave.refuse(why)
	case t.session != nil:
		return scope.Processes[t.session.leader].Refuse("%s, %s", t.path(), why)
	default:
		return fault.New(fault.UnsupportedState, "%s is %s", t.path(), why)
	}
}

func (t *liveTerminal) recordState() (err error) {
	pair := pty.Pair{Master: t.master.local(), Slave: -1, Pumped: t.channels != nil}
	if t.opened = t.slave != nil || pair.Pumped || pty.Shows(pair.Master, unix.POLLHUP); t.opened {
		if t.exclusive = t.slave != nil && pty.Number(t.slave.local(), unix.TIOCGEXCL) != 0; t.exclusive {
			if err := unix.IoctlSetInt(t.slave.local(), unix.TIOCNXCL, 0); err != nil {
				return err
			}
			defer func() { err = errors.Join(err, unix.IoctlSetInt(t.slave.local(), unix.TIOCEXCL, 0)) }()
		}
		if pair.Slave, err = pty.OpenSlave(pair.Master, unix.O_RDWR|unix.O_NONBLOCK); errors.Is(err, unix.EBUSY) {
			return pty.Unreadable("a slave that was closed in exclusive mode")
		} else if err != nil {
			return err
		}
		defer unix.Close(pair.Slave)
	}
	t.state, err = pair.Read()
	return err
}

func (t *liveTerminal) recordSession(scope *Scope) error {
	// The master gives both numbers in the helper's PID namespace.
	id, foreground := pty.Number(t.master.local(), unix.TIOCGSID), pty.Number(t.master.local(), unix.TIOCGPGRP)
	if id == 0 {
		return nil
	}
	leader := slices.IndexFunc(scope.Processes, func(p *Process) bool { return p.Task.ID == id })
	if leader < 0 {
		return pty.Unreadable("a session whose leader is ending")
	}
	t.session = &terminalSession{id: scope.Processes[leader].PID, leader: leader}
	const statGroup, statSession, statTerminal = 5, 6, 7
	for i, p := range scope.Processes {
		stat, err := procfs.ReadStat(p.Task.ID)
		if err != nil {
			return err
		}
		switch {
		case stat.Number(statSession) != id || i == leader:
		case scope.ForCRIU && stat.Number(statTerminal) != 0: // only a fork passes it on, and CRIU forks first
			return pty.Unreadable(fmt.Sprintf("%s under its control, which CRIU keeps only for a session's leader", p))
		case !scope.ForCRIU && stat.Number(statTerminal) == 0:
			t.session.outsiders = append(t.session.outsiders, i)
		}
		if stat.Number(statGroup) == foreground && t.session.foreground == 0 {
			status, err := procfs.ReadFields(p.Task.ID, "status")
			if err != nil {
				return err
			}
			t.session.foreground = status.Inner("NSpgid")
		}
	}
	if t.session.foreground == 0 {
		return pty.Unreadable("a foreground process group that has ended")
	}
	return nil
}
