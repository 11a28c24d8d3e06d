package backend

import (
	"path/filepath"
	"slices"

	"deltabox/golib/api"
	"deltabox/golib/driver"
	"deltabox/golib/fault"
)

// maxMounts bounds what each restore has to mount.
const maxMounts = 256

// CheckOptions refuses options that do not fit together.
func CheckOptions(o api.SandboxOptions) error {
	for _, path := range append([]string{o.Python, o.InstallPrefix}, o.HostPaths...) {
		if path != "" && !filepath.IsAbs(path) {
			return fault.New(fault.InvalidArgument, "%q is not an absolute path", path)
		}
	}
	if err := checkPlaces(o); err != nil {
		return err
	}
	switch {
	case !slices.Contains([]driver.Engine{"", driver.Auto, driver.Fork, driver.CRIU}, driver.Engine(o.Engine)):
		return fault.New(fault.InvalidArgument, `the engine must be "auto", "fork" or "criu", not %q`, o.Engine)
	case min(o.Memory, o.PIDs, o.Disk, o.CPUs) < 0:
		return fault.New(fault.InvalidArgument, "a limit cannot be negative")
	case o.Image == "" && o.User != "":
		return fault.New(fault.InvalidArgument, "a user needs an image: other sandboxes run as their root")
	case o.Image != "" && (len(o.HostPaths) > 0 || o.InstallPrefix != ""):
		return fault.New(fault.InvalidArgument, "a sandbox on an image shows no path of the host")
	}
	return nil
}

// checkPlaces finds what is wrong with the workdir and the mounts, whatever files the sandbox has.
func checkPlaces(o api.SandboxOptions) error {
	if o.Workdir != "" && !filepath.IsAbs(o.Workdir) {
		return fault.New(fault.InvalidArgument, "the workdir %q is not an absolute path", o.Workdir)
	} else if filepath.Clean(o.Workdir) == "/" {
		return fault.New(fault.InvalidArgument, "the workdir cannot be %s: that is the sandbox's root", o.Workdir)
	}
	if len(o.Mounts) > maxMounts {
		return fault.New(fault.InvalidArgument, "a sandbox can have %d mounts, not %d", maxMounts, len(o.Mounts))
	}
	seen := map[string]bool{}
	for _, mount := range o.Mounts {
		switch place := filepath.Clean(mount.Path); {
		case !filepath.IsAbs(place):
			return fault.New(fault.InvalidArgument, "the mount point %q is not an absolute path", mount.Path)
		case seen[place]:
			return fault.New(fault.InvalidArgument, "the mount point %s is given twice", place)
		default:
			seen[place] = true
		}
	}
	return nil
}

// LimitsOf gathers them from the options.
func LimitsOf(o api.SandboxOptions) driver.Limits {
	return driver.Limits{Memory: o.Memory, PIDs: o.PIDs, Disk: o.Disk, CPUs: o.CPUs}
}
