package object

import (
	"fmt"
	"unsafe"

	"golang.org/x/sys/unix"

	"deltabox/golib/procs/refusal"
	"deltabox/golib/sys/procfs"
	"deltabox/golib/sys/ptrace"
)

// fileOwner is struct f_owner_ex: who gets a description's SIGIO and SIGURG.
type fileOwner struct {
	kind int32 `stored:"kind"`
	pid  int32 `stored:"pid"`
}

// ownedByGroup is F_OWNER_PGRP.
const ownedByGroup = 2

// signalling is a description's signal-driven I/O.
type signalling struct {
	description *description `stored:"description"`
	owner       fileOwner    `stored:"owner"`
	signal      int          `stored:"signal"`
}

func (c *capturer) signalling(d *descriptor) (err error) {
	if d.pathOnly() {
		return nil
	}
	var owner fileOwner
	_, _, errno := unix.RawSyscall(unix.SYS_FCNTL, uintptr(d.local()), unix.F_GETOWN_EX, uintptr(unsafe.Pointer(&owner)))
	signal, _, _ := unix.RawSyscall(unix.SYS_FCNTL, uintptr(d.local()), unix.F_GETSIG, 0)
	switch {
	case errno != 0:
		return fmt.Errorf("find the owner of %s of %s: %w", d.role, d.owner, errno)
	case owner.pid == 0 && signal == 0 && d.flags&unix.O_ASYNC == 0:
		return nil
	case d.is(unix.S_IFDIR): // F_NOTIFY shows only by the owner that it sets
		return d.refuse("a directory watched with F_NOTIFY")
	case d.record.holder == nil:
		return refusal.Transient(d.refuse("with signal-driven I/O"))
	}
	if owner.pid != 0 {
		if owner.pid, err = c.innerOwner(owner); err != nil {
			return err
		}
	}
	c.keep(&signalling{description: d.record, owner: owner, signal: int(signal)})
	return nil
}

// innerOwner gives the number by which the sandbox knows an owner, or zero for a group with nobody alive in it.
func (c *capturer) innerOwner(owner fileOwner) (int32, error) {
	if owner.kind != ownedByGroup {
		status, err := procfs.ReadFields(int(owner.pid), "status")
		return int32(status.Inner("NSpid")), err
	}
	for _, process := range c.scope.Processes {
		status, err := procfs.ReadFields(process.Task.ID, "status")
		if levels := status.Integers("NSpgid"); err != nil || len(levels) > 0 && levels[0] == int(owner.pid) {
			return int32(status.Inner("NSpgid")), err
		}
	}
	return 0, nil
}

func (*signalling) livesOnMount() {}

// restore has the holder make the calls, because si_fd reports the number through which O_ASYNC was set.
func (s *signalling) restore(r *rebuilder) error {
	if !r.replaces(s.description) {
		return nil
	}
	r.inStage(signalStage, func() error {
		holder := s.description.holder
		// The kernel notes who set the owner, and later signals only that user's processes.
		caller := &socketCaller{process: holder.process}
		if !r.inPlace {
			caller.uid = r.scope.Processes[holder.process].UID
		}
		_, err := caller.run(r.scope, nil, func(b *ptrace.Batch, _ []int) {
			b.Call("choose the signal for I/O", unix.SYS_FCNTL, holder.fd, unix.F_SETSIG, s.signal)
			b.Call("set O_ASYNC", unix.SYS_FCNTL, holder.fd, unix.F_SETFL, s.description.flags)
			b.Call("set the owner of an open file", unix.SYS_FCNTL, holder.fd, unix.F_SETOWN_EX, ptrace.Put(b, &s.owner))
		})
		return err
	})
	return nil
}
