package backend

import (
	"path/filepath"
	"slices"

	"deltabox/golib/api"
	"deltabox/golib/driver"
	"deltabox/golib/fault"
)

// CheckOptions refuses options that do not fit together.
func CheckOptions(o api.SandboxOptions) error {
	for _, path := range append([]string{o.Python, o.InstallPrefix}, o.HostPaths...) {
		if path != "" && !filepath.IsAbs(path) {
			return fault.New(fault.InvalidArgument, "%q is not an absolute path", path)
		}
	}
	switch {
	case !slices.Contains([]driver.Engine{"", driver.Auto, driver.Fork, driver.CRIU}, driver.Engine(o.Engine)):
		return fault.New(fault.InvalidArgument, `the engine must be "auto", "fork" or "criu", not %q`, o.Engine)
	case min(o.Memory, o.PIDs, o.Disk) < 0:
		return fault.New(fault.InvalidArgument, "a limit cannot be negative")
	case o.Image == "" && o.User != "":
		return fault.New(fault.InvalidArgument, "a user needs an image: other sandboxes run as their root")
	case o.Image != "" && (len(o.HostPaths) > 0 || o.InstallPrefix != ""):
		return fault.New(fault.InvalidArgument, "a sandbox on an image shows no path of the host")
	}
	return nil
}

// LimitsOf gathers them from the options.
func LimitsOf(o api.SandboxOptions) driver.Limits {
	return driver.Limits{Memory: o.Memory, PIDs: o.PIDs, Disk: o.Disk}
}
