package object

import (
	"errors"
	"fmt"

	"golang.org/x/sys/unix"

	"deltabox/golib/fault/failpoint"
	"deltabox/golib/procs/object/pty"
	"deltabox/golib/sys/fsops"
	"deltabox/golib/sys/ptrace"
)

// Terminals is a restore's pseudo-terminals. They are made before its processes, since only a session's
// leader can take a controlling terminal, and the others get it from fork alone. Nil stands for none.
type Terminals struct {
	pairs map[*terminal]*pty.Pair
}

// OpenTerminals makes the terminals on a tree whose /dev/pts is empty. Close them after Restore.
func (s *Set) OpenTerminals(tree Tree) (*Terminals, error) {
	for _, state := range s.states {
		if set, is := state.(*terminalSet); is {
			t := &Terminals{pairs: map[*terminal]*pty.Pair{}}
			if err := errors.Join(failpoint.Check("terminals-restore"), t.open(tree, set.all)); err != nil {
				t.Close()
				return nil, fmt.Errorf("make a terminal: %w", err)
			}
			return t, nil
		}
	}
	return nil, nil
}

// open takes every index up to the highest, since the kernel gives out the lowest free one.
func (t *Terminals) open(tree Tree, all []*terminal) error {
	wanted := map[int]*terminal{}
	for _, one := range all {
		wanted[one.index] = one
	}
	for len(wanted) > 0 {
		master, err := openIn(tree, "/dev/pts/ptmx", unix.O_RDWR|unix.O_NONBLOCK)
		if err != nil {
			return err
		}
		one := wanted[pty.Number(master, unix.TIOCGPTN)]
		if one == nil {
			one = wanted[-1]
		}
		if one == nil {
			defer unix.Close(master)
			continue
		}
		delete(wanted, one.index)
		t.pairs[one] = &pty.Pair{Master: master, Slave: -1}
		if err := one.prepare(tree, t.pairs[one]); err != nil {
			return err
		}
	}
	return nil
}

func (t *terminal) prepare(tree Tree, pair *pty.Pair) (err error) {
	if t.opened {
		if pair.Slave, err = pty.OpenSlave(pair.Master, unix.O_RDWR|unix.O_NONBLOCK); err != nil {
			return err
		}
	}
	if t.state == nil {
		return nil
	}
	node := t.path()[1:]
	return errors.Join(
		pair.Write(t.state),
		unix.Fchownat(tree.Root(), node, int(t.node.Uid), int(t.node.Gid), 0),
		unix.Fchmodat(tree.Root(), node, t.node.Mode&^unix.S_IFMT, 0),
	)
}

// Claim gives a task that has just started a session the terminal that controlled it, if there was one.
func (t *Terminals) Claim(session int, task *ptrace.Task) error {
	for one, pair := range t.pairs {
		if one.session != nil && one.session.id == session {
			return controlTerminal(task, pair.Slave, "take a controlling terminal", unix.TIOCSCTTY, nil)
		}
	}
	return nil
}

// ClaimAll is Claim for processes that exist already. Only a session's leader can then have the terminal.
func (t *Terminals) ClaimAll(scope *Scope) error {
	for _, p := range scope.Processes {
		if err := t.Claim(p.PID, p.Task); err != nil {
			return err
		}
	}
	return nil
}

// controlTerminal has a task make an ioctl on a slave.
func controlTerminal(task *ptrace.Task, slave int, name string, request int, argument *int) error {
	fds, err := task.Give([]int{slave})
	if err != nil {
		return err
	}
	var b ptrace.Batch
	pointer := 0
	if argument != nil {
		pointer = ptrace.Put(&b, argument)
	}
	b.Call(name, unix.SYS_IOCTL, fds[0], request, pointer)
	b.Try(unix.SYS_CLOSE, fds[0])
	return task.Run(&b)
}

// Close lets go of the terminals, which hangs up those whose master no process has.
func (t *Terminals) Close() {
	if t == nil {
		return
	}
	for _, pair := range t.pairs {
		fsops.Close(pair.Slave, pair.Master)
	}
	t.pairs = nil
}

func (s *terminalSet) restore(r *rebuilder) error {
	for _, t := range s.all {
		slave := r.scope.Terminals.pairs[t].Slave
		ends, err := hostEndsOf(r.scope.Terminals.pairs[t].Master, t.channels)
		if r.hostEnds = append(r.hostEnds, ends...); err != nil {
			return err
		}
		if t.session != nil {
			if err := t.session.restore(r, slave); err != nil {
				return err
			}
		}
		if t.exclusive { // after every open, even of a descriptor in flight
			r.afterwards(func() error {
				r.afterwards(func() error { return unix.IoctlSetInt(slave, unix.TIOCEXCL, 0) })
				return nil
			})
		}
	}
	return nil
}

func (s *terminalSession) restore(r *rebuilder, slave int) error {
	for _, process := range s.outsiders {
		if err := controlTerminal(r.task(process), slave, "give up a controlling terminal", unix.TIOCNOTTY, nil); err != nil {
			return err
		}
	}
	return controlTerminal(r.task(s.leader), slave, "set the foreground process group", unix.TIOCSPGRP, &s.foreground)
}

func (e *terminalEnd) rebuild(r *rebuilder) (int, error) {
	master, flags := r.scope.Terminals.pairs[e.terminal].Master, e.flags&unix.O_ACCMODE
	switch {
	case e.device == masterDevice:
		return duplicate(master)
	case e.device == controllingDevice && e.session != nil:
		return openControlling(r.task(e.session.leader), master, flags)
	}
	return pty.OpenSlave(master, flags)
}

// openControlling opens /dev/tty, which means something else to each process.
func openControlling(task *ptrace.Task, master, flags int) (int, error) {
	if pty.Number(master, unix.TIOCGPTLCK) != 0 {
		return pty.OpenSlave(master, flags)
	}
	var b ptrace.Batch
	call := b.Call("open /dev/tty", unix.SYS_OPEN, b.String("/dev/tty"), flags)
	if err := task.Run(&b); err != nil {
		return -1, err
	}
	fd, err := task.Take(b.Result(call))
	if errClose := task.CloseAll([]int{b.Result(call)}); errClose != nil {
		fsops.Close(fd)
		return -1, errClose
	}
	return fd, err
}
