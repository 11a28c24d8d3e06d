// Package testneeds is how a test ends when it cannot run. Tests never call Skip themselves,
// so that CI, which sets CI=true, cannot pass by leaving one out.
package testneeds

import (
	"os"
	"testing"
)

// Missing ends a test for which this machine lacks something that CI has: a program, or a feature of the kernel.
// It skips the test, but fails it in CI.
func Missing(t testing.TB, format string, args ...any) {
	t.Helper()
	if os.Getenv("CI") == "true" {
		t.Fatalf("CI may not skip this test: "+format, args...)
	}
	t.Skipf(format, args...)
}

// ByDesign skips a test that is not meant for this setting: it needs another user, rare hardware or the guest.
func ByDesign(t testing.TB, format string, args ...any) {
	t.Helper()
	t.Skipf("by design: "+format, args...)
}
