// Package location finds the directory of the store that is used when the caller names none.
package location

import (
	"deltabox/golib/sys/hostenv"
	"deltabox/golib/sys/statedir"
)

// Default gives $DELTABOX_HOME, else the user's state directory.
func Default() (string, error) { return find(statedir.Shared) }

func find(shared string) (string, error) {
	if chosen := hostenv.Get("DELTABOX_HOME"); chosen != "" {
		return chosen, nil
	}
	return statedir.Find(shared)
}
