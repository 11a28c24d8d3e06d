// Package vault is the engine's side of the vault, which holds cold and persisted checkpoints. The helper's side is
// package vaultd.
package vault

import (
	"context"
	"os"
	"sync"
	"time"

	"deltabox/golib/driver"
	"deltabox/golib/fault"
	"deltabox/golib/files"
	"deltabox/golib/files/filesrpc"
	"deltabox/golib/procs"
	"deltabox/golib/vault/vaultrpc"
	"deltabox/golib/wire"
)

const progressInterval = 50 * time.Millisecond

// Vault is a driver.Vault.
type Vault struct {
	client    *wire.Client
	files     *files.Files
	processes *procs.Processes

	mu   sync.Mutex // guards the rest
	pins *os.File   // keeps what the helper holds if that dies
}

// New makes the driver for a helper.
func New(client *wire.Client, files *files.Files, processes *procs.Processes) *Vault {
	return &Vault{client: client, files: files, processes: processes}
}

// Close comes after the helper has ended.
func (v *Vault) Close() {
	v.mu.Lock()
	defer v.mu.Unlock()
	v.pins.Close()
}

func (v *Vault) sharePins() error {
	v.mu.Lock()
	defer v.mu.Unlock()
	if v.pins != nil {
		return nil
	}
	_, files, err := vaultrpc.Pins.CallForFiles(v.client, true)
	if err == nil {
		v.pins = files[0]
	}
	return err
}

// job makes a long call, which ends early with ctx. progress may be nil.
func (v *Vault) job(ctx context.Context, progress driver.Progress, call func(job vaultrpc.ID) error) error {
	id, client := v.processes.NewID(), v.client.For(ctx)
	vaultrpc.BeginJob.Notify(client, id)
	defer vaultrpc.EndJob.Notify(client, id)
	defer context.AfterFunc(ctx, func() { vaultrpc.EndJob.Notify(client, id) })()
	outcome := make(chan error, 1)
	fault.Go(func() { outcome <- call(id) }, func(err error) { outcome <- err })
	for {
		var err error
		ended := false
		select {
		case err = <-outcome:
			ended = true
		case <-time.After(progressInterval):
		}
		if progress != nil {
			if moved, _ := vaultrpc.Progress.Call(client, id); moved.Total > 0 {
				progress(moved.Done, moved.Total)
			}
		}
		if ended {
			return err
		}
	}
}

// identified is a stored checkpoint, or stored processes.
type identified interface{ ID() vaultrpc.ID }

func idOf(stored driver.Stored) vaultrpc.ID {
	if ours, is := stored.(identified); is {
		return ours.ID()
	}
	return 0
}

func (v *Vault) newCheckpoint(fill func(made *storedCheckpoint) error) (driver.StoredCheckpoint, error) {
	made := &storedCheckpoint{vault: v, id: v.processes.NewID()}
	if err := fill(made); err != nil {
		return nil, err
	}
	if err := v.sharePins(); err != nil {
		made.Release()
		return nil, err
	}
	return made, nil
}

// Put gathers a checkpoint.
func (v *Vault) Put(ctx context.Context, metadata driver.Metadata, saved driver.SavedFiles, processes driver.StoredProcesses, state []byte) (driver.StoredCheckpoint, error) {
	return v.newCheckpoint(func(made *storedCheckpoint) error {
		return v.files.Describe(saved, func(files filesrpc.Saved) error {
			return v.job(ctx, nil, func(job vaultrpc.ID) (err error) {
				made.root, err = vaultrpc.Put.Call(v.client.For(ctx), vaultrpc.PutRequest{Job: job, Stored: made.id, Processes: idOf(processes), Metadata: metadata, Files: files, State: state})
				return err
			})
		})
	})
}

// Load reads an archive.
func (v *Vault) Load(ctx context.Context, hostPath string, progress driver.Progress) (stored driver.StoredCheckpoint, metadata driver.Metadata, err error) {
	stored, err = v.newCheckpoint(func(made *storedCheckpoint) error {
		return v.job(ctx, progress, func(job vaultrpc.ID) error {
			loaded, err := vaultrpc.Load.Call(v.client.For(ctx), vaultrpc.ArchiveRequest{Job: job, Stored: made.id, HostPath: hostPath})
			made.root, metadata = loaded.Root, loaded.Metadata
			return err
		})
	})
	return stored, metadata, err
}

// Get holds a persisted checkpoint.
func (v *Vault) Get(checkpoint string) (driver.StoredCheckpoint, error) {
	return v.newCheckpoint(func(made *storedCheckpoint) (err error) {
		made.root, err = vaultrpc.Get.Call(v.client, vaultrpc.GetRequest{Stored: made.id, Checkpoint: checkpoint})
		return err
	})
}

// Adopt holds what a dead helper held.
func (v *Vault) Adopt(orphan driver.StoredCheckpoint) (driver.StoredCheckpoint, error) {
	return v.newCheckpoint(func(made *storedCheckpoint) error {
		made.root = orphan.(*storedCheckpoint).root
		_, err := vaultrpc.Adopt.Call(v.client, vaultrpc.AdoptRequest{Stored: made.id, Root: made.root})
		return err
	})
}

// List lists the persisted checkpoints.
func (v *Vault) List() ([]driver.Metadata, error) { return vaultrpc.List.Call(v.client, true) }

// Named lists those of one name.
func (v *Vault) Named(name string) ([]driver.Metadata, error) {
	return vaultrpc.Named.Call(v.client, name)
}

// Metadata describes one.
func (v *Vault) Metadata(id string) (driver.Metadata, error) {
	return vaultrpc.Metadata.Call(v.client, id)
}

// Remove deletes one's record.
func (v *Vault) Remove(id string) error {
	_, err := vaultrpc.Remove.Call(v.client, id)
	return err
}

// GC frees what nothing needs, once the layers that have been released have gone.
func (v *Vault) GC(ctx context.Context) (int64, error) {
	if err := v.files.AwaitRemovals(ctx); err != nil {
		return 0, err
	}
	return vaultrpc.GC.Call(v.client.For(ctx), true)
}

// IndexBytes estimates the memory of the helper's index.
func (v *Vault) IndexBytes() (int64, error) { return vaultrpc.IndexBytes.Call(v.client, true) }

// Usage measures the vault.
func (v *Vault) Usage(held map[string]driver.Stored) (driver.Usage, error) {
	ids := map[string]vaultrpc.ID{}
	for checkpoint, stored := range held {
		ids[checkpoint] = idOf(stored)
	}
	return vaultrpc.Usage.Call(v.client, ids)
}

// Settle returns once what was released has been freed.
func (v *Vault) Settle() error {
	_, err := vaultrpc.Settle.Call(v.client, true)
	return err
}
