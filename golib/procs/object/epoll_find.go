package object

import (
	"errors"
	"fmt"

	"golang.org/x/sys/unix"

	"deltabox/golib/procs/refusal"
	"deltabox/golib/sys/procfs"
	"deltabox/golib/sys/ptrace"
)

// fewEntries is the size of set up to which comparing each entry costs less than a trip to a process.
const fewEntries = 16

// findTargets gives each entry its description. kcmp can find any, but walks the whole set at each call.
func (p *poller) findTargets(c *capturer, set *descriptor, holders []place, inodes []uint64) error {
	if len(p.registrations) > fewEntries {
		for _, holder := range holders {
			if err := p.confirmNumbers(c, holder); err != nil {
				return err
			}
		}
	}
	earlier := map[int]int{} // entries so far, by number
	for i := range p.registrations {
		g := &p.registrations[i]
		if g.target == nil {
			var err error
			if g.target, err = c.distinct.of(inodes[i]).Polled(procfs.Ref{Task: self, FD: set.local()}, g.number, earlier[g.number]); err != nil {
				return fmt.Errorf("%s of %s: %w", set.role, set.owner, err)
			}
		}
		if g.target == nil {
			return refusal.Transient(set.refuse(fmt.Sprintf("which watches a file, once descriptor %d, that no process has open", g.number)))
		}
		earlier[g.number]++
	}
	return nil
}

// confirmNumbers finds the entries whose files a process still has at their numbers: to add those again gives EEXIST.
func (p *poller) confirmNumbers(c *capturer, holder place) error {
	held, task := &c.set.processes[holder.process], c.scope.Processes[holder.process].Task
	entries := map[int]int{} // by number
	for _, g := range p.registrations {
		entries[g.number]++
	}
	var doubted []*registration
	for i, g := range p.registrations {
		if g.target == nil && entries[g.number] == 1 && held.at(g.number) != nil {
			doubted = append(doubted, &p.registrations[i])
		}
	}
	var adding, undoing ptrace.Batch
	silent := ptrace.Put(&adding, &unix.EpollEvent{})
	for _, g := range doubted {
		adding.Try(unix.SYS_EPOLL_CTL, holder.fd, unix.EPOLL_CTL_ADD, g.number, silent)
	}
	err := task.Run(&adding)
	for call, g := range doubted {
		switch adding.Result(ptrace.Call(call)) {
		case -int(unix.EEXIST):
			g.target = held.at(g.number)
		case 0:
			undoing.Call("remove from an epoll set", unix.SYS_EPOLL_CTL, holder.fd, unix.EPOLL_CTL_DEL, g.number, 0)
		}
	}
	return errors.Join(err, task.Run(&undoing))
}
