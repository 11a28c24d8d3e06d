package object

import (
	"fmt"

	"golang.org/x/sys/unix"

	"deltabox/golib/driver"
)

func init() { kinds = append(kinds, kind{claims: isFIFO, capture: captureFIFOEnd}) }

// fifo is a named pipe. Its buffer belongs to the overlay's inode, so each restore needs it filled again.
type fifo struct {
	*pipe   `stored:"pipe"`
	path    string     `stored:"path"`
	deleted *deleted   `stored:"deleted"` // if it has no name left
	ends    []*fifoEnd `stored:"ends"`
}

type fifoEnd struct {
	*fifo  `stored:"fifo"`
	access int `stored:"access"`
	// hungUp says that it has seen a writer come and go. A reader that has seen none does not poll as POLLHUP.
	hungUp bool `stored:"hungUp"`
}

func isFIFO(d *descriptor) bool { return d.onView && d.is(unix.S_IFIFO) && !d.pathOnly() }

func captureFIFOEnd(c *capturer, d *descriptor) (object, error) {
	if !hasOwnInode(d) {
		return nil, d.refuse("a FIFO that it shares with the host")
	}
	c.set.bound = true
	type key struct{ device, inode uint64 }
	f, _ := once(c.shared, key{d.stat.Dev, d.stat.Ino}, func() (*fifo, error) {
		f := &fifo{}
		if d.linked || c.findOtherName(d) {
			f.path = d.link
			if d.stat.Nlink > 1 { // only in an upper directory are its names one pipe
				c.noteOpenFile(driver.OpenFile{Path: d.link, Inode: d.stat.Ino, Writable: true})
			}
		} else {
			f.deleted = c.deletedBehind(d)
			f.path = f.deleted.path
		}
		c.afterwards(func() (err error) {
			f.pipe, err = capturePipe(d, nil)
			return err
		})
		return f, nil
	})
	end := &fifoEnd{fifo: f, access: d.flags & unix.O_ACCMODE, hungUp: readiness(d.local())&unix.POLLHUP != 0}
	f.ends = append(f.ends, end)
	return end, nil
}

func (e *fifoEnd) group() any {
	if e.deleted != nil {
		return e.deleted
	}
	return e.fifo
}

func (e *fifoEnd) rebuild(r *rebuilder) (int, error) {
	opened, err := once(r.shared, e.fifo, func() (map[*fifoEnd]int, error) { return e.openEnds(r) })
	if err != nil {
		return -1, fmt.Errorf("open the FIFO %s again: %w", e.path, err)
	}
	return duplicate(opened[e])
}

func (f *fifo) node(r *rebuilder) (int, error) {
	if f.deleted != nil {
		return f.deleted.copyIn(r)
	}
	fd, err := openIn(r.scope.Tree, f.path, unix.O_PATH)
	if err == nil {
		r.closeAfterGroup(fd)
	}
	return fd, err
}

func (f *fifo) openEnds(r *rebuilder) (map[*fifoEnd]int, error) {
	node, err := f.node(r)
	if err != nil {
		return nil, err
	}
	// This reader holds the buffer meanwhile, and lets writers open.
	reader, err := reopen(node, unix.O_RDONLY|unix.O_NONBLOCK)
	if err != nil {
		return nil, err
	}
	defer unix.Close(reader)
	opened := map[*fifoEnd]int{}
	open := func(hungUp bool) error {
		for _, end := range f.ends {
			if end.hungUp != hungUp {
				continue
			}
			if opened[end], err = reopen(node, end.access|unix.O_NONBLOCK); err != nil {
				return err
			}
			r.closeAfterGroup(opened[end])
		}
		return nil
	}
	writer, err := reopen(node, unix.O_WRONLY|unix.O_NONBLOCK)
	if err != nil {
		return nil, err
	}
	if err = f.refill(writer); err == nil {
		err = open(true)
	}
	unix.Close(writer)
	if err != nil {
		return nil, err
	}
	return opened, open(false)
}

func (f *fifo) refill(writer int) error {
	if f.size != defaultPipeSize {
		_, _ = unix.FcntlInt(uintptr(writer), unix.F_SETPIPE_SZ, f.size) // as in newPipe
	}
	return f.fill(writer)
}
