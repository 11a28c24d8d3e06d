package filesd

import (
	"fmt"
	"strconv"

	"golang.org/x/sys/unix"

	"deltabox/golib/files/layout"
	"deltabox/golib/sys/fsops"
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
		name = "host." + strconv.Itoa(len(s.hosts))
		if unix.Symlinkat(dir, s.run.FD, name) == nil { // else mounting it fails
			s.hosts[key] = name
		}
	}
	return name
}

// canOverlay tries it. The kernel refuses a directory with mounts under it, and some file systems.
func (s *Service) canOverlay(dir string) bool {
	return s.mounter.CanMount(s.hostName(dir))
}

// hostBaseDirs names the directories under the layers of a host directory that is overlaid.
func (s *Service) hostBaseDirs(mount layout.Mount) ([]string, error) {
	host := s.hostName(mount.Path)
	if !mount.NeedsMirror {
		return []string{host}, nil
	}
	mirror := host + "." + strconv.FormatInt(layout.LastInstall(mount.Path), 36)
	if err := s.buildOnce(mirror, func(dir int) error { return layout.BuildMirror(mount.Path, dir) }); err != nil {
		return nil, fmt.Errorf("make %s writable inside: %w", mount.Path, err)
	}
	return []string{mirror, host}, nil
}
