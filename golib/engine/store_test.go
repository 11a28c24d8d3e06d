package engine_test

import (
	"os"
	"path/filepath"
	"testing"

	"deltabox/golib/api/call"
	"deltabox/golib/driver"
	"deltabox/golib/engine"
	"deltabox/golib/engine/session"
	"deltabox/golib/fault"
	"deltabox/golib/store"
)

func await[T any](t *testing.T, c *call.Call) T {
	t.Helper()
	value, err := c.Await()
	if err != nil {
		t.Fatal(err)
	}
	typed, _ := value.(T)
	return typed
}

func TestStoreIsSharedAndOutlivesItsDrivers(t *testing.T) {
	state := t.TempDir()
	var opened []driver.Drivers
	options := engine.StoreOptions{
		Getenv: func(name string) string { return map[string]string{"XDG_STATE_HOME": state}[name] },
		Memory: 12345,
		OpenDrivers: func(path string) (driver.Drivers, error) {
			drivers, err := store.Open(path, helper, os.Getenv)
			opened = append(opened, drivers)
			return drivers, err
		},
	}
	var stores engine.Stores
	store := await[*engine.Store](t, stores.Open(options))
	defer store.Close()

	options.Path, options.Memory = filepath.Join(state, "link"), 0
	if err := os.Symlink("deltabox", options.Path); err != nil {
		t.Fatal(err)
	}
	if again := await[*engine.Store](t, stores.Open(options)); again != store || len(opened) != 1 {
		t.Fatalf("%s and %s are two stores", store.Path, again.Path)
	}

	old := await[engine.Sandboxes](t, store.OpenSandbox(engine.Options{}))[0]
	if err := opened[0].Close(); err != nil {
		t.Fatal(err)
	}
	if _, err := old.Run(session.Command{Text: "true"}).Await(); !fault.Is(err, fault.SandboxClosed) {
		t.Fatalf("a sandbox without drivers gave %v", err)
	}
	fresh := await[engine.Sandboxes](t, store.OpenSandbox(engine.Options{}))[0]
	result := await[*session.Result](t, fresh.Run(session.Command{Text: "echo new"}))
	if budget := store.Engine().Stats().MemoryBudget; string(result.Stdout) != "new\n" || budget != 12345 {
		t.Fatalf("got %q and a budget of %d", result.Stdout, budget)
	}
}
