package filesd

import (
	"context"
	"strconv"

	"golang.org/x/sys/unix"

	"deltabox/golib/files/layout"
	"deltabox/golib/files/overlay"
	"deltabox/golib/sys/fsops"
	"deltabox/golib/sys/procfs"
)

type hostDir struct {
	path          string
	device, inode uint64
}

// hostName gives a host directory a name in the run directory, so that its path is never a mount option.
func (s *Service) hostName(dir string) string {
	// A directory that has been made anew gets a new name, since overlays of the old one may have been made ahead.
	stat, _ := fsops.Stat(unix.AT_FDCWD, dir)
	key := hostDir{dir, stat.Dev, stat.Ino}
	s.mu.Lock()
	defer s.mu.Unlock()
	name, known := s.hosts[key]
	if !known {
		procfs.NoteLayer(dir)
		name = "host." + strconv.Itoa(len(s.hosts))
		if unix.Symlinkat(dir, s.run.FD, name) == nil { // else mounting it fails
			s.hosts[key] = name
		}
	}
	return name
}

// canOverlay tries it. The kernel refuses a directory with mounts under it, and some file systems.
func (s *Service) canOverlay(dir string) bool {
	name := s.hostName(dir)
	if _, proven := s.overlayable.Load(name); proven {
		return true
	}
	can := s.mounter.CanMount(name)
	if can {
		s.overlayable.Store(name, true)
	}
	return can
}

func (s *Service) layOut(home string, wanted layout.Wanted) (*layout.Layout, error) {
	return layout.New(layout.Host{Home: home, Own: s.ownDirs(), CanOverlay: s.canOverlay}, wanted)
}

// addVolumes takes the names of the two directories under the root's layers. A frozen mount uses the copy that the
// base has of it already, or else one of what the host has now.
func (s *Service) addVolumes(ctx context.Context, b *base, shown *layout.Layout, own, system string) error {
	b.mounts, b.submounts, b.volumes = shown.Mounts, shown.Submounts(), []volume{{path: "/", baseDirs: []string{own, system}}}
	for _, mount := range shown.Mounts {
		if err := s.empty.AddDir(mount.Path[1:]); err != nil { // oldmounts mounts it there
			return err
		}
		if mount.Kind != layout.Overlaid {
			continue
		}
		v := volume{path: mount.Path, reusable: &overlay.Reusable{}}
		if mount.Frozen != nil {
			var err error
			if v.frozen, err = s.copyFor(ctx, b, mount.Frozen); err != nil {
				return err
			}
			v.baseDirs = append(v.baseDirs, v.frozen.name)
		}
		if mount.Frozen == nil || mount.Frozen.Partial {
			v.baseDirs = append(v.baseDirs, s.hostName(mount.Path))
		}
		b.volumes = append(b.volumes, v)
	}
	return nil
}

// fromHost reports a file that the host could change under a sandbox.
func (b *base) fromHost(name string) bool {
	index, relative := b.volumeOf(name)
	if index <= 0 || b.volumes[index].frozen == nil || b.wasLive {
		return index != 0
	}
	dir := b.volumes[index].frozen
	return dir.selection.Partial && unix.Faccessat(unix.AT_FDCWD, dir.Tree()+"/"+relative, unix.F_OK, unix.AT_SYMLINK_NOFOLLOW) != nil
}
