package monitor

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net"
	"os"
	"path/filepath"
	"runtime"

	"deltabox/golib/microvm/builder"
	"deltabox/golib/microvm/control"
	"deltabox/golib/microvm/guestdir"
	"deltabox/golib/microvm/pager"
)

func (m *monitor) start() (err error) {
	if err := m.checkVersions(); err != nil {
		return err
	}
	if m.jail, err = enterJail(m.Machine); err != nil {
		return err
	}
	guest := guestdir.Dir(m.Guest)
	if m.From.Dir != "" {
		return m.restore()
	}
	boot, err := builder.Prepare(guest)
	if err == nil {
		err = errors.Join(m.jail.show(guest.Kernel(), kernelName), m.jail.show(boot.Initrd, initrdName))
	}
	if err == nil {
		err = m.launch(boot.Blank, guest.Base(m.Base))
	}
	if err != nil {
		return err
	}
	return m.api.boot(m.life, m.Shape)
}

// launch starts Firecracker, with a copy of a disk.
func (m *monitor) launch(disk, base string) error {
	source, err := os.Open(disk)
	if err != nil {
		return err
	}
	defer source.Close()
	if err := errors.Join(copyDisk(source, diskName), m.jail.give(diskName), m.jail.show(base, baseName)); err != nil {
		return err
	}
	// It is opened now, since Firecracker could later put something else at its name.
	if m.disk, err = os.Open(diskName); err != nil {
		return err
	}
	started := make(chan error)
	m.exited = make(chan struct{})
	go func() {
		runtime.LockOSThread() // the signal for a parent's death comes when its thread ends
		defer close(m.exited)
		command := m.jail.command(m.life)
		err := command.Start()
		if started <- err; err == nil {
			err = cmp.Or(command.Wait(), errors.New("the guest shut down"))
			m.stop(fmt.Errorf("Firecracker has ended (%w)%s", err, m.jail.console.quote())) //nolint:staticcheck // a name
		}
	}()
	if err = <-started; err == nil {
		m.api, err = connect(m.life, m.Patience)
	}
	return err
}

func (m *monitor) restore() error {
	from := m.From
	backend, path := "Uffd", pagesName
	var err error
	if from.Depth == 1 {
		// One layer is a whole memory, which the kernel can share among machines by itself.
		backend, path = "File", firstMemoryName
		err = m.jail.show(pager.LayerPath(from.Dir, 1), path)
	} else {
		err = m.servePages()
	}
	if err = errors.Join(err, m.jail.show(filepath.Join(from.Dir, stateName), firstStateName)); err == nil {
		err = m.launch(filepath.Join(from.Dir, control.DiskName), guestdir.Dir(m.Guest).Base(m.Base))
	}
	if err != nil {
		return err
	}
	ctx, cancel := context.WithTimeout(m.life, m.Patience)
	defer cancel()
	return m.api.load(ctx, backend, path)
}

func (m *monitor) servePages() error {
	listener, err := net.ListenUnix("unix", &net.UnixAddr{Name: pagesName})
	if err != nil {
		return err
	}
	go func() {
		conn, err := listener.AcceptUnix()
		if listener.Close(); err == nil {
			err = pager.Serve(conn, m.From.Dir)
		}
		if err != nil {
			m.stop(fmt.Errorf("its page server has failed: %w", err))
		}
	}()
	return m.jail.give(pagesName)
}
