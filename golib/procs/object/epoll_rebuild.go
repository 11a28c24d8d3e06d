package object

import (
	"errors"
	"fmt"

	"golang.org/x/sys/unix"

	"deltabox/golib/sys/ptrace"
)

func (p *poller) rebuild(*rebuilder) (int, error) {
	fd, err := unix.EpollCreate1(unix.EPOLL_CLOEXEC)
	if err != nil {
		return -1, fmt.Errorf("make an epoll set: %w", err)
	}
	return fd, nil
}

// pollerEntries is a state apart, because the entries come last. Follow leaves them: nothing that it replaces can be polled.
type pollerEntries struct {
	*poller `stored:"poller"`
}

func (p pollerEntries) restore(r *rebuilder) error {
	r.inStage(pollStage, func() error { return p.register(r) })
	return nil
}

// control is one epoll_ctl.
type control struct {
	registration
	operation int
}

func (p *poller) register(r *rebuilder) error {
	var spent, rest []control
	for _, g := range p.registrations {
		if add := (control{g, unix.EPOLL_CTL_ADD}); g.reported || g.disarmed() {
			spent = append(spent, add)
		} else {
			rest = append(rest, add)
		}
	}
	corrections, err := p.addSpent(r, spent)
	if err != nil {
		return err
	}
	return p.apply(r, append(corrections, rest...))
}

// addSpent adds the entries that have had their say, and takes their events while the set holds no others.
// That is the only way to disarm one. It gives the calls that put right those for which it did not work.
func (p *poller) addSpent(r *rebuilder, adds []control) (corrections []control, err error) {
	if len(adds) == 0 {
		return nil, nil
	}
	armed := make([]control, len(adds))
	for i, add := range adds {
		if armed[i] = add; add.disarmed() {
			armed[i].events |= unix.EPOLLIN | unix.EPOLLOUT
		}
	}
	if err := p.apply(r, armed); err != nil {
		return nil, err
	}
	set, err := r.local(p.description)
	if err == nil {
		set, err = duplicate(set)
	}
	if err != nil {
		return nil, err
	}
	defer unix.Close(set)
	events := make([]unix.EpollEvent, len(adds))
	drain := func() {
		_, _ = unix.EpollWait(set, events, 0)
	}
	correct := func(isWrong func(add control, target int) bool) error {
		return forEach(r.makeRoom, adds, func(add control) error {
			target, err := r.local(add.target)
			if err == nil && isWrong(add, target) {
				corrections = append(corrections, control{add.registration, unix.EPOLL_CTL_MOD})
			}
			return err
		})()
	}
	if err := correct(func(add control, target int) bool {
		return add.disarmed() && readiness(target) == 0 && !whileReadable(add.target, target, drain)
	}); err != nil {
		return nil, err
	}
	drain()
	// A connection that the restore has lost, say, has news that its original had not.
	err = correct(func(add control, target int) bool { return !add.disarmed() && readiness(target)&^add.seen != 0 })
	return corrections, err
}

// whileReadable runs work while the reading end of an empty pipe has a byte in it. It does nothing for other files.
func whileReadable(d *description, fd int, work func()) bool {
	if end, is := d.object.(*pipeEnd); !is || end.flags&unix.O_ACCMODE != unix.O_RDONLY {
		return false
	}
	both, err := reopen(fd, unix.O_RDWR|unix.O_NONBLOCK)
	if err != nil {
		return false
	}
	defer unix.Close(both)
	one := []byte{0}
	if _, err := unix.Write(both, one); err != nil {
		return false
	}
	work()
	_, _ = unix.Read(both, one)
	return true
}

// apply has the processes make the calls. Only they have the numbers, and a signalfd wakes only whoever added it.
func (p *poller) apply(r *rebuilder, controls []control) error {
	const mostAtOnce = 4096
	var b ptrace.Batch
	var process, calls int
	flush := func() error {
		err := r.task(process).Run(&b)
		b, calls = ptrace.Batch{}, 0
		return err
	}
	for _, c := range controls {
		if c.through == nil || c.through.process != process || calls == mostAtOnce {
			if err := flush(); err != nil {
				return err
			}
		}
		if c.through == nil {
			if err := p.applyUnderOldNumber(r, c); err != nil {
				return err
			}
			continue
		}
		process, calls = c.through.process, calls+1
		c.addTo(&b, c.through.fd)
	}
	return flush()
}

func (c control) addTo(b *ptrace.Batch, set int) {
	event := unix.EpollEvent{Events: c.events, Fd: int32(c.data), Pad: int32(c.data >> 32)}
	b.Call("change an epoll set", unix.SYS_EPOLL_CTL, set, c.operation, c.number, ptrace.Put(b, &event))
}

// applyUnderOldNumber gives the target, for one call, the number that it was added under.
func (p *poller) applyUnderOldNumber(r *rebuilder, c control) error {
	task := r.task(0)
	if holder := p.description.holder; holder != nil {
		task = r.task(holder.process)
	}
	if err := r.makeRoom(); err != nil {
		return err
	}
	set, errSet := r.local(p.description)
	target, errTarget := r.local(c.target)
	if err := errors.Join(errSet, errTarget); err != nil {
		return err
	}
	given, err := task.Give([]int{set, target})
	if err != nil {
		return err
	}
	set, target = given[0], given[1]
	var look, b ptrace.Batch
	flags, aside := look.Try(unix.SYS_FCNTL, c.number, unix.F_GETFD), look.Try(unix.SYS_FCNTL, c.number, unix.F_DUPFD, 0)
	if err := task.Run(&look); err != nil {
		return err
	}
	tenant := look.Result(aside) // whatever has the number now
	if tenant < 0 && look.Result(flags) >= 0 {
		return fmt.Errorf("add to an epoll set: %w", unix.Errno(-tenant))
	}
	if set == c.number {
		set = tenant
	}
	b.Call("move a descriptor", unix.SYS_DUP2, target, c.number)
	c.addTo(&b, set)
	if tenant >= 0 {
		b.Call("move a descriptor", unix.SYS_DUP3, tenant, c.number, look.Result(flags)*unix.O_CLOEXEC)
		given = append(given, tenant)
	} else {
		given = append(given, c.number)
	}
	return errors.Join(task.Run(&b), task.CloseAll(given))
}
