package engine_test

import (
	"cmp"
	"os"
	"os/exec"
	"testing"

	"deltabox/golib/driver"
	"deltabox/golib/engine/conformance"
	"deltabox/golib/store"
	"deltabox/golib/sys/testhelper"
	"deltabox/golib/sys/testneeds"
)

func TestMain(m *testing.M) { testhelper.Main(m) }

func openLocal(t *testing.T) driver.Drivers {
	t.Helper()
	drivers, err := store.OpenDrivers(t.TempDir(), testhelper.Path())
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
