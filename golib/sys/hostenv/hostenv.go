// Package hostenv reads the host program's environment as it is now.
//
// Go copies the environment when the library is loaded, so os.Getenv misses all that the host has changed since.
package hostenv

import (
	"cmp"
	"os"
	"os/user"
	"strconv"
	"strings"
)

var environ = os.Environ

// Install names the function that lists the host's variables. Call it from an init function.
// A program that is all Go needs none.
func Install(list func() []string) { environ = list }

// All gives each variable as NAME=value.
func All() []string { return environ() }

func lookUp(name string) (string, bool) {
	for _, entry := range environ() {
		if key, value, _ := strings.Cut(entry, "="); key == name {
			return value, true
		}
	}
	return "", false
}

// Get is empty if the variable is not set.
func Get(name string) string {
	value, _ := lookUp(name)
	return value
}

// Home is what a shell or Python makes of "~", which stays as it is if the user has no home.
func Home() string {
	if home, set := lookUp("HOME"); set {
		return cmp.Or(home, "/")
	} else if account, err := user.LookupId(strconv.Itoa(os.Getuid())); err == nil {
		return cmp.Or(account.HomeDir, "/")
	}
	return "~"
}
