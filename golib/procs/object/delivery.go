package object

import (
	"fmt"
	"maps"
	"slices"

	"golang.org/x/sys/unix"

	"deltabox/golib/sys/ptrace"
)

// spareNumbers is how many free descriptors a process needs, under the hard limit, to be given its own.
const spareNumbers = 8

// delivery is some new descriptions that a process has been given, at numbers of the kernel's choice.
type delivery struct {
	task  *ptrace.Task
	uses  [][]use // of each
	given []int
}

// deliver gives new descriptions to the processes. In Follow they are not installed yet.
func (r *rebuilder) deliver(descriptions []*newDescription) error {
	type order struct {
		locals []int
		uses   [][]use
	}
	orders := map[int]order{}
	for _, p := range descriptions {
		for rest := p.uses; len(rest) > 0; {
			process, n := rest[0].process, 1
			for n < len(rest) && rest[n].process == process {
				n++
			}
			orders[process] = order{append(orders[process].locals, p.fd), append(orders[process].uses, rest[:n])}
			rest = rest[n:]
		}
	}
	for _, process := range slices.Sorted(maps.Keys(orders)) {
		room := r.roomIn(process)
		for o := orders[process]; len(o.locals) > 0; {
			n := min(len(o.locals), room.most)
			d := &delivery{task: r.task(process), uses: o.uses[:n]}
			var err error
			if d.given, err = d.task.Give(o.locals[:n]); err == nil && r.inPlace {
				r.deliveries = append(r.deliveries, d)
			} else if err == nil {
				err = d.install(room.gaps)
			}
			if err != nil {
				return fmt.Errorf("%s: %w", r.scope.Processes[process], err)
			}
			o = order{o.locals[n:], o.uses[n:]}
		}
	}
	return nil
}

// HighestNumber bounds the descriptors that a process has during Restore.
func (s *Set) HighestNumber(process int) int {
	const passing = 16 // for socket pairs, and descriptors that it is lent
	held := &s.processes[process]
	// What it is given first lands on the lowest free numbers, and may then move to others.
	highest := len(held.slots) + 2*min(len(held.slots)+len(held.mappings), atOnce()) + passing
	if n := len(held.slots); n > 0 {
		highest = max(highest, held.slots[n-1].fd)
	}
	return min(highest, descriptorLimit()-1)
}

// room is what a process's table leaves free.
type room struct {
	most int   // descriptors in one delivery
	gaps []int // at least as many numbers that the table does not need
}

func (r *rebuilder) roomIn(process int) room {
	if r.inPlace { // what is replaced has its numbers still
		return room{most: atOnce()}
	}
	slots := r.held[process].slots
	found, _ := once(r.shared, &r.held[process], func() (found room, _ error) {
		const socketPair = 2
		found.most = max(min(atOnce(), descriptorLimit()-len(slots)-socketPair), 1)
		for fd := 0; len(found.gaps) < found.most; fd++ {
			if len(slots) > 0 && slots[0].fd == fd {
				slots = slots[1:]
			} else {
				found.gaps = append(found.gaps, fd)
			}
		}
		return found, nil
	})
	return found
}

// install moves what was given to where the process had it.
func (d *delivery) install(gaps []int) error {
	var b ptrace.Batch
	d.clearTargets(&b, gaps)
	for i, fd := range d.given {
		for _, u := range d.uses[i] {
			switch m := u.mapping; {
			case m != nil:
				b.Call("map shared memory", unix.SYS_MMAP, m.start, m.size, m.prot, unix.MAP_SHARED|unix.MAP_FIXED, fd, m.offset)
			case u.slot == nil:
				b.Call("enter the working directory", unix.SYS_FCHDIR, fd)
			case u.slot.closeOnExec:
				b.Call("place a descriptor", unix.SYS_DUP3, fd, u.slot.fd, unix.O_CLOEXEC)
			default:
				b.Call("place a descriptor", unix.SYS_DUP3, fd, u.slot.fd, 0)
			}
		}
		b.Try(unix.SYS_CLOSE, fd)
	}
	return d.task.Run(&b)
}

// clearTargets moves the given descriptors off the numbers that they are to be placed at.
func (d *delivery) clearTargets(b *ptrace.Batch, gaps []int) {
	target, used := map[int]bool{}, map[int]bool{}
	for i, fd := range d.given {
		used[fd] = true
		for _, u := range d.uses[i] {
			if u.slot != nil {
				target[u.slot.fd] = true
			}
		}
	}
	for i, fd := range d.given {
		if !target[fd] {
			continue
		}
		for used[gaps[0]] {
			gaps = gaps[1:]
		}
		b.Call("move a descriptor", unix.SYS_DUP3, fd, gaps[0], 0)
		d.given[i], gaps = gaps[0], gaps[1:]
	}
}
