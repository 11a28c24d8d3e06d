package vault

import (
	"context"

	"deltabox/golib/driver"
	"deltabox/golib/files/filesrpc"
	"deltabox/golib/sys/hostenv"
	"deltabox/golib/vault/blocks"
	"deltabox/golib/vault/vaultrpc"
)

// storedCheckpoint is a driver.StoredCheckpoint.
type storedCheckpoint struct {
	vault *Vault
	id    vaultrpc.ID
	root  blocks.Ref
}

func (c *storedCheckpoint) ID() vaultrpc.ID { return c.id }

func (c *storedCheckpoint) Release() { vaultrpc.Release.Notify(c.vault.client, c.id) }

func (c *storedCheckpoint) Persist(metadata driver.Metadata) error {
	_, err := vaultrpc.Persist.Call(c.vault.client, vaultrpc.PersistRequest{Stored: c.id, Metadata: metadata})
	return err
}

func (c *storedCheckpoint) Save(ctx context.Context, hostPath string, progress driver.Progress) error {
	return c.vault.job(ctx, progress, func(job vaultrpc.ID) error {
		_, err := vaultrpc.Save.Call(c.vault.client.For(ctx), vaultrpc.ArchiveRequest{Job: job, Stored: c.id, HostPath: hostPath})
		return err
	})
}

func (c *storedCheckpoint) OpenFiles(ctx context.Context) (driver.SavedFiles, []byte, error) {
	v := c.vault
	outline, err := vaultrpc.Inspect.Call(v.client.For(ctx), c.id)
	if err != nil {
		return nil, nil, err
	}
	home := hostenv.Get("HOME")
	saved, err := v.files.Unpack(outline.Files, func(files filesrpc.Saved) (places []int, err error) {
		err = v.job(ctx, nil, func(job vaultrpc.ID) (err error) {
			places, err = vaultrpc.UnpackFiles.Call(v.client.For(ctx), vaultrpc.UnpackFilesRequest{Job: job, Stored: c.id, Files: files, Home: home})
			return err
		})
		return places, err
	})
	return saved, outline.State, err
}

func (c *storedCheckpoint) RoomToOpen(ctx context.Context) (need driver.Need, _ error) {
	v := c.vault
	outline, err := vaultrpc.Inspect.Call(v.client.For(ctx), c.id)
	if err != nil {
		return need, err
	}
	v.files.MarkNew(&outline.Files)
	err = v.job(ctx, nil, func(job vaultrpc.ID) (err error) {
		need, err = vaultrpc.RoomToUnpack.Call(v.client.For(ctx), vaultrpc.UnpackFilesRequest{Job: job, Stored: c.id, Files: outline.Files})
		return err
	})
	return need, err
}

func (c *storedCheckpoint) OpenProcesses(ctx context.Context, saved driver.SavedFiles) (driver.StoredProcesses, error) {
	v := c.vault
	view := v.files.Mount(ctx, saved)
	defer view.Close()
	id := v.processes.NewID()
	if _, err := vaultrpc.UnpackProcesses.Call(v.client.For(ctx), vaultrpc.UnpackProcessesRequest{Stored: c.id, Processes: id, View: view.ID()}); err != nil {
		return nil, err
	}
	return v.processes.Stored(id), nil
}
