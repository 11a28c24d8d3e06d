package store

import (
	"context"
	"fmt"
	"os"
	"sync/atomic"
	"syscall"

	"deltabox/golib/driver"
	"deltabox/golib/engine/backend"
	"deltabox/golib/engine/native"
	"deltabox/golib/fault"
	"deltabox/golib/fault/failpoint"
	"deltabox/golib/files"
	"deltabox/golib/log"
	"deltabox/golib/procs"
	"deltabox/golib/procs/procsrpc"
	"deltabox/golib/sys/child"
	"deltabox/golib/sys/hostenv"
	"deltabox/golib/vault"
)

// OpenNative gives the native backend of a store, with no state manager.
func OpenNative(storePath, helperPath string) (backend.Backend, error) {
	if err := os.MkdirAll(storePath, 0o700); err != nil {
		return nil, err
	}
	drivers, err := OpenDrivers(storePath, helperPath)
	if err != nil {
		return nil, err
	}
	return native.New(drivers), nil
}

// OpenDrivers starts a helper for a store. It ends with this process, however that ends.
func OpenDrivers(storePath, helperPath string) (driver.Drivers, error) {
	failpoint.ReadVariable()
	helper, err := child.Start(helperPath, []string{"deltabox-helper", "launch", storePath}, environment(), syscall.SysProcAttr{})
	if err != nil {
		return driver.Drivers{}, fault.New(fault.HostUnsupported, "start the DeltaBox helper: %w", err)
	}
	client := helper.Client
	var stopped atomic.Bool
	stop := func() error {
		stopped.Store(true)
		helper.Stop()
		return nil
	}
	if _, err := procsrpc.Ready.Call(client, true); err != nil {
		_ = stop()
		return driver.Drivers{}, err
	}
	fault.Go(func() {
		if <-helper.Ended(); !stopped.Load() {
			log.Failure(context.Background(), "the helper", fmt.Errorf("it has died, and the sandboxes of %s with it", storePath))
		}
	}, nil)
	files, processes := files.New(client), procs.New(client)
	vault := vault.New(client, files, processes)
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

func environment() (env []string) {
	for _, name := range []string{
		failpoint.Variable, "DELTABOX_TRUST_CRIU_ARCHIVES", "DELTABOX_CRIU", "DELTABOX_CGROUP", "DELTABOX_FILES_DRIVER",
		"PATH", "USER", // PATH leads to CRIU and newuidmap, and USER to the subordinate ids
	} {
		env = append(env, name+"="+hostenv.Get(name))
	}
	return env
}
