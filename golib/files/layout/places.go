package layout

import (
	"errors"
	"fmt"
	"path"
	"slices"
	"strings"

	"golang.org/x/sys/unix"

	"deltabox/golib/driver"
	"deltabox/golib/fault"
	"deltabox/golib/files/installed"
	"deltabox/golib/sys/fsops"
)

// Places are the paths inside that the user has chosen.
type Places struct {
	Workspace string // empty is driver.Workspace, whatever else would be there
	Points    []Point
	// Resolved says that no link is left in them.
	Resolved bool
}

// Point is where one of the user's mounts goes.
type Point struct {
	Name   string `stored:"Name"` // as the user gave it
	Path   string `stored:"Path"` // where that leads
	IsFile bool   `stored:"IsFile"`
}

// Entry is what a root has at a path. The zero value is nothing.
type Entry struct {
	Exists, IsDir bool
	Link          string
}

// EntryAt looks at a path whose parent has no link in it.
func EntryAt(dir int, name string) (e Entry) {
	stat, err := fsops.Stat(dir, name)
	if e.Exists, e.IsDir = err == nil, fsops.IsDir(&stat); fsops.IsSymlink(&stat) {
		e.Link, _ = fsops.Readlink(dir, name)
	}
	return e
}

// Resolve follows the links of a root, and refuses places that cannot serve. replaced says that the root's own files
// do not show in the workspace.
func (p Places) Resolve(replaced bool, look func(name string) Entry) (_ Places, err error) {
	found := Places{Workspace: driver.Workspace, Resolved: true}
	if p.Workspace == "/" && !replaced { // as for a step of a build
		found.Workspace = "/"
	} else if p.Workspace != "" {
		if found.Workspace, err = follow(p.Workspace, false, look); err != nil {
			return found, fault.New(fault.InvalidArgument, "the workdir cannot be %s: %v", p.Workspace, err)
		}
	}
	lookInside := func(name string) Entry {
		if replaced && Within(name, found.Workspace) {
			return Entry{}
		}
		return look(name)
	}
	for _, point := range p.Points {
		if point.Path, err = follow(point.Name, point.IsFile, lookInside); err == nil {
			err = found.checkRoomFor(point)
		}
		if err != nil {
			return found, point.refuse(err)
		}
		found.Points = append(found.Points, point)
	}
	return found, nil
}

func (p Point) refuse(cause error) error {
	return fault.New(fault.InvalidArgument, "nothing can be mounted on %s: %v", p.Name, cause)
}

func (p Places) checkRoomFor(point Point) error {
	if Within(p.Workspace, point.Path) {
		return fmt.Errorf("that would hide the workdir %s", p.Workspace)
	}
	for _, other := range p.Points {
		if Within(point.Path, other.Path) || Within(other.Path, point.Path) {
			return fmt.Errorf("it overlaps the mount on %s", other.Name)
		}
	}
	return nil
}

// follow gives the path that a name leads to, whether or not that exists.
func follow(name string, isFile bool, look func(string) Entry) (string, error) {
	const mostLinks = 40
	resolved, links := "/", 0
	for rest := strings.Split(name, "/"); len(rest) > 0; {
		next := path.Join(resolved, rest[0])
		if rest = rest[1:]; next == resolved || next == "/" {
			resolved = next
			continue
		}
		if err := checkPlace(next); err != nil {
			return "", err
		}
		switch e, isLast := look(next), len(rest) == 0; {
		case e.Link != "":
			if links++; links > mostLinks {
				return "", unix.ELOOP
			} else if path.IsAbs(e.Link) {
				resolved = "/"
			}
			rest = append(strings.Split(e.Link, "/"), rest...)
		case e.Exists && e.IsDir == (isFile && isLast):
			return "", wrongKind(next, e)
		default:
			resolved = next
		}
	}
	return resolved, checkPlace(resolved)
}

func wrongKind(name string, e Entry) error {
	if e.IsDir {
		return fmt.Errorf("%s is a directory in the sandbox, and the host path is a file", name)
	}
	return fmt.Errorf("%s is a file in the sandbox, where a directory is needed", name)
}

func checkPlace(name string) error {
	const longest = 1024
	switch {
	case name == "/":
		return errors.New("that is the sandbox's root")
	case installed.WithinAny(name, []string{"/dev", "/proc", "/sys"}):
		return errors.New("/dev, /proc and /sys are the kernel's")
	case len(name) > longest || len(path.Base(name)) > unix.NAME_MAX:
		return unix.ENAMETOOLONG
	default:
		return nil
	}
}

// CheckStored refuses the places of a damaged archive.
func CheckStored(workspace string, points []Point) error {
	if workspace != "/" {
		points = append(slices.Clone(points), Point{Path: workspace})
	}
	for _, point := range points {
		if name := point.Path; !path.IsAbs(name) || path.Clean(name) != name || checkPlace(name) != nil {
			return fault.New(fault.CorruptCheckpoint, "the checkpoint is damaged: it has the impossible path %q", name)
		}
	}
	return nil
}

// MakePoints adds mount points to a base that has its workspace. makeDir adds a directory and its parents.
func MakePoints(base int, points []Point, makeDir func(name string) error) error {
	for _, point := range points {
		if err := point.make(base, makeDir); err != nil {
			return point.refuse(err)
		}
	}
	return nil
}

func (p Point) make(base int, makeDir func(name string) error) error {
	var link string
	_, err := follow(p.Path, p.IsFile, func(name string) Entry {
		e := EntryAt(base, name[1:])
		if e.Link != "" {
			link, e.Link, e.IsDir = name, "", p.IsFile && name == p.Path // which ends the search
		}
		return e
	})
	switch {
	case link != "":
		return fmt.Errorf("%s is a symbolic link in the workspace: mount on the path that it leads to", link)
	case err != nil:
		return err
	case !p.IsFile:
		return makeDir(p.Path)
	case EntryAt(base, p.Path[1:]).Exists:
		return nil
	}
	if err := makeDir(path.Dir(p.Path)); err != nil {
		return err
	}
	return WriteFile(base, p.Path, nil)
}

// look gives what a sandbox on this layout has at a path, before it gets its workspace.
func (l *Layout) look(name string) Entry {
	_, isOwn := OwnFiles[name[1:]]
	isStandard := slices.ContainsFunc(standardDirs, func(dir standardDir) bool { return dir.path == name[1:] })
	switch {
	case standardLinks[name] != "":
		return Entry{Exists: true, Link: standardLinks[name]}
	case l.links[name] != "" && name != "/etc":
		return Entry{Exists: true, Link: l.links[name]}
	case isOwn || slices.Contains(l.files, name):
		return Entry{Exists: true}
	case isStandard:
		return Entry{Exists: true, IsDir: true}
	case l.covering(name) != nil || Within(name, "/etc"):
		return EntryAt(unix.AT_FDCWD, name)
	default:
		return Entry{}
	}
}

// addPlaces makes room for those that lie in a directory of the host. The workspace is always the root volume's.
func (l *Layout) addPlaces(host Host, wanted Places) (err error) {
	if l.Places = wanted; !wanted.Resolved {
		if l.Places, err = wanted.Resolve(true, l.look); err != nil {
			return err
		}
	}
	if outer := l.covering(l.Workspace); outer != nil {
		if outer.hasProgramsIn(l.Workspace) {
			err = errors.New("the sandbox has the host's programs there")
		} else {
			err = l.addDir(host, l.Workspace)
		}
		if err != nil {
			return fault.New(fault.InvalidArgument, "the workdir cannot be %s: %v", l.Workspace, err)
		}
		l.Mounts = append(l.Mounts, Mount{Path: l.Workspace, Kind: Masked})
	}
	for _, point := range l.Points {
		if err := l.addPoint(host, point); err != nil {
			return point.refuse(err)
		}
	}
	return nil
}

func (l *Layout) addPoint(host Host, point Point) error {
	for _, mount := range l.Mounts {
		if Within(mount.Path, point.Path) {
			return fmt.Errorf("that would hide %s, which the sandbox has from the host", mount.Path)
		}
	}
	switch outer := l.covering(point.Path); {
	case outer == nil:
		return nil
	case outer.hasProgramsIn(point.Path) && !point.IsFile:
		return errors.New("the sandbox has the host's programs there")
	case !point.IsFile:
		return l.addDir(host, point.Path)
	case !l.look(point.Path).Exists:
		return fmt.Errorf("%s is the host's, and has no such file to mount on", outer.Path)
	default:
		return nil
	}
}

// hasProgramsIn reports a directory of the mount without which nothing, or not Python, would run.
func (m *Mount) hasProgramsIn(dir string) bool {
	return dir == m.Path || slices.Contains(installed.SystemDirs, strings.TrimPrefix(dir, "/usr")) ||
		m.Frozen != nil && slices.ContainsFunc(m.Frozen.Paths, func(name string) bool { return Within(name, dir) })
}

// addDir makes sure that a directory of the host seems to have another in it.
func (l *Layout) addDir(host Host, dir string) error {
	outer := l.covering(dir)
	if (outer.Frozen == nil || outer.Frozen.Partial) && isDir(dir) {
		return nil
	}
	name := outer.Path
	selection := l.layerOver(host, outer, dir)
	if selection == nil {
		return fmt.Errorf("%s is the host's, and no directory can be added to it here", name)
	}
	if !slices.Contains(selection.Dirs, dir) {
		selection.Dirs = append(selection.Dirs, dir)
	}
	return nil
}

// OwnPoints gives the mount points that lie in no directory of the host.
func (l *Layout) OwnPoints() []Point {
	return slices.DeleteFunc(slices.Clone(l.Points), func(point Point) bool { return l.covering(point.Path) != nil })
}
