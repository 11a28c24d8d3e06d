// Package statedir finds the user's own directory for what DeltaBox keeps.
package statedir

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"

	"golang.org/x/sys/unix"

	"deltabox/golib/fault"
	"deltabox/golib/sys/hostenv"
)

// Shared is where a user with no home gets one.
const Shared = "/var/tmp"

// Find gives deltabox in the XDG state directory, else a private directory in shared. It makes only the second.
func Find(shared string) (string, error) {
	state := hostenv.Get("XDG_STATE_HOME")
	if !filepath.IsAbs(state) {
		state = strings.TrimRight(hostenv.Home(), "/") + "/.local/state"
	}
	// It is not cleaned, since ".." may follow a link.
	if path := strings.TrimSuffix(state, "/") + "/deltabox"; filepath.IsAbs(path) && canMake(path) {
		return path, nil
	}
	return makePrivate(shared)
}

func canMake(path string) bool {
	for path != "/" {
		if _, err := os.Stat(path); err == nil {
			break
		}
		path = path[:max(strings.LastIndexByte(path, '/'), 1)]
	}
	return unix.Faccessat(unix.AT_FDCWD, path, unix.W_OK|unix.X_OK, unix.AT_EACCESS) == nil
}

// makePrivate serves accounts that have no home. Anyone can make a name in the shared directory, so check whose it is.
func makePrivate(shared string) (string, error) {
	path := fmt.Sprintf("%s/deltabox-%d", shared, os.Geteuid())
	var found unix.Stat_t
	err := unix.Mkdir(path, 0o700)
	if err == nil || errors.Is(err, fs.ErrExist) {
		err = unix.Lstat(path, &found)
	}
	if err != nil {
		return "", fault.New(fault.HostUnsupported, "there is no place for the store (%s: %w): set DELTABOX_HOME", path, err)
	}
	if found.Mode&unix.S_IFMT != unix.S_IFDIR || int(found.Uid) != os.Geteuid() || found.Mode&0o077 != 0 {
		return "", fault.New(fault.HostUnsupported, "%s is not this user's private directory: set DELTABOX_HOME", path)
	}
	return path, nil
}
