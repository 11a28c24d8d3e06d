package engine_test

import (
	"cmp"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"testing"

	"deltabox/golib/driver"
	"deltabox/golib/engine/conformance"
	"deltabox/golib/store"
	"deltabox/golib/sys/testneeds"
)

var helper = os.Getenv("DELTABOX_HELPER")

func TestMain(m *testing.M) {
	if err := withHelper(func() { m.Run() }); err != nil {
		fmt.Fprintln(os.Stderr, err)
		os.Exit(1)
	}
}

func withHelper(run func()) error {
	if helper == "" {
		directory, err := os.MkdirTemp("", "deltabox-helper")
		if err != nil {
			return err
		}
		defer os.RemoveAll(directory)
		helper = filepath.Join(directory, "deltabox-helper")
		build := exec.Command("go", "build", "-trimpath", "-buildvcs=false", "-o", helper, "deltabox/golib/cmd/deltabox-helper")
		build.Env = append(os.Environ(), "CGO_ENABLED=0")
		if output, err := build.CombinedOutput(); err != nil {
			return fmt.Errorf("building the helper: %w\n%s", err, output)
		}
	}
	run()
	return nil
}

func openLocal(t *testing.T) driver.Drivers {
	t.Helper()
	drivers, err := store.OpenDrivers(t.TempDir(), helper)
	if err != nil {
		t.Fatal(err)
	}
	return drivers
}

func TestLocalDrivers(t *testing.T) { conformance.Run(t, driver.Fork, openLocal) }

func TestCRIU(t *testing.T) {
	if os.Geteuid() != 0 {
		testneeds.ByDesign(t, "CRIU needs root")
	}
	if _, err := exec.LookPath(cmp.Or(os.Getenv("DELTABOX_CRIU"), "criu")); err != nil {
		testneeds.Missing(t, "%v: `make criu` builds one", err)
	}
	groups := []string{"spare"} // CRIU is slow
	if os.Getenv("DELTABOX_CONFORMANCE") == "all" {
		groups = nil
	}
	conformance.Run(t, driver.CRIU, openLocal, groups...)
}
