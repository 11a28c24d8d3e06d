// Package hostenv reads the host program's environment as it is now.
//
// Go copies the environment when the library is loaded, so os.Getenv misses all that the host has changed since.
package hostenv

import (
	"os"
	"strings"
)

var environ = os.Environ

// Install names the function that lists the host's variables. Call it from an init function.
// A program that is all Go needs none.
func Install(list func() []string) { environ = list }

// All gives each variable as NAME=value.
func All() []string { return environ() }

// Get is empty if the variable is not set.
func Get(name string) string {
	for _, entry := range environ() {
		if key, value, _ := strings.Cut(entry, "="); key == name {
			return value
		}
	}
	return ""
}
