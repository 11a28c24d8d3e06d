// Package threads runs work on threads that no other goroutine ever uses, so that each can have
// its own working directory, namespaces and priority.
package threads

import (
	"fmt"
	"runtime"

	"golang.org/x/sys/unix"

	"deltabox/golib/fault"
)

// dedicate runs work on a thread that ends with it.
func dedicate(work func()) {
	fault.Go(func() {
		runtime.LockOSThread()
		if unix.Gettid() != unix.Getpid() {
			work()
			return
		}
		// /proc/self follows the main thread. Occupy it until another thread has the work.
		started := make(chan struct{})
		dedicate(func() { close(started); work() })
		<-started
		runtime.UnlockOSThread()
	}, nil)
}

func guarded(work func() error) (err error) {
	defer fault.Recover(&err)
	return work()
}

// Once runs work on a new thread with its own root and working directory, which it may ruin.
func Once(work func() error) error {
	done := make(chan error, 1)
	dedicate(func() {
		if err := unix.Unshare(unix.CLONE_FS); err != nil {
			done <- fmt.Errorf("give a thread its own directories: %w", err)
			return
		}
		done <- guarded(work)
	})
	return <-done
}

// Pool is a set of threads that rest in the helper's namespaces, with one working directory.
type Pool struct {
	mount, directory int
	jobs             chan job
	vacancies        chan struct{}
	closed           chan struct{}
}

type job struct {
	work func() error
	away bool // work leaves the thread in another mount namespace
	done chan error
}

// NewPool borrows the descriptor of the working directory.
func NewPool(directory int) (*Pool, error) {
	pool := &Pool{
		directory: directory,
		jobs:      make(chan job), vacancies: make(chan struct{}, max(4, runtime.NumCPU())), closed: make(chan struct{}),
	}
	var err error
	if pool.mount, err = unix.Open("/proc/self/ns/mnt", unix.O_RDONLY|unix.O_CLOEXEC, 0); err != nil {
		return nil, fmt.Errorf("open the helper's mount namespace: %w", err)
	}
	return pool, nil
}

// Run does work at home, where relative paths start at the pool's directory.
func (p *Pool) Run(work func() error) error { return p.submit(job{work: work}) }

// In does work inside a mount namespace, at its root.
func (p *Pool) In(namespace int, work func() error) error {
	return p.submit(job{away: true, work: func() error {
		if err := unix.Setns(namespace, unix.CLONE_NEWNS); err != nil {
			return fmt.Errorf("enter a mount namespace: %w", err)
		}
		return work()
	}})
}

var errClosed = fault.New(fault.SandboxClosed, "the helper is closing")

func (p *Pool) submit(j job) error {
	j.done = make(chan error, 1)
	select {
	case p.jobs <- j:
		return <-j.done
	default:
	}
	select {
	case p.jobs <- j:
	case p.vacancies <- struct{}{}:
		dedicate(func() { p.serve(j) })
	case <-p.closed:
		return errClosed
	}
	return <-j.done
}

func (p *Pool) serve(j job) {
	defer func() { <-p.vacancies }()
	err := unix.Unshare(unix.CLONE_FS)
	if err == nil {
		err = unix.Fchdir(p.directory)
	}
	if err != nil {
		j.done <- fmt.Errorf("give a thread its own directories: %w", err)
		return
	}
	for {
		err := guarded(j.work)
		// Go home first: a thread that stays would keep the namespace and its mounts alive.
		lost := j.away && (unix.Setns(p.mount, unix.CLONE_NEWNS) != nil || unix.Fchdir(p.directory) != nil)
		j.done <- err
		if lost {
			return
		}
		select {
		case j = <-p.jobs:
		case <-p.closed:
			return
		}
	}
}

// Close waits for the work in progress, and refuses any more.
func (p *Pool) Close() {
	close(p.closed)
	for range cap(p.vacancies) {
		p.vacancies <- struct{}{}
	}
	_ = unix.Close(p.mount)
}
