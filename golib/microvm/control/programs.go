package control

import (
	"os"
	"path/filepath"

	"golang.org/x/sys/unix"

	"deltabox/golib/fault"
	"deltabox/golib/sys/hostenv"
)

// FindPrograms gives Firecracker, and its jailer if there is one and this is root, whom it needs.
func FindPrograms() (firecracker, jailer string, err error) {
	dirs := filepath.SplitList(hostenv.Get("PATH"))
	if firecracker, err = find("firecracker", "DELTABOX_FIRECRACKER", dirs); err != nil {
		return "", "", err
	} else if firecracker == "" {
		return "", "", fault.New(fault.HostUnsupported, "a microVM needs Firecracker: put it on PATH, or name it in DELTABOX_FIRECRACKER")
	}
	if os.Geteuid() == 0 && hostenv.Get("DELTABOX_JAILER") != "none" {
		jailer, err = find("jailer", "DELTABOX_JAILER", append([]string{filepath.Dir(firecracker)}, dirs...))
	}
	return firecracker, jailer, err
}

// find gives a path with no link in it, since the jailer names a directory after that.
func find(name, variable string, dirs []string) (string, error) {
	resolve := func(path string) (string, error) {
		path, err := filepath.Abs(path)
		if err == nil {
			err = unix.Access(path, unix.X_OK)
		}
		if err != nil {
			return "", err
		}
		return filepath.EvalSymlinks(path)
	}
	if named := hostenv.Get(variable); named != "" {
		path, err := resolve(named)
		if err != nil {
			return "", fault.New(fault.HostUnsupported, "%s names %s, which cannot be run: %w", variable, named, err)
		}
		return path, nil
	}
	for _, dir := range dirs {
		if path, err := resolve(filepath.Join(dir, name)); err == nil && filepath.IsAbs(dir) {
			return path, nil
		}
	}
	return "", nil
}
