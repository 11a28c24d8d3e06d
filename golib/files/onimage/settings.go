// Package onimage prepares sandboxes whose root is a container image. An image is not trusted: its paths
// resolve inside it.
package onimage

import (
	"cmp"
	"os"
	"path"
	"slices"
	"strings"

	"golang.org/x/sys/unix"

	"deltabox/golib/driver"
	"deltabox/golib/files/access"
	"deltabox/golib/files/layout"
	"deltabox/golib/oci"
	"deltabox/golib/sys/accounts"
	"deltabox/golib/sys/fsops"
)

// Settings reads what an image asks for, given the root of its files. user, unless it is empty, takes the place of the image's.
func Settings(image *oci.Image, root int, user string) (settings driver.Settings, err error) {
	settings.Dir = realPath(root, path.Join("/", image.WorkingDir))
	_, errDir := FindPlaces(root, layout.Places{Workspace: settings.Dir}, false) // its links may go round
	if top, _, _ := strings.Cut(settings.Dir[1:], "/"); errDir != nil || slices.Contains([]string{"", "dev", "proc", "sys"}, top) {
		settings.Dir = driver.Workspace
	}
	var home string
	settings.User, home, err = findUser(root, cmp.Or(user, image.User, "0"))
	// Docker takes an entry with no value from its caller's environment, which a sandbox never sees.
	settings.Env = slices.DeleteFunc(slices.Concat([]string{"HOME=" + home}, image.Env), func(entry string) bool {
		return strings.Index(entry, "=") < 1
	})
	return settings, err
}

// realPath resolves the links in as much of an absolute path as exists.
func realPath(root int, name string) string {
	fd, err := access.Root{FD: root}.Open(name, unix.O_RDONLY|unix.O_DIRECTORY, 0)
	if err != nil && name != "/" {
		return path.Join(realPath(root, path.Dir(name)), path.Base(name))
	}
	defer fsops.Close(fd)
	whole, _ := os.Readlink(fsops.ProcPath(fd))
	prefix, _ := os.Readlink(fsops.ProcPath(root))
	return path.Join("/", strings.TrimPrefix(whole, prefix))
}

// findUser takes USER or USER:GROUP.
func findUser(root int, wanted string) (user driver.User, home string, err error) {
	found, err := accounts.Find(func(name string) (*os.File, error) {
		fd, err := access.Root{FD: root}.Open(name, unix.O_RDONLY, 0)
		return os.NewFile(uintptr(fd), name), err
	}, wanted)
	if err == nil {
		err = accounts.CheckIDs(found.UID, found.GID)
	}
	return driver.User{UID: found.UID, GID: found.GID, Groups: found.Groups}, found.Home, err
}
