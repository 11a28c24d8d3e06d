// Package store opens the drivers that run sandboxes on this machine's own kernel, through a helper program.
package store

import (
	"context"
	"syscall"

	"deltabox/golib/driver"
	"deltabox/golib/fault"
	"deltabox/golib/fault/failpoint"
	"deltabox/golib/files"
	"deltabox/golib/procs"
	"deltabox/golib/procs/procsrpc"
	"deltabox/golib/sys/child"
	"deltabox/golib/vault"
)

// Open starts a helper for a store. It ends with this process, however that ends.
func Open(storePath, helperPath string, getenv func(string) string) (driver.Drivers, error) {
	helper, err := child.Start(helperPath, []string{"deltabox-helper", "launch", storePath}, environment(getenv), syscall.SysProcAttr{})
	if err != nil {
		return driver.Drivers{}, fault.New(fault.HostUnsupported, "start the DeltaBox helper: %w", err)
	}
	client := helper.Client
	stop := func() error {
		helper.Stop()
		return nil
	}
	if _, err := procsrpc.Ready.Call(client, true); err != nil {
		_ = stop()
		return driver.Drivers{}, err
	}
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

func environment(getenv func(string) string) (env []string) {
	for _, name := range []string{
		failpoint.Variable, "DELTABOX_TRUST_CRIU_ARCHIVES", "DELTABOX_CRIU", "DELTABOX_CGROUP", "DELTABOX_FILES_DRIVER",
		"PATH", "USER", // PATH leads to CRIU and newuidmap, and USER to the subordinate ids
	} {
		env = append(env, name+"="+getenv(name))
	}
	return env
}
