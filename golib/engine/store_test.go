package engine_test

import (
	"os"
	"path/filepath"
	"testing"

	"deltabox/golib/api"
	"deltabox/golib/api/call"
	"deltabox/golib/driver"
	"deltabox/golib/fault"
	"deltabox/golib/store"
	"deltabox/golib/sys/testhelper"
)

func await[T any](t *testing.T, c *call.Call[T]) T {
	t.Helper()
	value, err := c.Await()
	if err != nil {
		t.Fatal(err)
	}
	return value
}

func TestStoreIsSharedAndOutlivesItsDrivers(t *testing.T) {
	state := t.TempDir()
	t.Setenv("DELTABOX_HOME", "")
	t.Setenv("XDG_STATE_HOME", state)
	var opened []driver.Drivers
	library := store.NewLibrary(testhelper.Path())
	library.OpenDrivers = func(path, helper string) (driver.Drivers, error) {
		drivers, err := store.OpenDrivers(path, helper)
		opened = append(opened, drivers)
		return drivers, err
	}
	first := await(t, library.OpenStore(api.StoreOptions{Memory: 12345}))
	defer func() { await(t, first.Store.Close()) }()

	link := filepath.Join(state, "link")
	if err := os.Symlink("deltabox", link); err != nil {
		t.Fatal(err)
	}
	if again := await(t, library.OpenStore(api.StoreOptions{Path: link})); again != first || len(opened) != 1 {
		t.Fatalf("%s and %s are two stores", first.Path, again.Path)
	}

	old := await(t, first.Store.OpenSandbox(api.SandboxOptions{})).Sandboxes[0]
	lost := await(t, old.Checkpoint("lost")).Checkpoint
	if err := opened[0].Close(); err != nil {
		t.Fatal(err)
	}
	if _, err := old.Run("true", api.RunOptions{}).Await(); !fault.Is(err, fault.SandboxClosed) {
		t.Fatalf("a sandbox without drivers gave %v", err)
	}
	fresh := await(t, first.Store.OpenSandbox(api.SandboxOptions{})).Sandboxes[0]
	result := await(t, fresh.Run("echo new", api.RunOptions{}))
	if stats, _ := first.Store.Stats(); string(result.Stdout) != "new\n" || stats.MemoryBudget != 12345 || stats.Checkpoints != 0 {
		t.Fatalf("got %q and %+v", result.Stdout, stats)
	}
	if _, err := fresh.Rollback(lost).Await(); !fault.Is(err, fault.CheckpointNotFound) {
		t.Fatalf("a checkpoint of the dead drivers gave %v", err)
	}
}
