package criu

import (
	"cmp"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"

	"golang.org/x/sys/unix"

	"deltabox/golib/fault"
	"deltabox/golib/sys/threads"
)

const (
	pagerSocket = "lazy-pages.socket"
	// findingsName is where CRIU keeps what it knows of the kernel, when it runs with all its rights.
	findingsName = "criu.kdat"
)

// Pager is CRIU's lazy-pages daemon, for one restore. It ends once every page has arrived, or every process has ended.
type Pager struct {
	work  string
	ended chan error
}

// paging is the job that runs a pager.
type paging struct {
	Directory string
	Work      string // where the restore will look for its socket
	Ready     string // a pipe, which gets a byte once it listens
}

// StartPager returns once the pager listens. Call Wait.
func (t *Tool) StartPager(directory string) (*Pager, error) {
	setting, err := t.setting()
	if err != nil {
		return nil, err
	}
	var ready [2]int
	if err := unix.Pipe2(ready[:], unix.O_CLOEXEC); err != nil {
		return nil, err
	}
	listening := os.NewFile(uintptr(ready[0]), "pager")
	defer listening.Close()
	p := &Pager{ended: make(chan error, 1)}
	if p.work, err = os.MkdirTemp(setting.Scratch, ""); err != nil {
		unix.Close(ready[1])
		return nil, err
	}
	fault.Go(func() {
		defer unix.Close(ready[1])
		_, err := t.run(job{Paging: &paging{directory, p.work, shared(ready[1])}}, t.runAsRoot)
		p.ended <- err
	}, func(err error) { p.ended <- err })
	if _, err := listening.Read(make([]byte, 1)); err != nil {
		return nil, cmp.Or(p.Wait(), err)
	}
	return p, nil
}

// Wait comes after the restore, whatever its outcome. After an error the processes lack pages, and must be killed.
func (p *Pager) Wait() error {
	defer os.RemoveAll(p.work)
	// A restore that failed early has left it waiting for a client.
	if fd, err := unix.Socket(unix.AF_UNIX, unix.SOCK_STREAM|unix.SOCK_CLOEXEC|unix.SOCK_NONBLOCK, 0); err == nil {
		_ = unix.Connect(fd, &unix.SockaddrUnix{Name: filepath.Join(p.work, pagerSocket)})
		unix.Close(fd)
	}
	return <-p.ended
}

// run uses CRIU's command line, since its RPC has no such call. The pager works only with all of CRIU's rights,
// and then keeps its findings in /run. That is made a directory of the job's own.
func (p *paging) run(s *session, setting setting) error {
	ready, err := os.OpenFile(p.Ready, os.O_WRONLY, 0)
	if err != nil {
		return err
	}
	images, errImages := inheritable(p.Directory)
	program, errProgram := inheritable(setting.Program)
	if err := cmp.Or(errImages, errProgram); err != nil {
		return err
	}
	pager := exec.Command(shared(int(*program)), "lazy-pages", "--images-dir", shared(int(*images)), "--work-dir", p.Work,
		"--log-file", filepath.Join(s.work, logName), "--status-fd", fmt.Sprint(ready.Fd()))
	if _, err := unix.FcntlInt(ready.Fd(), unix.F_SETFD, 0); err != nil {
		return err
	}
	defer ready.Close()
	kept, used := filepath.Join(setting.Scratch, "pager-"+findingsName), filepath.Join("/run", findingsName)
	return threads.Once(func() error {
		if err := unix.Unshare(unix.CLONE_NEWNS); err != nil { // the helper's mounts propagate to none
			return fmt.Errorf("make a mount namespace: %w", err)
		}
		if err := unix.Mount("tmpfs", "/run", "tmpfs", 0, "mode=700"); err != nil {
			return fmt.Errorf("mount /run: %w", err)
		}
		known := os.Symlink(kept, used) == nil && unix.Access(kept, unix.R_OK) == nil
		err := pager.Run()
		if findings, errRead := os.ReadFile(used); !known && errRead == nil {
			draft := filepath.Join(s.work, findingsName)
			_ = os.WriteFile(draft, findings, 0o600)
			_ = os.Rename(draft, kept)
		}
		if err != nil { // the log has errors too for processes that have ended
			return s.outcome("page in", err)
		}
		return nil
	})
}
