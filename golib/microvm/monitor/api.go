package monitor

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"os"
	"strconv"
	"time"

	firecracker "github.com/firecracker-microvm/firecracker-go-sdk"
	"github.com/firecracker-microvm/firecracker-go-sdk/client/models"
	"github.com/sirupsen/logrus"

	"deltabox/golib/microvm/control"
)

// The names in a jail.
const (
	apiName, vsockName, pagesName   = "api.sock", "vsock.sock", "pages.sock"
	kernelName, initrdName          = "vmlinux", "initrd"
	baseName, diskName              = "base", "disk"
	stateName, memoryName           = "state", "memory"
	firstStateName, firstMemoryName = "first-state", "first-memory"
	kernelOptions, guestCID         = "console=ttyS0 quiet reboot=k panic=-1", 3
)

// api is Firecracker's.
type api struct{ client *firecracker.Client }

// connect waits for Firecracker to listen.
func connect(ctx context.Context, patience time.Duration) (*api, error) {
	// The SDK has no other way to set it.
	_ = os.Setenv("FIRECRACKER_GO_SDK_REQUEST_TIMEOUT_MILLISECONDS", strconv.FormatInt(patience.Milliseconds(), 10))
	ctx, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	for {
		conn, err := net.Dial("unix", apiName)
		if err == nil {
			conn.Close()
			return &api{firecracker.NewClient(apiName, logrus.NewEntry(logrus.New()), false)}, nil
		} else if ctx.Err() != nil {
			return nil, err
		}
		time.Sleep(500 * time.Microsecond)
	}
}

func failureOf[T any](_ T, err error) error { return err }

// boot gives the machine no network device. The guest finds its disks in this order.
func (a *api) boot(ctx context.Context, shape control.Shape) error {
	drive := func(name string, readOnly bool) error {
		return failureOf(a.client.PutGuestDriveByID(ctx, name, &models.Drive{
			DriveID: &name, PathOnHost: &name, IsReadOnly: &readOnly, IsRootDevice: firecracker.Bool(false),
		}))
	}
	err := errors.Join(
		failureOf(a.client.PutMachineConfiguration(ctx, &models.MachineConfiguration{
			MemSizeMib: &shape.MemoryMiB, VcpuCount: &shape.CPUs, TrackDirtyPages: true,
		})),
		failureOf(a.client.PutGuestBootSource(ctx, &models.BootSource{
			KernelImagePath: firecracker.String(kernelName), InitrdPath: initrdName, BootArgs: kernelOptions,
		})),
		drive(baseName, true),
		drive(diskName, false),
		failureOf(a.client.PutGuestVsock(ctx, &models.Vsock{GuestCid: firecracker.Int64(guestCID), UdsPath: firecracker.String(vsockName)})),
	)
	if err != nil {
		return err
	}
	start := &models.InstanceActionInfo{ActionType: firecracker.String(models.InstanceActionInfoActionTypeInstanceStart)}
	return failureOf(a.client.CreateSyncAction(ctx, start))
}

func (a *api) setState(ctx context.Context, state string) error {
	return failureOf(a.client.PatchVM(ctx, &models.VM{State: &state}))
}

func (a *api) saveDiff(ctx context.Context) error {
	return failureOf(a.client.CreateSnapshot(ctx, &models.SnapshotCreateParams{
		SnapshotType: models.SnapshotCreateParamsSnapshotTypeDiff,
		SnapshotPath: firecracker.String(stateName), MemFilePath: firecracker.String(memoryName),
	}))
}

// load restores and resumes the machine. The SDK's own request has no backend for the memory.
func (a *api) load(ctx context.Context, backend, path string) error {
	body, err := json.Marshal(map[string]any{
		"snapshot_path": firstStateName, "mem_backend": map[string]string{"backend_type": backend, "backend_path": path},
		"track_dirty_pages": true, "resume_vm": true,
	})
	if err != nil {
		return err
	}
	request, err := http.NewRequestWithContext(ctx, http.MethodPut, "http://localhost/snapshot/load", bytes.NewReader(body))
	if err != nil {
		return err
	}
	request.Header.Set("Content-Type", "application/json")
	transport := &http.Transport{DialContext: func(context.Context, string, string) (net.Conn, error) { return net.Dial("unix", apiName) }}
	defer transport.CloseIdleConnections()
	response, err := transport.RoundTrip(request)
	if err != nil {
		return err
	}
	defer response.Body.Close()
	if response.StatusCode != http.StatusNoContent {
		complaint, _ := io.ReadAll(io.LimitReader(response.Body, consoleBytes))
		return fmt.Errorf("load the snapshot: %s", complaint)
	}
	return nil
}
