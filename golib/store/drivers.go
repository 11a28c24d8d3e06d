package store

import (
	"context"
	"fmt"
	"os"
	"sync/atomic"
	"syscall"

	"deltabox/golib/driver"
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
	"deltabox/golib/wire"
)

// OpenNative gives the native backend of a store, with no state manager.
func OpenNative(storePath, helperPath string) (*native.Backend, error) {
	if err := os.MkdirAll(storePath, 0o700); err != nil {
		return nil, err
	}
	return native.New(func() (driver.Drivers, error) { return OpenDrivers(storePath, helperPath) })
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
	var runDir string
	_, sent, err := procsrpc.Ready.CallForFiles(client, true)
	if err == nil {
		runDir, err = procsrpc.RunDir.Call(client, true)
	}
	if err != nil {
		wire.CloseFiles(sent)
		helper.Stop()
		return driver.Drivers{}, err
	}
	fault.Go(func() {
		if <-helper.Ended(); !stopped.Load() {
			log.Failure(context.Background(), "the helper", fmt.Errorf("it has died, and the processes in the sandboxes of %s with it", storePath))
		}
	}, nil)
	files, processes := files.New(client), procs.New(client, sent[0])
	vault := vault.New(client, files, processes)
	return driver.Drivers{
		Vault:     vault,
		Files:     files,
		Processes: processes,
		Room:      files.Room(storePath),
		RunDir:    runDir,
		Settle: func(ctx context.Context) error {
			if err := processes.Settle(); err != nil {
				return err
			}
			if err := files.Settle(ctx); err != nil {
				return err
			}
			return vault.Settle()
		},
		Died: func() bool {
			if !client.Broken() {
				return false
			}
			helper.Stop()
			return true
		},
		Close: func() error {
			stopped.CompareAndSwap(false, !client.Broken()) // a death is still news
			helper.Stop()
			vault.Close()
			files.Close()
			wire.CloseFiles(sent)
			return nil
		},
	}, nil
}

func environment() (env []string) {
	for _, name := range []string{
		failpoint.Variable, "DELTABOX_TRUST_CRIU_ARCHIVES", "DELTABOX_CRIU", "DELTABOX_CGROUP", "DELTABOX_FILES_DRIVER", "DELTABOX_ALWAYS_BRIDGE_VDSO",
		"PATH", "USER", // PATH leads to CRIU and newuidmap, and USER to the subordinate ids
	} {
		env = append(env, name+"="+hostenv.Get(name))
	}
	return env
}
