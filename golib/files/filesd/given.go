package filesd

import (
	"context"
	"errors"
	"maps"
	"slices"
	"sync"

	"golang.org/x/sys/unix"

	"deltabox/golib/driver"
	"deltabox/golib/fault"
	"deltabox/golib/files/hostmount"
	"deltabox/golib/files/layout"
	"deltabox/golib/files/oldmounts"
	"deltabox/golib/sys/fsops"
)

// givenMounts is a base's part of the mounts that the user gave. Each view is told their host paths.
type givenMounts struct {
	points []layout.Point

	mu      sync.Mutex
	surveys map[string]*hostmount.Survey // by host path
}

func newGivenMounts(points []layout.Point) *givenMounts {
	return &givenMounts{points: points, surveys: map[string]*hostmount.Survey{}}
}

// has reports a path in one of the mounts.
func (g *givenMounts) has(name string) bool {
	return slices.ContainsFunc(g.points, func(point layout.Point) bool { return layout.Within(name, point.Path) })
}

func (g *givenMounts) hasPointIn(dir string) bool {
	return slices.ContainsFunc(g.points, func(point layout.Point) bool { return layout.Within(point.Path, dir) })
}

// ownDirs are those that no sandbox may see.
func (s *Service) ownDirs() []string { return []string{s.run.Store, string(s.pool())} }

// placesOf looks at each host path, which decides the kind of its mount point.
func (s *Service) placesOf(root *driver.Root) (layout.Places, error) {
	places := layout.Places{Workspace: root.Dir}
	for _, name := range slices.Sorted(maps.Keys(root.Mounts)) {
		isFile, err := hostmount.Check(root.Mounts[name], s.ownDirs())
		if errno := unix.Errno(0); errors.As(err, &errno) {
			return places, fault.New(fault.OS, "mount %s on %s: %w", root.Mounts[name], name, errno)
		} else if err != nil {
			return places, fault.New(fault.InvalidArgument, "%s cannot be mounted on %s: %v", root.Mounts[name], name, err)
		}
		places.Points = append(places.Points, layout.Point{Name: name, IsFile: isFile})
	}
	return places, nil
}

// checkGiven surveys a new base's mounts while that can still be cancelled.
func (s *Service) checkGiven(ctx context.Context, b *base, mounts driver.Mounts) (err error) {
	for _, source := range mounts {
		_, errSurvey := s.survey(ctx, b.given, source)
		err = errors.Join(err, errSurvey)
	}
	return err
}

func (s *Service) survey(ctx context.Context, g *givenMounts, source string) (*hostmount.Survey, error) {
	g.mu.Lock()
	defer g.mu.Unlock()
	if g.surveys[source] == nil {
		found, err := hostmount.NewSurvey(ctx, source, s.ownDirs())
		if err != nil {
			return nil, err
		}
		g.surveys[source] = found
	}
	return g.surveys[source], nil
}

// givenMount is one of them in a tree.
type givenMount struct {
	fd        int
	submounts []string
	covers    []oldmounts.Mount
}

// bindGiven adds the mounts to a tree that is about to be entered.
func (t *Tree) bindGiven(mounts driver.Mounts) error {
	for _, point := range t.base.given.points {
		if err := t.bindOne(point, mounts[point.Name]); err != nil {
			return fault.New(fault.HostUnsupported, "the host's %s can no longer be mounted on %s: %v. "+
				"Put it back, or pass processes=False to fork or rollback to get the files without it", mounts[point.Name], point.Name, err)
		}
	}
	return nil
}

func (t *Tree) bindOne(point layout.Point, source string) (err error) {
	var mount givenMount
	found := &hostmount.Survey{}
	if source == "" {
		mount.fd, err = t.own(hostmount.Blank(point.IsFile))
	} else if mount.fd, err = t.own(hostmount.Bind(source, point.IsFile, t.service.ownDirs())); err == nil {
		found, err = t.service.survey(t.service.open, t.base.given, source)
	}
	if err != nil {
		return err
	}
	for _, name := range found.Hidden {
		if stat, err := fsops.Stat(mount.fd, name); err == nil && !fsops.IsRegular(&stat) && !fsops.IsSymlink(&stat) {
			cover, err := t.own(hostmount.Blank(!fsops.IsDir(&stat)))
			if err != nil {
				return err
			}
			mount.covers = append(mount.covers, oldmounts.Mount{FD: cover, Path: name})
		}
	}
	mount.submounts = found.Submounts
	t.given = append(t.given, mount)
	t.hostMounts = append(t.hostMounts, oldmounts.Mount{FD: mount.fd, Path: point.Path[1:], Given: true, IsFile: point.IsFile})
	attached, err := attachPlain(t.base.table, point.Path, mount.fd)
	t.shown = append(t.shown, attached)
	return err
}

// joinGiven runs in the namespace, once the mounts are attached.
func (t *Tree) joinGiven() error {
	for _, mount := range t.given {
		for _, cover := range mount.covers {
			// The host may have removed it, or put a link on the way to it.
			if err := mountOn(cover.FD, mount.fd, cover.Path); err != nil && !errors.Is(err, unix.ENOENT) && !errors.Is(err, unix.ELOOP) {
				return err
			}
		}
		if err := t.ownSubmounts(mount.fd, mount.submounts); err != nil {
			return err
		}
	}
	return nil
}
