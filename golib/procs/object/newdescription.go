package object

import (
	"fmt"
	"slices"

	"golang.org/x/sys/unix"
)

// newDescription is the new copy of a description. It is made in the helper, and then handed over to all that have a use for it.
type newDescription struct {
	*description
	uses []use
	// fd is the helper's own descriptor, or -1 before it is made and after it is handed over.
	fd   int
	made bool
	// home is a descriptor through which it can be borrowed once it is handed over. It is nil if no table has one.
	home *place
}

// use is a process's descriptor or mapping, or else its working directory.
type use struct {
	process int
	slot    *slot
	mapping *mapped
}

// groupMember is an object that shares a pipe or a file with no name, which lasts only while a descriptor does.
// All such descriptions are made together.
type groupMember interface{ group() any }

// newDescriptions is what a rebuilder has to make.
type newDescriptions struct {
	of       map[*description]*newDescription
	byObject map[object]*newDescription
	groups   map[any][]*newDescription
	wanted   []*newDescription // those that have a use, in order
	waiting  []*newDescription // made, and not yet handed over
	// temporaries are closed once the group that is being made is whole.
	temporaries []int
}

func (r *rebuilder) newDescriptionOf(d *description) *newDescription {
	if known := r.of[d]; known != nil {
		return known
	}
	p := &newDescription{description: d, fd: -1}
	r.of[d], r.byObject[d.object] = p, p
	if member, is := d.object.(groupMember); is {
		r.groups[member.group()] = append(r.groups[member.group()], p)
	}
	return p
}

// plan finds every use of the descriptions that are to be made.
func (r *rebuilder) plan(s *Set) {
	r.held = s.processes
	add := func(d *description, u use) {
		if d == nil || !r.replaces(d) || r.aroundCRIU && d.byCRIU {
			return
		}
		p := r.newDescriptionOf(d)
		if p.uses = append(p.uses, u); len(p.uses) == 1 {
			r.wanted = append(r.wanted, p)
			if p.made { // it was withheld from CRIU
				r.waiting = append(r.waiting, p)
			}
		}
		if p.home == nil && u.slot != nil {
			p.home = &place{u.process, u.slot.fd}
		}
	}
	for process, held := range s.processes {
		add(held.cwd, use{process: process})
		for i := range held.slots {
			add(held.slots[i].description, use{process: process, slot: &held.slots[i]})
		}
		for i := range held.mappings {
			add(held.mappings[i].description, use{process: process, mapping: &held.mappings[i]})
		}
	}
	for _, state := range s.states {
		if sockets, is := state.(*network); is && !r.inPlace {
			for d := range sockets.inFlight {
				r.newDescriptionOf(d)
			}
		}
	}
}

// local gives a descriptor of the helper for the new copy of a description. It lasts until the next makeRoom.
func (r *rebuilder) local(d *description) (int, error) {
	p := r.newDescriptionOf(d)
	if err := r.makeGroup(p, noPause); err != nil {
		return -1, err
	}
	if p.fd < 0 && p.home != nil {
		return r.borrow(r.task(p.home.process), p.home.fd), r.failure
	}
	return p.fd, nil
}

// closeAfterGroup has a descriptor closed once every description of the group is made.
func (r *rebuilder) closeAfterGroup(fds ...int) { r.temporaries = append(r.temporaries, fds...) }

func (r *rebuilder) makeGroup(p *newDescription, pause func() error) error {
	if p.made {
		return nil
	}
	group := []*newDescription{p}
	if member, is := p.object.(groupMember); is {
		group = r.groups[member.group()]
	}
	defer func() {
		closeAll(r.temporaries)
		r.temporaries = nil
	}()
	return forEach(pause, group, func(p *newDescription) error {
		if p.made {
			return nil
		}
		fd, err := p.rebuild(r)
		if err != nil {
			return err
		}
		return r.accept(p, fd)
	})()
}

// accept takes over the descriptor of a description that has just been made.
func (r *rebuilder) accept(p *newDescription, fd int) error {
	p.fd, p.made = fd, true
	if len(p.uses) > 0 {
		r.waiting = append(r.waiting, p)
	}
	if p.flags&unix.O_PATH == 0 {
		if _, err := unix.FcntlInt(uintptr(fd), unix.F_SETFL, p.flags&^unix.O_ASYNC); err != nil {
			return fmt.Errorf("set the flags of an open file: %w", err)
		}
	}
	return nil
}

// makeAll makes and hands over every description that a process has a use for.
func (r *rebuilder) makeAll() error {
	for _, p := range r.wanted {
		if err := r.makeGroup(p, r.makeRoom); err != nil {
			return fmt.Errorf("%s: %w", r.scope.Processes[p.uses[0].process], err)
		}
	}
	return r.handOver()
}

// makeRoom lets descriptors go, if the helper holds many.
func (r *rebuilder) makeRoom() error {
	if len(r.waiting) >= atOnce() {
		if err := r.handOver(); err != nil {
			return err
		}
	}
	return r.trim()
}

func (r *rebuilder) handOver() error {
	if err := r.deliver(r.waiting); err != nil {
		return err
	}
	for _, p := range r.waiting {
		// A watch may yet need a working directory. A mapping does not keep an overlay's file open,
		// so inotify would see that file being closed later.
		if p.home != nil || !slices.ContainsFunc(p.uses, func(u use) bool { return u.mapping == nil }) {
			unix.Close(p.fd)
			p.fd = -1
		}
	}
	r.waiting = nil
	return nil
}
