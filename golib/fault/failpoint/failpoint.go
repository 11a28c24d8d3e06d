// Package failpoint names the steps at which a test can inject a failure.
//
// It is inert unless DELTABOX_FAILPOINTS names a directory. A file there, named as a point is,
// makes that point fail once: the point removes it.
package failpoint

import (
	"os"
	"sync/atomic"

	"deltabox/golib/fault"
	"deltabox/golib/sys/hostenv"
)

// Variable is the environment variable that names the directory. The helper inherits it.
const Variable = "DELTABOX_FAILPOINTS"

// root stays valid on threads that have entered a sandbox's mount namespace.
var root atomic.Pointer[os.Root]

func init() { ReadVariable() }

// ReadVariable is for the library, whose host may have changed the variable since loading it.
func ReadVariable() {
	opened, _ := os.OpenRoot(hostenv.Get(Variable))
	if earlier := root.Swap(opened); earlier != nil {
		earlier.Close()
	}
}

// Check fails if a test has armed the point. name is a literal, so that tests can list the points.
func Check(name string) error {
	if directory := root.Load(); directory == nil || directory.Remove(name) != nil {
		return nil //nolint:nilerr // no such file means the point is not armed
	}
	return fault.New(fault.Internal, "injected failure at %s", name)
}
