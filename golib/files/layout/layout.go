// Package layout decides what a sandbox sees of the host, and builds the directories under its first layer.
package layout

import (
	"maps"
	"os"
	"path"
	"slices"
	"strings"

	"golang.org/x/sys/unix"

	"deltabox/golib/fault"
	"deltabox/golib/sys/fsops"
	"deltabox/golib/sys/ids"
)

// systemDirs appear in every sandbox, if the host has them. /etc is copied instead.
var systemDirs = []string{"/usr", "/bin", "/sbin", "/lib", "/lib32", "/lib64", "/libx32"}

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
	// NeedsMirror says that it is overlaid although it is another user's, and so needs a mirror of its directories.
	NeedsMirror bool
}

// Layout is what a sandbox sees of the host.
type Layout struct {
	Mounts []Mount // parents first
	// The root must have these, by absolute path.
	dirs, files []string
	links       map[string]string
}

// Host is what a layout depends on, besides the host's directories.
type Host struct {
	Home, Store string
	// InstallPrefix is overlaid whoever owns it, if it is shown at all.
	InstallPrefix string
	// CanOverlay reports whether the kernel takes a directory as a lower layer.
	CanOverlay func(dir string) bool
}

// Within reports whether name is dir or lies under it.
func Within(name, dir string) bool {
	rest, found := strings.CutPrefix(name, dir)
	return found && (rest == "" || rest[0] == '/' || dir == "/")
}

// New lays out the system directories and the given paths. Those that do not exist are left out.
func New(host Host, paths []string) (*Layout, error) {
	l := &Layout{links: map[string]string{}}
	unrecorded := &Layout{links: map[string]string{}}
	host.Home, host.InstallPrefix = unrecorded.resolve(host.Home), unrecorded.resolve(host.InstallPrefix)
	var found []string
	for queue := slices.Concat(systemDirs, paths); len(queue) > 0; queue = queue[1:] {
		if !path.IsAbs(queue[0]) {
			return nil, fault.New(fault.InvalidArgument, "the host path %q is not absolute", queue[0])
		}
		switch resolved := l.resolve(queue[0]); {
		case resolved == "":
		case Within(resolved, "/proc"), Within(resolved, "/sys"), Within(resolved, "/dev"), resolved == host.Store:
			return nil, fault.New(fault.InvalidArgument, "the host path %q cannot be shown in a sandbox", queue[0])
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
	if slices.ContainsFunc(found, func(dir string) bool { return Within(host.InstallPrefix, dir) }) {
		found = append(found, host.InstallPrefix)
	}
	// A home directory may lie under a system directory, and the store under anything.
	private := []string{host.Store}
	if host.Home != "" && !slices.Contains(found, host.Home) { // an account's home may be /usr/sbin
		private = append(private, host.Home)
	}
	found = append(found, private...)
	slices.Sort(found)
	for _, name := range slices.Compact(found) {
		if !slices.Contains(private, name) {
			l.add(host, name)
		} else if l.covering(name) != nil {
			l.Mounts, l.dirs = append(l.Mounts, Mount{Path: name, Kind: Masked}), append(l.dirs, name)
		}
	}
	for name := range l.links {
		if l.covering(name) != nil {
			delete(l.links, name)
		}
	}
	return l, nil
}

func (h Host) isTooWide(dir string) bool {
	if slices.Contains(systemDirs, dir) || slices.Contains(systemDirs, strings.TrimPrefix(dir, "/usr")) {
		return false
	}
	return slices.Contains([]string{"/", "/etc", "/home", "/root", "/run", "/tmp", "/var", "/var/tmp", "/workspace"}, dir) ||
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
func (l *Layout) covering(name string) *Mount {
	for i := len(l.Mounts) - 1; i >= 0; i-- {
		if !Within(name, l.Mounts[i].Path) {
			continue
		}
		if l.Mounts[i].Kind == Masked {
			break
		}
		return &l.Mounts[i]
	}
	return nil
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
	// A lower cannot hold another lower, and copy-up fails for an owner whom this namespace cannot name.
	mount := Mount{Path: name, Kind: ReadOnly}
	if !Within(host.Store, name) && (isMapped(&stat) || name == host.InstallPrefix) && host.CanOverlay(name) {
		mount.Kind, mount.NeedsMirror = Overlaid, !isMapped(&stat)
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
	table, _ := os.ReadFile("/proc/self/mounts")
	unescape := strings.NewReplacer(`\040`, " ", `\011`, "\t", `\012`, "\n", `\134`, `\`)
	var points []string
	for line := range strings.Lines(string(table)) {
		fields := strings.Split(line, " ")
		if len(fields) < 2 {
			continue
		}
		point := unescape.Replace(fields[1])
		if outer := l.covering(point); outer != nil && outer.Kind == ReadOnly && outer.Path != point {
			points = append(points, point)
		}
	}
	return points
}

func isMapped(stat *unix.Stat_t) bool { return ids.CallerIsRoot() || stat.Uid == 0 && stat.Gid == 0 }
