package channel

import (
	"errors"
	"os"
	"time"

	"golang.org/x/sys/unix"

	"deltabox/golib/driver"
	"deltabox/golib/fault"
)

// Closing a file waits for the functions that run on its descriptor, and files are closed under the owner's
// lock. So those functions only wait here; the lock is taken after they return.

func (s *Set) pumpOutput(e *end) {
	fault.Go(func() {
		for e.await(unix.POLLIN) && s.readWhenResumed(e) {
			continue
		}
	}, s.owner.Failed)
}

func (s *Set) readWhenResumed(e *end) (open bool) {
	e.watcher.Lock()
	defer e.watcher.Unlock()
	s.lock.Lock()
	defer s.lock.Unlock()
	for !e.closed && (s.suspended && !s.readsInPause(e) || !s.suspended && e.held) {
		s.resumed.Wait()
	}
	s.read(e, 1) // one read, so that a flood does not keep the lock
	return !e.closed
}

func (s *Set) flushLater(e *end) {
	if e.flushing {
		return
	}
	e.flushing = true
	fault.Go(func() {
		e.await(unix.POLLOUT)
		s.flushAgain(e)
	}, s.owner.Failed)
}

func (s *Set) flushAgain(e *end) {
	s.lock.Lock()
	defer s.lock.Unlock()
	e.flushing = false
	if !e.closed {
		s.flush(e)
	}
}

// Attend waits on the calling thread, up to patience, for bytes on an output channel, and delivers them.
// That saves a quick answer two wake-ups: Go's poller, and then the caller. needed runs under the lock,
// and names the channel or calls the wait off. Attend itself must be called without the lock.
func (s *Set) Attend(patience time.Duration, needed func() (driver.ChannelID, bool)) {
	e := s.claim(needed)
	if e == nil {
		return
	}
	defer e.watcher.Unlock()
	control(e.file, func(fd int) { events(fd, unix.POLLIN, patience) })
	s.lock.Lock()
	defer s.lock.Unlock()
	if !s.suspended {
		s.read(e, 1)
	}
}

func (s *Set) claim(needed func() (driver.ChannelID, bool)) *end {
	s.lock.Lock()
	defer s.lock.Unlock()
	id, ok := needed()
	if e := s.ends[id]; ok && e != nil && e.watcher.TryLock() {
		return e
	}
	return nil
}

// await parks in Go's poller until the file is ready, and reports false once it has been closed.
func (e *end) await(event int16) bool {
	raw, err := e.file.SyscallConn()
	if err != nil {
		return false
	}
	wait := raw.Read
	if event == unix.POLLOUT {
		wait = raw.Write
	}
	return wait(func(fd uintptr) bool {
		shown := events(int(fd), event, 0)
		return shown&event != 0 || shown != 0 && e.mayEnd.Load()
	}) == nil
}

// events polls, and errs on the side of readiness: the read or write that follows never blocks.
func events(fd int, wanted int16, patience time.Duration) int16 {
	timeout, state := unix.NsecToTimespec(int64(patience)), []unix.PollFd{{Fd: int32(fd), Events: wanted}}
	if _, err := unix.Ppoll(state, &timeout, nil); errors.Is(err, unix.EINTR) {
		return wanted
	}
	return state[0].Revents
}

// control runs use unless the file has been closed. File.Fd would make the descriptor blocking.
func control(file *os.File, use func(fd int)) {
	if raw, err := file.SyscallConn(); err == nil {
		_ = raw.Control(func(fd uintptr) { use(int(fd)) })
	}
}
