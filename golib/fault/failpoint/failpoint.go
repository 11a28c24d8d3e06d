// Package failpoint names the steps at which a test can inject a failure.
//
// It is inert unless DELTABOX_FAILPOINTS names a directory. A file there, named as a point is,
// makes that point fail once: the point removes it.
package failpoint

import (
	"os"
	"path/filepath"

	"deltabox/golib/fault"
)

// Variable is the environment variable that names the directory. The helper inherits it.
const Variable = "DELTABOX_FAILPOINTS"

var directory = os.Getenv(Variable)

// root stays valid on threads that have entered a sandbox's mount namespace.
var root = func() *os.Root {
	if directory == "" {
		return nil
	}
	opened, err := os.OpenRoot(filepath.Clean(directory))
	if err != nil {
		return nil
	}
	return opened
}()

// Check fails if a test has armed the point. name is a literal, so that tests can list the points.
func Check(name string) error {
	if root == nil || root.Remove(name) != nil {
		return nil //nolint:nilerr // no such file means the point is not armed
	}
	return fault.New(fault.Internal, "injected failure at %s", name)
}
