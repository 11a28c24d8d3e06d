package filesd

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"path"
	"slices"
	"sync"

	"golang.org/x/sys/unix"

	"deltabox/golib/driver"
	"deltabox/golib/fault"
	"deltabox/golib/files/filesrpc"
	"deltabox/golib/files/gitdirs"
	"deltabox/golib/files/identity"
	"deltabox/golib/files/layout"
	"deltabox/golib/files/overlay"
	"deltabox/golib/files/treecopy"
	"deltabox/golib/oci"
	"deltabox/golib/sys/fsops"
	"deltabox/golib/sys/ids"
	"deltabox/golib/sys/rundir"
	"deltabox/golib/sys/threads"
)

const systemName = "system.d"

// base is a sandbox's first file system.
type base struct {
	workspaceSettings
	volumes []volume // the root, then each of mounts that is overlaid

	given *givenMounts

	table *identity.Table
	// It has an image, or the rest.
	image         *oci.Image
	hostPaths     []string
	installPrefix string
	mounts        []layout.Mount
	submounts     []string // the host's mounts that come along with read-only ones
	copies        []*frozenDir

	// One that was unpacked has the key of the stored base, and why that one's processes cannot go on, if they cannot.
	unpackedFrom string
	mismatch     error
	wasLive      bool // it was stored with no frozen copy
}

func (s *Service) closeBase(b *base) {
	for _, dir := range b.copies {
		s.release(dir)
	}
	if b.image != nil {
		b.image.Close()
	}
	if b.table != nil {
		b.table.Release()
	}
}

// addTable takes what a stored base had of its table, or nothing.
func (s *Service) addTable(b *base, code []byte, paths []string) (err error) {
	if b.table, err = s.newTable(code, paths); err != nil {
		return err
	}
	for i := range b.volumes {
		v := &b.volumes[i]
		v.identities = b.table.Volume(v.path, s.mounter.IsMixed(v.baseDirs))
	}
	return nil
}

// workspaceSettings is the directory that a diff compares, and who gets the files that the engine makes.
type workspaceSettings struct {
	workspace string
	owner     ids.Owner
	gitOrigin []byte
}

func workspaceSettingsOf(root driver.Root) workspaceSettings {
	return workspaceSettings{cmp.Or(root.Dir, driver.Workspace), ids.Owner{UID: root.Owner.UID, GID: root.Owner.GID}, root.GitOrigin}
}

type volume struct {
	path       string
	baseDirs   []string // the directories under its layers, by their names in the run directory
	frozen     *frozenDir
	reusable   *overlay.Reusable
	identities *identity.Volume
}

// lowers names a whole stack.
func (b *base) lowers(index int, layers []filesrpc.ID) []string {
	names := make([]string, 0, len(layers)+2)
	for _, id := range layers {
		names = append(names, dirName(id))
	}
	return append(names, b.volumes[index].baseDirs...)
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
	if b.given.has(name) {
		index = -1
	}
	if len(name) <= len(at) {
		return index, "."
	}
	return index, name[len(at):]
}

func (s *Service) base(id filesrpc.ID) (*base, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if found := s.bases[id]; found != nil {
		return found, nil
	}
	return nil, fault.New(fault.Internal, "base %d does not exist", id)
}

// commonDirs are built for the first sandbox that needs each, and shared by all.
type commonDirs struct {
	mu    sync.Mutex
	built []string
}

func (s *Service) buildOnce(name string, fill func(dir int) error) error {
	s.common.mu.Lock()
	defer s.common.mu.Unlock()
	if slices.Contains(s.common.built, name) {
		return nil
	}
	_ = fsops.RemoveAll(s.run.FD, name) // what a failed attempt left
	dir, err := fsops.MakeDir(s.run.FD, name)
	if err != nil {
		return err
	}
	defer fsops.Close(dir)
	if err = fill(dir); err == nil {
		s.common.built = append(s.common.built, name)
	}
	return err
}

func (s *Service) buildSystem() error {
	if err := s.buildOnce(systemName, func(dir int) error { return layout.BuildSystem(s.open, dir, s.isStore) }); err != nil {
		return fmt.Errorf("build a sandbox's system directories: %w", err)
	}
	return nil
}

// isStore reports the store or one of our directories in it, which no copy may take along.
func (s *Service) isStore(dir int, name string, stat *unix.Stat_t) bool {
	if fsops.IsDir(stat) && name == path.Base(string(s.pool())) {
		pool, err := fsops.Stat(unix.AT_FDCWD, string(s.pool()))
		return err == nil && pool.Dev == stat.Dev && pool.Ino == stat.Ino
	}
	if !fsops.IsDir(stat) || stat.Dev != s.store.Dev {
		return false
	}
	if stat.Ino == s.store.Ino {
		return true
	}
	if !rundir.IsOurs(name) {
		return false
	}
	parent, err := fsops.Stat(dir, "") // the copy began at the store itself
	return err == nil && parent.Ino == s.store.Ino
}

func (s *Service) create(request filesrpc.CreateRequest) (volumes int, _ error) {
	ctx, cancel := context.WithCancel(s.open)
	defer cancel()
	s.mu.Lock()
	s.imports[request.Base] = cancel
	s.mu.Unlock()
	made, err := s.buildBase(ctx, request)
	s.mu.Lock()
	defer s.mu.Unlock()
	delete(s.imports, request.Base)
	if err != nil {
		return 0, err
	}
	s.bases[request.Base] = made
	return len(made.volumes), nil
}

func (s *Service) cancelCreate(id filesrpc.ID) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	if cancel := s.imports[id]; cancel != nil {
		cancel()
	}
	return nil
}

func (s *Service) buildBase(ctx context.Context, request filesrpc.CreateRequest) (*base, error) {
	dir, err := fsops.MakeDir(s.run.FD, dirName(request.Base))
	if err != nil {
		return nil, err
	}
	defer fsops.Close(dir)
	if err := showGitSettings(dir, request.Root.GitOrigin); err != nil {
		return nil, err
	}
	build := s.buildHostBase
	if request.Root.Image != "" {
		build = s.buildImageBase
	}
	made, err := build(ctx, request, dir)
	if err != nil {
		return nil, err
	}
	if err = errors.Join(s.addTable(made, nil, nil), s.checkGiven(ctx, made, request.Root.Mounts)); err == nil {
		err = s.recordDirectories(made.volumes[0].identities, dirName(request.Base))
	}
	if err != nil {
		s.forget(dirName(request.Base))
		s.closeBase(made)
		return nil, err
	}
	return made, nil
}

func (s *Service) buildHostBase(ctx context.Context, request filesrpc.CreateRequest, dir int) (*base, error) {
	root := &request.Root
	made := &base{workspaceSettings: workspaceSettingsOf(*root), hostPaths: root.HostPaths, installPrefix: root.InstallPrefix}
	places, err := s.placesOf(root)
	if err != nil {
		return nil, err
	}
	shown, err := s.layOut(request.Home, layout.Wanted{
		Live: root.HostPaths, Frozen: root.Frozen, Rewritten: root.Rewritten, InstallPrefix: root.InstallPrefix, Places: places,
	})
	if err != nil {
		return nil, err
	}
	made.workspace, made.given = shown.Workspace, newGivenMounts(shown.Points)
	ctx, fail := context.WithCancelCause(ctx)
	defer fail(nil)
	part := func(build func() error) func() error {
		return func() (err error) {
			if err = build(); err != nil {
				fail(err)
			}
			return err
		}
	}
	err = threads.Together(
		part(func() error {
			makeDir := func(name string) error { return layout.MakeDir(dir, name) }
			err := s.importWorkspace(ctx, root.Workspace, made, dir, makeDir)
			if err == nil && root.Workspace == "" {
				err = makeDir(made.workspace)
			}
			if err == nil {
				err = shown.Populate(ctx, dir, root.Extra)
			}
			if err != nil {
				return err
			}
			return layout.MakePoints(dir, shown.OwnPoints(), makeDir)
		}),
		part(s.buildSystem),
		part(func() error { return s.addVolumes(ctx, made, shown, dirName(request.Base), systemName) }),
	)
	if err != nil {
		err = cmp.Or(context.Cause(ctx), err) // the others were only cancelled
		s.closeBase(made)
		return nil, err
	}
	return made, nil
}

// importWorkspace copies a directory of the host, if one is given, into a base's own. makeDir makes the ones above it.
func (s *Service) importWorkspace(ctx context.Context, workspace string, b *base, own int, makeDir func(string) error) error {
	if workspace == "" {
		return nil
	} else if b.workspace == "/etc" {
		return fault.New(fault.InvalidArgument, "the workdir /etc cannot take a workspace: the sandbox has its own settings there")
	} else if err := makeDir(path.Dir(b.workspace)); err != nil {
		return err
	}
	into, err := fsops.OpenBeneath(own, "."+path.Dir(b.workspace), unix.O_RDONLY|unix.O_DIRECTORY)
	if err != nil {
		return err
	}
	defer fsops.Close(into)
	source, err := unix.Open(workspace, unix.O_RDONLY|unix.O_DIRECTORY|unix.O_CLOEXEC, 0)
	if err != nil {
		return fault.New(fault.OS, "open the workspace %s: %w", workspace, err)
	}
	defer fsops.Close(source)
	options := treecopy.Options{IntoLayer: true, Skip: s.isStore, Owner: b.owner}
	err = gitdirs.Copy(ctx, treecopy.Source{FD: source, Path: workspace}, into, path.Base(b.workspace), options)
	if err == nil {
		return nil
	}
	if err = fmt.Errorf("import the workspace: %w", err); fault.Is(err, fault.Internal) {
		err = fault.New(fault.OS, "%w", err)
	}
	return err
}
