package view

import (
	"context"
	"errors"
	"fmt"
	"path"
	"strconv"
	"sync"

	"golang.org/x/sys/unix"

	"deltabox/golib/driver"
	"deltabox/golib/fault"
	"deltabox/golib/helper/vault"
	"deltabox/golib/helper/view/carry"
	"deltabox/golib/helper/view/fsops"
	"deltabox/golib/helper/view/layout"
	"deltabox/golib/helper/view/overlay"
	"deltabox/golib/helper/view/rundir"
	"deltabox/golib/helper/view/treecopy"
	"deltabox/golib/layers/plan"
)

const systemName = "system.d"

// base is a sandbox's first file system.
type base struct {
	hostPaths []string
	mounts    []layout.Mount
	submounts []string // the host's mounts that come along with read-only ones
	volumes   []volume // the root, then each of mounts that is overlaid
}

type volume struct {
	path    string
	bottoms []string // the directories under its layers, by their names in the run directory
	used    *overlay.Used
}

// lowers names a whole stack.
func (b *base) lowers(index int, layers []plan.ID) []string {
	names := make([]string, 0, len(layers)+2)
	for _, id := range layers {
		names = append(names, dirName(id))
	}
	return append(names, b.volumes[index].bottoms...)
}

// volumeOf gives the volume that has an absolute path, and the path from its root. It gives -1 for none.
func (b *base) volumeOf(name string) (int, string) {
	index, at, overlaid := 0, "/", 0
	for _, mount := range b.mounts {
		if mount.Kind == layout.Overlaid {
			overlaid++
		}
		switch {
		case !layout.Within(name, mount.Path):
		case mount.Kind == layout.Overlaid:
			index, at = overlaid, mount.Path+"/"
		case mount.Kind == layout.Masked:
			index, at = 0, "/"
		default:
			index = -1
		}
	}
	if len(name) <= len(at) {
		return index, "."
	}
	return index, name[len(at):]
}

func (b *base) fromHost(name string) bool {
	index, _ := b.volumeOf(name)
	return index != 0
}

// FromHost gives a test of whether a path lies in one of the host's directories that a base shows.
func (s *Service) FromHost(id plan.ID) func(path string) bool {
	b, err := s.base(id)
	return func(path string) bool { return err == nil && b.fromHost(path) }
}

func (s *Service) base(id plan.ID) (*base, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if found := s.bases[id]; found != nil {
		return found, nil
	}
	return nil, fault.New(fault.Internal, "base %d does not exist", id)
}

// systemLayer is built for the first sandbox, and shared by all.
type systemLayer struct {
	mu    sync.Mutex
	built bool
}

func (s *Service) buildSystem() error {
	s.system.mu.Lock()
	defer s.system.mu.Unlock()
	if s.system.built {
		return nil
	}
	_ = fsops.RemoveAll(s.run.FD, systemName) // what a failed attempt left
	dir, err := fsops.MakeDir(s.run.FD, systemName)
	if err != nil {
		return err
	}
	defer fsops.Close(dir)
	if err := layout.BuildSystem(s.open, dir, s.isStore); err != nil {
		return fmt.Errorf("build a sandbox's system directories: %w", err)
	}
	s.system.built = true
	return nil
}

// isStore reports the store or one of our directories in it, which no copy may take along.
func (s *Service) isStore(dir int, name string, stat *unix.Stat_t) bool {
	if !fsops.IsDir(stat) || stat.Dev != s.store.Dev {
		return false
	}
	if stat.Ino == s.store.Ino {
		return true
	}
	if !rundir.IsRunName(name) && name != vault.DirName {
		return false
	}
	parent, err := fsops.Stat(dir, "") // the copy began at the store itself
	return err == nil && parent.Ino == s.store.Ino
}

func (s *Service) create(request plan.CreateRequest) ([]plan.Volume, error) {
	ctx, cancel := context.WithCancel(s.open)
	defer cancel()
	s.mu.Lock()
	s.imports[request.Base] = cancel
	s.mu.Unlock()
	made, links, err := s.buildBase(ctx, request)
	s.mu.Lock()
	defer s.mu.Unlock()
	delete(s.imports, request.Base)
	if err != nil {
		return nil, err
	}
	s.bases[request.Base] = made
	volumes := make([]plan.Volume, len(made.volumes))
	volumes[0].Carried.Links = links
	return volumes, nil
}

func (s *Service) cancelCreate(id plan.ID) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	if cancel := s.imports[id]; cancel != nil {
		cancel()
	}
	return nil
}

func (s *Service) buildBase(ctx context.Context, request plan.CreateRequest) (*base, [][]string, error) {
	shown, err := s.layOut(request.Home, request.Root.HostPaths)
	if err != nil {
		return nil, nil, err
	}
	dir, err := fsops.MakeDir(s.run.FD, dirName(request.Base))
	if err != nil {
		return nil, nil, err
	}
	defer fsops.Close(dir)
	links, err := s.importWorkspace(ctx, request.Root.Workspace, dir)
	if err != nil {
		return nil, nil, err
	}
	if err := errors.Join(s.buildSystem(), shown.Furnish(ctx, dir, request.Root.Extra)); err != nil {
		return nil, nil, err
	}
	made, err := s.newBase(shown, request.Root.HostPaths, dirName(request.Base), systemName)
	return made, carry.Affordable(dir, links), err
}

func (s *Service) layOut(home string, hostPaths []string) (*layout.Layout, error) {
	return layout.New(layout.Host{Home: home, Store: s.run.Store, CanOverlay: s.canOverlay}, hostPaths)
}

// newBase takes the names of the two directories under the root's layers.
func (s *Service) newBase(shown *layout.Layout, hostPaths []string, own, system string) (*base, error) {
	root := volume{path: "/", bottoms: []string{own, system}}
	made := &base{hostPaths: hostPaths, mounts: shown.Mounts, submounts: shown.Submounts(), volumes: []volume{root}}
	for _, mount := range shown.Mounts {
		if err := s.lobby.AddDir(mount.Path[1:]); err != nil { // for the gallery's shelves
			return nil, err
		}
		if mount.Kind == layout.Overlaid {
			bottoms := []string{s.hostName(mount.Path)}
			made.volumes = append(made.volumes, volume{path: mount.Path, bottoms: bottoms, used: &overlay.Used{}})
		}
	}
	return made, nil
}

func (s *Service) importWorkspace(ctx context.Context, workspace string, into int) ([][]string, error) {
	name := path.Base(driver.Workspace)
	if workspace == "" {
		return nil, fsops.PathError("mkdir", driver.Workspace, unix.Mkdirat(into, name, 0o755))
	}
	source, err := unix.Open(workspace, unix.O_RDONLY|unix.O_DIRECTORY|unix.O_CLOEXEC, 0)
	if err != nil {
		return nil, fault.New(fault.OS, "open the workspace %s: %w", workspace, err)
	}
	defer fsops.Close(source)
	options := treecopy.Options{IntoLayer: true, Skip: s.isStore}
	links, err := treecopy.Copy(ctx, treecopy.Source{FD: source, Path: workspace}, into, name, options)
	if err == nil {
		return links, nil
	}
	if err = fmt.Errorf("import the workspace: %w", err); fault.Is(err, fault.Internal) {
		err = fault.New(fault.OS, "%w", err)
	}
	return nil, err
}

type hostDir struct {
	path          string
	device, inode uint64
}

// hostName gives a host directory a name in the run directory, so that its path is never a mount option.
func (s *Service) hostName(dir string) string {
	// A directory that has been made anew gets a new name, since overlays of the old one may be in stock.
	stat, _ := fsops.Stat(unix.AT_FDCWD, dir)
	key := hostDir{dir, stat.Dev, stat.Ino}
	s.mu.Lock()
	defer s.mu.Unlock()
	name, known := s.hosts[key]
	if !known {
		name = "host." + strconv.Itoa(len(s.hosts))
		if unix.Symlinkat(dir, s.run.FD, name) == nil { // else mounting it fails
			s.hosts[key] = name
		}
	}
	return name
}

// canOverlay tries it. The kernel refuses a directory with mounts under it, and some file systems.
func (s *Service) canOverlay(dir string) bool {
	return s.yard.CanMount(s.hostName(dir))
}
