package object

import (
	"fmt"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"

	"deltabox/golib/procs/refusal"
	"deltabox/golib/sys/procfs"
	"deltabox/golib/sys/ptrace"
)

// heldLocks are the locks that were taken through one description: its own, and one process's POSIX locks.
type heldLocks struct {
	description *description `stored:"description"`
	holder      *place       `stored:"holder"` // nil if the description is in no table
	locks       []lock       `stored:"locks"`
	lease       string       `stored:"lease"` // only CRIU takes it again
}

type lock struct {
	command int          `stored:"command"` // of fcntl(2), or zero for flock(2)
	region  unix.Flock_t `stored:"region"`
}

var lockCommands = map[string]int{"FLOCK": 0, "POSIX": unix.F_SETLK, "OFDLCK": unix.F_OFD_SETLK}

// locks records what a descriptor's fdinfo shows. Taking a lock twice, as duplicates lead to, does no harm.
func (c *capturer) locks(record *description, holder *place, info procfs.Fields) error {
	if info.Text("lock") == "" {
		return nil
	}
	d := c.descriptorOf(record)
	held := &heldLocks{description: record, holder: holder}
	for _, line := range info.All("lock") {
		// 1: POSIX ADVISORY WRITE pid device:inode first last
		words := strings.Fields(line)
		if len(words) != 8 {
			return d.refuse("with a lock of an unknown kind")
		}
		command, known := lockCommands[words[1]]
		if !known {
			if err := c.leaveToCRIU(d.refuse("with a lease")); err != nil {
				return err
			}
			if !record.byCRIU || words[2] != "ACTIVE" {
				return refusal.Transient(d.refuse("with a lease that is being broken, or on a file that has no name"))
			}
			held.lease = words[3]
			continue
		}
		l := lock{command: command, region: unix.Flock_t{Type: unix.F_RDLCK}}
		if words[3] == "WRITE" {
			if !hasOwnInode(d) {
				return d.refuse("with an exclusive lock on a file that it shares with the host")
			}
			l.region.Type = unix.F_WRLCK
		}
		l.region.Start, _ = strconv.ParseInt(words[6], 10, 64)
		if last, err := strconv.ParseInt(words[7], 10, 64); err == nil { // or EOF
			l.region.Len = last - l.region.Start + 1
		}
		held.locks = append(held.locks, l)
	}
	c.keep(held)
	return nil
}

// hasOwnInode is true of files whose locks no other generation sees.
func hasOwnInode(d *descriptor) bool {
	switch fileSystemOf(d.local()) {
	case unix.OVERLAYFS_SUPER_MAGIC, unix.PIPEFS_MAGIC, unix.SOCKFS_MAGIC, unix.PROC_SUPER_MAGIC, unix.DEVPTS_SUPER_MAGIC:
		return true
	}
	return d.stat.Dev == memoryDevice()
}

func (*heldLocks) livesOnMount() {}

func (h *heldLocks) restore(r *rebuilder) error {
	if r.replaces(h.description) {
		r.inStage(lockStage, func() error { return h.take(r) })
	}
	return nil
}

func (h *heldLocks) take(r *rebuilder) error {
	if h.holder == nil {
		return h.takeInHelper(r)
	}
	var b ptrace.Batch
	for _, l := range h.locks {
		if l.command == 0 {
			b.Call("lock a file", unix.SYS_FLOCK, h.holder.fd, l.flockOperation())
		} else {
			b.Call("lock a file", unix.SYS_FCNTL, h.holder.fd, l.command, ptrace.Put(&b, &l.region))
		}
	}
	return r.task(h.holder.process).Run(&b)
}

func (h *heldLocks) takeInHelper(r *rebuilder) error {
	fd, err := r.local(h.description)
	if err != nil {
		return err
	}
	for _, l := range h.locks {
		if l.command == 0 {
			err = unix.Flock(fd, l.flockOperation())
		} else {
			err = unix.FcntlFlock(uintptr(fd), l.command, &l.region)
		}
		if err != nil {
			return fmt.Errorf("lock a file: %w", err)
		}
	}
	return nil
}

func (l lock) flockOperation() int {
	if l.region.Type == unix.F_WRLCK {
		return unix.LOCK_EX | unix.LOCK_NB
	}
	return unix.LOCK_SH | unix.LOCK_NB
}
