// Package layout decides what a sandbox sees of the host, and builds the directories under its first layer.
package layout

import (
	"cmp"
	"maps"
	"os"
	"path"
	"slices"
	"strings"

	"golang.org/x/sys/unix"

	"deltabox/golib/driver"
	"deltabox/golib/fault"
	"deltabox/golib/files/installed"
	"deltabox/golib/sys/fsops"
	"deltabox/golib/sys/ids"
)

// prefixParts is what is shown of a Python prefix that is too wide to show whole, such as a home directory.
var prefixParts = []string{"bin", "lib", "lib64", "include", "pyvenv.cfg"}

// Kind is how a host directory is shown.
type Kind int

// The kinds.
const (
	Overlaid Kind = iota // writable, with a stack of its own
	ReadOnly
	Masked // hidden under the root overlay's own directory of that path
)

// Mount is a host directory, at the same path inside.
type Mount struct {
	Path string
	Kind Kind
	// Frozen, unless it is nil, is what an overlaid one has a copy of, in place of the host's files.
	Frozen *installed.Selection
}

// Layout is what a sandbox sees of the host.
type Layout struct {
	Mounts []Mount // parents first
	Places
	// The root must have these, by absolute path.
	dirs, files []string
	links       map[string]string
}

// Host is what a layout depends on, besides the host's directories.
type Host struct {
	Home string
	// Own is the store and the pool of frozen copies, without links.
	Own []string
	// CanOverlay reports whether the kernel takes a directory as a lower layer.
	CanOverlay func(dir string) bool

	workspace string
}

// Wanted is what to show besides the system directories. A path that does not exist is left out.
type Wanted struct {
	// Live paths show as the host has them at each moment.
	Live []string
	// Frozen ones are a Python's, and are copied. Rewritten is as in installed.Selection.
	Frozen    []string
	Rewritten map[string]string
	// InstallPrefix is frozen too, if that is what it takes to make it writable.
	InstallPrefix string
	// Places may have links in them.
	Places

	// A stored base also has copies that exist already, and directories that its layers need as volumes.
	Copies  []installed.Selection
	Volumes []string
}

// Within reports whether name is dir or lies under it.
func Within(name, dir string) bool { return installed.Within(name, dir) }

// New lays out the system directories and what is wanted.
func New(host Host, wanted Wanted) (*Layout, error) {
	l := &Layout{links: map[string]string{}}
	unrecorded := &Layout{links: map[string]string{}}
	host.Home, wanted.InstallPrefix = unrecorded.resolve(host.Home), unrecorded.resolve(wanted.InstallPrefix)
	host.workspace = cmp.Or(wanted.Workspace, driver.Workspace)
	if err := l.addLive(host, wanted.Live); err != nil {
		return nil, err
	}
	if err := l.addFrozen(host, wanted); err != nil {
		return nil, err
	}
	if err := l.addPlaces(host, wanted.Places); err != nil {
		return nil, err
	}
	slices.SortFunc(l.Mounts, func(a, b Mount) int { return strings.Compare(a.Path, b.Path) })
	maps.DeleteFunc(l.links, func(name, _ string) bool { return l.covering(name) != nil })
	return l, nil
}

func (h Host) check(name, resolved string) error {
	switch {
	case !path.IsAbs(name):
		return fault.New(fault.InvalidArgument, "the host path %q is not absolute", name)
	case installed.WithinAny(resolved, []string{"/proc", "/sys", "/dev"}), slices.Contains(h.Own, resolved):
		return fault.New(fault.InvalidArgument, "the host path %q cannot be shown in a sandbox", name)
	default:
		return nil
	}
}

func (l *Layout) addLive(host Host, paths []string) error {
	var found []string
	for queue := slices.Concat(installed.SystemDirs, paths); len(queue) > 0; queue = queue[1:] {
		resolved := l.resolve(queue[0])
		switch err := host.check(queue[0], resolved); {
		case err != nil:
			return err
		case resolved == "":
		case host.isTooWide(resolved):
			for _, part := range prefixParts {
				if inner := path.Join(resolved, part); !host.isTooWide(l.resolve(inner)) {
					queue = append(queue, inner)
				}
			}
		default:
			found = append(found, resolved)
		}
	}
	// A home directory may lie under a system directory, and the store under anything.
	private := slices.Clone(host.Own)
	if host.Home != "" && !slices.Contains(found, host.Home) { // an account's home may be /usr/sbin
		private = append(private, host.Home)
	}
	found = append(found, private...)
	slices.Sort(found)
	for _, name := range slices.Compact(found) {
		if !slices.Contains(private, name) {
			l.add(host, name)
		} else if l.covering(name) != nil && isDir(name) {
			l.Mounts, l.dirs = append(l.Mounts, Mount{Path: name, Kind: Masked}), append(l.dirs, name)
		}
	}
	return nil
}

func (h Host) isTooWide(dir string) bool {
	if slices.Contains(installed.SystemDirs, dir) || slices.Contains(installed.SystemDirs, strings.TrimPrefix(dir, "/usr")) {
		return false
	}
	return slices.Contains([]string{"/", "/etc", "/home", "/root", "/run", "/tmp", "/var", "/var/tmp", driver.Workspace, h.workspace}, dir) ||
		path.Dir(dir) == "/home" || dir != "" && Within(h.Home, dir)
}

// resolve follows a path as the kernel would, and records the links on the way. It gives "" for a missing one.
func (l *Layout) resolve(name string) string {
	if name == "" {
		return ""
	}
	resolved, rest, links := "/", strings.Split(name, "/"), map[string]string{}
	for hops := 0; len(rest) > 0; {
		next := path.Join(resolved, rest[0])
		rest = rest[1:]
		stat, err := fsops.Stat(unix.AT_FDCWD, next)
		if err != nil || hops > 40 {
			return ""
		}
		if !fsops.IsSymlink(&stat) {
			resolved = next
			continue
		}
		target, err := os.Readlink(next)
		if err != nil {
			return ""
		}
		if path.IsAbs(target) {
			resolved = "/"
		}
		links[next], rest = target, append(strings.Split(target, "/"), rest...)
		hops++
	}
	for link, target := range links {
		l.links[link] = target
	}
	return resolved
}

// covering gives the innermost host directory that shows a path, or nil if the root overlay does.
func (l *Layout) covering(name string) (found *Mount) {
	for i := range l.Mounts {
		if mount := &l.Mounts[i]; Within(name, mount.Path) && (found == nil || len(mount.Path) >= len(found.Path)) {
			found = mount
		}
	}
	if found == nil || found.Kind == Masked {
		return nil
	}
	return found
}

// canOverlay knows that a lower cannot hold another lower.
func (h Host) canOverlay(dir string) bool {
	return !slices.ContainsFunc(h.Own, func(own string) bool { return Within(own, dir) }) && h.CanOverlay(dir)
}

func isDir(name string) bool {
	stat, err := fsops.Stat(unix.AT_FDCWD, name)
	return err == nil && fsops.IsDir(&stat)
}

func (l *Layout) add(host Host, name string) {
	stat, err := fsops.Stat(unix.AT_FDCWD, name)
	outer := l.covering(name)
	if err != nil || outer != nil && outer.Kind == Overlaid {
		return
	}
	if !fsops.IsDir(&stat) {
		if outer == nil && fsops.IsRegular(&stat) {
			l.files = append(l.files, name)
		}
		return
	}
	// Copy-up fails for an owner whom this namespace cannot name.
	mount := Mount{Path: name, Kind: ReadOnly}
	if isMapped(&stat) && host.canOverlay(name) {
		mount.Kind = Overlaid
	}
	if outer == nil {
		l.dirs = append(l.dirs, name)
	}
	if outer == nil || mount.Kind == Overlaid {
		l.Mounts = append(l.Mounts, mount)
	}
}

// Loose gives the files and links of the host that are shown, and lie in none of the mounts.
func (l *Layout) Loose() []string { return slices.Concat(l.files, slices.Sorted(maps.Keys(l.links))) }

// Submounts gives the host's mount points that lie inside read-only directories.
func (l *Layout) Submounts() []string {
	if !slices.ContainsFunc(l.Mounts, func(mount Mount) bool { return mount.Kind == ReadOnly }) {
		return nil
	}
	return slices.DeleteFunc(HostMountPoints(), func(point string) bool {
		outer := l.covering(point)
		return outer == nil || outer.Kind != ReadOnly || outer.Path == point
	})
}

// HostMountPoints lists those of the caller's mount namespace.
func HostMountPoints() (points []string) {
	table, _ := os.ReadFile("/proc/self/mounts")
	unescape := strings.NewReplacer(`\040`, " ", `\011`, "\t", `\012`, "\n", `\134`, `\`)
	for line := range strings.Lines(string(table)) {
		if fields := strings.Split(line, " "); len(fields) > 1 {
			points = append(points, unescape.Replace(fields[1]))
		}
	}
	return points
}

func isMapped(stat *unix.Stat_t) bool { return ids.CallerIsRoot() || stat.Uid == 0 && stat.Gid == 0 }
