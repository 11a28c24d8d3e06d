package object

import (
	"errors"
	"fmt"
	"strings"

	"golang.org/x/sys/unix"
)

func init() { kinds = append(kinds, kind{claims: isPipe, capture: capturePipeEnd}) }

const defaultPipeSize = 64 << 10

// pipe is the buffer behind any number of descriptions.
type pipe struct {
	size int `stored:"size"`
	uid  int `stored:"uid"`
	gid  int `stored:"gid"`
	// writes is the unread data, split where a reader of a packet-mode pipe would stop.
	writes  [][]byte `stored:"writes"`
	channel *Channel `stored:"channel"`
}

type pipeEnd struct {
	*pipe `stored:"pipe"`
	flags int `stored:"flags"`
}

func isPipe(d *descriptor) bool { return strings.HasPrefix(d.link, "pipe:") && !d.pathOnly() }

func capturePipeEnd(c *capturer, d *descriptor) (object, error) {
	type key struct{ inode uint64 }
	p, err := once(c.shared, key{d.stat.Ino}, func() (*pipe, error) {
		var channel *Channel
		if known, is := c.scope.Channels[d.stat.Ino]; is {
			channel = &known
		}
		return capturePipe(d, channel)
	})
	return &pipeEnd{pipe: p, flags: d.flags}, err
}

func capturePipe(d *descriptor, channel *Channel) (p *pipe, err error) {
	p = &pipe{uid: int(d.stat.Uid), gid: int(d.stat.Gid), channel: channel}
	if p.size, err = unix.FcntlInt(uintptr(d.local()), unix.F_GETPIPE_SZ, 0); err != nil {
		return nil, fmt.Errorf("measure a pipe: %w", err)
	}
	if channel != nil && !channel.Input {
		return p, nil // the host drains it
	}
	if p.writes, err = peekPipe(d.local(), p.size); err != nil {
		return nil, fmt.Errorf("read %s of %s: %w", d.link, d.owner, err)
	}
	return p, nil
}

// peekPipe reads a pipe through tee(2), which consumes nothing.
func peekPipe(fd, size int) (writes [][]byte, err error) {
	unread, err := unix.IoctlGetInt(fd, unix.TIOCINQ)
	if err != nil || unread == 0 {
		return nil, err
	}
	source, err := reopen(fd, unix.O_RDONLY|unix.O_NONBLOCK)
	if err != nil {
		return nil, err
	}
	defer unix.Close(source)
	scratch, err := newPipe(size)
	if err != nil {
		return nil, err
	}
	defer closeAll(scratch[:])
	if n, err := unix.Tee(source, scratch[1], unread, unix.SPLICE_F_NONBLOCK); int(n) != unread {
		return nil, errors.Join(err, fmt.Errorf("tee copied %d of %d bytes", n, unread))
	}
	for rest := make([]byte, unread); len(rest) > 0; {
		n, err := unix.Read(scratch[0], rest)
		if err != nil {
			return nil, err
		}
		writes, rest = append(writes, rest[:n]), rest[n:]
	}
	return writes, nil
}

func newPipe(size int) (ends [2]int, err error) {
	if err := unix.Pipe2(ends[:], unix.O_CLOEXEC|unix.O_NONBLOCK); err != nil {
		return ends, fmt.Errorf("make a pipe: %w", err)
	}
	// Past fs.pipe-user-pages-soft the kernel makes small pipes, and will not grow them.
	// That matters only if the data does not fit, which the caller finds out.
	if size != defaultPipeSize {
		_, _ = unix.FcntlInt(uintptr(ends[1]), unix.F_SETPIPE_SZ, size)
	}
	return ends, nil
}

// fill writes the unread data to a new pipe's non-blocking end.
func (p *pipe) fill(fd int) error {
	if len(p.writes) > 1 {
		if _, err := unix.FcntlInt(uintptr(fd), unix.F_SETFL, unix.O_NONBLOCK|unix.O_DIRECT); err != nil {
			return fmt.Errorf("set a pipe's packet mode: %w", err)
		}
	}
	for _, data := range p.writes {
		if n, err := unix.Write(fd, data); n != len(data) {
			return errors.Join(err, fmt.Errorf("refill a pipe, which fs.pipe-user-pages-soft may have shrunk: %w", unix.ENOSPC))
		}
	}
	return nil
}

func (p *pipe) create(r *rebuilder) ([2]int, error) {
	ends, err := newPipe(p.size)
	if err != nil {
		return ends, err
	}
	r.closeAfterGroup(ends[:]...)
	if p.uid != 0 || p.gid != 0 {
		if err := unix.Fchown(ends[0], p.uid, p.gid); err != nil {
			return ends, fmt.Errorf("set a pipe's owner: %w", err)
		}
	}
	if err := p.fill(ends[1]); err != nil || p.channel == nil {
		return ends, err
	}
	outer := ends[0]
	if p.channel.Input {
		outer = ends[1]
	}
	fd, err := duplicate(outer)
	if err == nil {
		r.hostEnds = append(r.hostEnds, HostEnd{Channel: *p.channel, FD: fd})
	}
	return ends, err
}

func (e *pipeEnd) group() any { return e.pipe }

func (e *pipeEnd) rebuild(r *rebuilder) (int, error) {
	ends, err := once(r.shared, e.pipe, func() ([2]int, error) { return e.create(r) })
	if err != nil {
		return -1, err
	}
	if e.flags&largeFile != 0 { // opened through /proc/PID/fd, as /dev/stdout is
		return reopen(ends[0], e.flags&unix.O_ACCMODE|unix.O_NONBLOCK)
	}
	return duplicate(ends[e.flags&unix.O_ACCMODE])
}

func duplicate(fd int) (int, error) {
	copied, err := unix.FcntlInt(uintptr(fd), unix.F_DUPFD_CLOEXEC, 0)
	if err != nil {
		return -1, fmt.Errorf("duplicate a descriptor: %w", err)
	}
	return copied, nil
}
