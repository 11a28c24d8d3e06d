// Package vaultdriver is the engine's half of the vault. The helper's half is package keeping.
package vaultdriver

import (
	"context"
	"os"
	"time"

	"deltabox/golib/driver"
	"deltabox/golib/fault"
	"deltabox/golib/layers"
	"deltabox/golib/layers/plan"
	"deltabox/golib/procdriver"
	"deltabox/golib/vaultdriver/protocol"
	"deltabox/golib/wire"
)

const progressInterval = 50 * time.Millisecond

// Vault is a driver.Vault.
type Vault struct {
	client    *wire.Client
	files     *layers.Files
	processes *procdriver.Processes
}

// New makes the driver for a helper.
func New(client *wire.Client, files *layers.Files, processes *procdriver.Processes) *Vault {
	return &Vault{client, files, processes}
}

// job makes a long call, which ends early with ctx. progress may be nil.
func (v *Vault) job(ctx context.Context, progress driver.Progress, call func(job protocol.ID) error) error {
	id := v.processes.NewID()
	protocol.BeginJob.Notify(v.client, id)
	defer protocol.EndJob.Notify(v.client, id)
	defer context.AfterFunc(ctx, func() { protocol.EndJob.Notify(v.client, id) })()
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
			if moved, _ := protocol.Progress.Call(v.client, id); moved.Total > 0 {
				progress(moved.Done, moved.Total)
			}
		}
		if ended {
			return err
		}
	}
}

// identified is an entry or a cold image.
type identified interface{ ID() protocol.ID }

func idOf(stored driver.Stored) protocol.ID {
	if ours, is := stored.(identified); is {
		return ours.ID()
	}
	return 0
}

func (v *Vault) newEntry(fill func(id protocol.ID) error) (driver.Entry, error) {
	made := &entry{v, v.processes.NewID()}
	if err := fill(made.id); err != nil {
		return nil, err
	}
	return made, nil
}

// Put gathers a checkpoint.
func (v *Vault) Put(ctx context.Context, label driver.Label, snapshot driver.Snapshot, image driver.ColdImage, state []byte) (driver.Entry, error) {
	return v.newEntry(func(id protocol.ID) error {
		return v.files.Describe(snapshot, func(files plan.Saved) error {
			return v.job(ctx, nil, func(job protocol.ID) error {
				_, err := protocol.Put.Call(v.client, protocol.PutRequest{Job: job, Entry: id, Image: idOf(image), Label: label, Files: files, State: state})
				return err
			})
		})
	})
}

// Import reads an archive.
func (v *Vault) Import(ctx context.Context, hostPath string, progress driver.Progress) (made driver.Entry, label driver.Label, err error) {
	made, err = v.newEntry(func(id protocol.ID) error {
		return v.job(ctx, progress, func(job protocol.ID) (err error) {
			label, err = protocol.Import.Call(v.client, protocol.ArchiveRequest{Job: job, Entry: id, HostPath: hostPath})
			return err
		})
	})
	return made, label, err
}

// Get holds a persisted checkpoint.
func (v *Vault) Get(checkpoint string) (driver.Entry, error) {
	return v.newEntry(func(id protocol.ID) error {
		_, err := protocol.Get.Call(v.client, protocol.GetRequest{Entry: id, Checkpoint: checkpoint})
		return err
	})
}

// Labels lists the persisted checkpoints.
func (v *Vault) Labels() ([]driver.Label, error) { return protocol.Labels.Call(v.client, true) }

// Label describes one.
func (v *Vault) Label(id string) (driver.Label, error) { return protocol.Label.Call(v.client, id) }

// Remove deletes one's record.
func (v *Vault) Remove(id string) error {
	_, err := protocol.Remove.Call(v.client, id)
	return err
}

// Collect frees what nothing needs, once the layers that have been released have gone.
func (v *Vault) Collect(ctx context.Context) (int64, error) {
	if err := v.files.AwaitRemovals(ctx); err != nil {
		return 0, err
	}
	return protocol.Collect.Call(v.client, true)
}

// IndexBytes estimates the memory of the helper's index.
func (v *Vault) IndexBytes() (int64, error) { return protocol.IndexBytes.Call(v.client, true) }

// Usage measures the vault.
func (v *Vault) Usage(held map[string]driver.Stored) (driver.Usage, error) {
	ids := map[string]protocol.ID{}
	for checkpoint, stored := range held {
		ids[checkpoint] = idOf(stored)
	}
	return protocol.Usage.Call(v.client, ids)
}

// Settle returns once what was released has been collected.
func (v *Vault) Settle() error {
	_, err := protocol.Settle.Call(v.client, true)
	return err
}

type entry struct {
	vault *Vault
	id    protocol.ID
}

func (e *entry) ID() protocol.ID { return e.id }

func (e *entry) Release() { protocol.Release.Notify(e.vault.client, e.id) }

func (e *entry) Persist(label driver.Label) error {
	_, err := protocol.Persist.Call(e.vault.client, protocol.PersistRequest{Entry: e.id, Label: label})
	return err
}

func (e *entry) Export(ctx context.Context, hostPath string, progress driver.Progress) error {
	return e.vault.job(ctx, progress, func(job protocol.ID) error {
		_, err := protocol.Export.Call(e.vault.client, protocol.ArchiveRequest{Job: job, Entry: e.id, HostPath: hostPath})
		return err
	})
}

func (e *entry) Open(ctx context.Context) (driver.Snapshot, driver.ColdImage, []byte, error) {
	v := e.vault
	outline, err := protocol.Inspect.Call(v.client, e.id)
	if err != nil {
		return nil, nil, nil, err
	}
	home, _ := os.UserHomeDir()
	snapshot, err := v.files.Revive(outline.Files, func(files plan.Saved) (places []int, err error) {
		err = v.job(ctx, nil, func(job protocol.ID) (err error) {
			places, err = protocol.UnpackFiles.Call(v.client, protocol.UnpackFilesRequest{Job: job, Entry: e.id, Files: files, Home: home})
			return err
		})
		return places, err
	})
	if err != nil {
		return nil, nil, nil, err
	}
	view := v.files.Mount(snapshot)
	defer view.Close()
	id := v.processes.NewID()
	if _, err := protocol.UnpackImage.Call(v.client, protocol.UnpackImageRequest{Entry: e.id, Image: id, View: view.ID()}); err != nil {
		snapshot.Release()
		return nil, nil, nil, err
	}
	return snapshot, v.processes.Cold(id), outline.State, nil
}
