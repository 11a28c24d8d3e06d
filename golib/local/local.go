// Package local opens the drivers that run sandboxes on this machine's own kernel, through a helper program.
package local

import (
	"context"
	"errors"
	"fmt"
	"os"
	"sync"
	"syscall"

	"golang.org/x/sys/unix"

	"deltabox/golib/driver"
	"deltabox/golib/failpoint"
	"deltabox/golib/fault"
	"deltabox/golib/layers"
	"deltabox/golib/procdriver"
	"deltabox/golib/procdriver/protocol"
	"deltabox/golib/vaultdriver"
	"deltabox/golib/wire"
)

// Open starts a helper for a store. It ends with this process, however that ends.
func Open(storePath, helperPath string) (driver.Drivers, error) {
	client, helper, err := start(storePath, helperPath)
	if err != nil {
		return driver.Drivers{}, err
	}
	ended := make(chan struct{})
	fault.Go(func() {
		defer close(ended)
		_, _ = helper.Wait() // it fails if the host ignores SIGCHLD or reaps for us, but only once the helper has ended
	}, nil)
	stop := sync.OnceValue(func() error {
		client.Close()
		<-ended
		return nil
	})
	if _, err := protocol.Ready.Call(client, true); err != nil {
		_ = stop()
		return driver.Drivers{}, err
	}
	files, processes := layers.New(client), procdriver.New(client)
	vault := vaultdriver.New(client, files, processes)
	return driver.Drivers{
		Vault:     vault,
		Files:     files,
		Processes: processes,
		Settle: func(ctx context.Context) error {
			if err := processes.Settle(); err != nil {
				return err
			}
			if err := files.Settle(ctx); err != nil {
				return err
			}
			return vault.Settle()
		},
		Close: stop,
	}, nil
}

func start(storePath, helperPath string) (*wire.Client, *os.Process, error) {
	pair, err := unix.Socketpair(unix.AF_UNIX, unix.SOCK_STREAM|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		return nil, nil, fmt.Errorf("make the helper's socket: %w", err)
	}
	theirs := os.NewFile(uintptr(pair[1]), "helper")
	defer theirs.Close()
	client, err := wire.NewClient(os.NewFile(uintptr(pair[0]), "helper"))
	if err != nil {
		return nil, nil, err
	}
	helper, err := execute(storePath, helperPath, theirs)
	if err != nil {
		client.Close()
		return nil, nil, fault.New(fault.HostUnsupported, "start the DeltaBox helper: %w", err)
	}
	return client, helper, nil
}

func execute(storePath, helperPath string, socket *os.File) (*os.Process, error) {
	// A child of the host's fork() keeps the socket open, so the helper watches the host as well.
	pidfd, err := unix.PidfdOpen(os.Getpid(), 0)
	if errors.Is(err, unix.ENOSYS) {
		return nil, errors.New("Linux 5.15 or later is needed") //nolint:staticcheck // a name
	} else if err != nil {
		return nil, err
	}
	host := os.NewFile(uintptr(pidfd), "host")
	defer host.Close()
	null, err := os.OpenFile(os.DevNull, os.O_RDWR, 0)
	if err != nil {
		return nil, err
	}
	defer null.Close()
	stderr := os.Stderr
	if _, err := stderr.Stat(); err != nil {
		stderr = null
	}
	return os.StartProcess(helperPath, []string{"deltabox-helper", "launch", storePath}, &os.ProcAttr{
		Env:   inherited(failpoint.Variable, "DELTABOX_TRUST_CRIU_ARCHIVES", "DELTABOX_CRIU", "PATH"), // PATH leads to CRIU
		Files: []*os.File{null, null, stderr, socket, host},
		// Jupyter's Stop button, and a terminal's Ctrl-C, signal the host's whole process group.
		Sys: &syscall.SysProcAttr{Setsid: true},
	})
}

func inherited(names ...string) (env []string) {
	for _, name := range names {
		env = append(env, name+"="+os.Getenv(name))
	}
	return env
}
