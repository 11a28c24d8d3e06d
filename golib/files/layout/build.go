package layout

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"os"
	"path"
	"regexp"
	"slices"
	"strings"

	"golang.org/x/sys/unix"

	"deltabox/golib/driver"
	"deltabox/golib/files/secrets"
	"deltabox/golib/files/treecopy"
	"deltabox/golib/sys/fsops"
)

type standardDir struct {
	path string
	mode uint32
}

// standardDirs is the directories that every root has, parents first.
var standardDirs = []standardDir{
	{"dev", 0o755}, {"dev/shm", 0o1777}, {"etc", 0o755}, {"home", 0o755}, {"mnt", 0o755}, {"opt", 0o755},
	{"proc", 0o555}, {"root", 0o700}, {"run", 0o755}, {"run/lock", 0o1777}, {"srv", 0o755}, {"sys", 0o555},
	{"tmp", 0o1777}, {"var", 0o755}, {"var/cache", 0o755}, {"var/lib", 0o755}, {"var/log", 0o755}, {"var/tmp", 0o1777},
}

var standardLinks = map[string]string{"/var/run": "../run", "/var/lock": "../run/lock"}

// OwnFiles are in every root, by their relative paths.
var OwnFiles = map[string]string{
	"etc/hostname":    "deltabox\n",
	"etc/hosts":       "127.0.0.1\tlocalhost deltabox\n::1\tlocalhost ip6-localhost ip6-loopback\n",
	"etc/resolv.conf": "nameserver " + driver.NameServer.Addr().String() + "\n",
}

// BuildSystem fills the directory that lies under every root: the standard directories, and what any user can read
// of /etc. A copy needs no mount, keeps secrets out by one rule, and works where /etc has mounts in it.
func BuildSystem(ctx context.Context, dir int, skip func(int, string, *unix.Stat_t) bool) error {
	for _, entry := range standardDirs {
		if err := unix.Mkdirat(dir, entry.path, entry.mode); err != nil {
			return fsops.PathError("mkdir", entry.path, err)
		}
	}
	err := fsops.InDir(unix.AT_FDCWD, "/etc/.", func(etc int) error {
		return treecopy.Copy(ctx, treecopy.Source{FD: etc, Path: "/etc"}, dir, "etc", treecopy.Options{
			IntoLayer: true,
			Skip: func(parent int, name string, stat *unix.Stat_t) bool {
				return !IsPublic(parent, name, stat) || skip(parent, name, stat)
			},
		})
	})
	err = errors.Join(err, fsops.InDir(dir, "etc", removeSecrets),
		WriteFile(dir, "etc/passwd", withoutShadow(withRoot("/etc/passwd", "root:x:0:0:root:/root:/bin/bash\n"))),
		WriteFile(dir, "etc/group", withRoot("/etc/group", "root:x:0:\n")), addSudoers(dir))
	for name, target := range standardLinks {
		err = errors.Join(err, unix.Symlinkat(target, dir, name[1:]))
	}
	for name, text := range OwnFiles {
		err = errors.Join(err, WriteFile(dir, name, []byte(text)))
	}
	return err
}

// removeSecrets takes the credentials out of a copy of /etc. Those of package managers are often open to every user.
func removeSecrets(etc int) error {
	return fsops.Walk(etc, func(name string, stat *unix.Stat_t) error {
		if !fsops.IsRegular(stat) || stat.Size > secrets.MaxText {
			return nil
		}
		file := fsops.ProcPath(etc) + "/" + name
		text, err := os.ReadFile(file)
		switch clean, shown := secrets.FromEtc(name, text); {
		case err != nil:
			return err
		case !shown:
			return os.Remove(file)
		case !bytes.Equal(clean, text):
			return os.WriteFile(file, clean, 0)
		default:
			return nil
		}
	})
}

// IsPublic reports an entry that any user can read.
func IsPublic(dir int, name string, stat *unix.Stat_t) bool {
	if fsops.IsSymlink(stat) {
		return true
	}
	if fsops.IsDir(stat) && stat.Mode&unix.S_IXOTH == 0 || stat.Mode&unix.S_IROTH == 0 {
		return false
	}
	return unix.Faccessat(dir, name, unix.R_OK, 0) == nil // a security module may still say no
}

// withRoot gives a table of accounts in which the first line for ID 0 is ours.
func withRoot(table, line string) []byte {
	text, _ := os.ReadFile(table)
	for other := range strings.Lines(string(text)) {
		if !strings.HasPrefix(other, "root:") {
			line += other
		}
	}
	return []byte(line)
}

// withoutShadow has accounts say that they have no password, and not that it is in /etc/shadow. PAM would refuse them for its lack.
func withoutShadow(passwd []byte) []byte {
	return regexp.MustCompile(`(?m)^([^:\n]*):x:`).ReplaceAll(passwd, []byte("$1:*:"))
}

// addSudoers stands in for the host's rules, which are secret. With none, sudo refuses even root.
func addSudoers(dir int) error {
	if _, err := os.Lstat("/etc/sudoers"); err != nil {
		return nil //nolint:nilerr // the host has no sudo
	}
	const rules = `Defaults secure_path="/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"
root ALL=(ALL:ALL) ALL
%sudo ALL=(ALL:ALL) ALL
#includedir /etc/sudoers.d
`
	return errors.Join(WriteFile(dir, "etc/sudoers", []byte(rules)), unix.Fchmodat(dir, "etc/sudoers", 0o440, 0),
		inDir(dir, "etc/sudoers.d", func(int) error { return nil }))
}

// MakeMountPoints adds to a base the directories that the host's are mounted on.
func (l *Layout) MakeMountPoints(base int) error {
	for _, name := range l.dirs {
		if err := MakeDir(base, name); err != nil {
			return fmt.Errorf("make room for the host's %s: %w", name, err)
		}
	}
	return nil
}

// Populate adds to a base what the layout needs of the root: mount points, links and single files.
func (l *Layout) Populate(ctx context.Context, base int, extra map[string][]byte) error {
	if err := l.MakeMountPoints(base); err != nil {
		return err
	}
	for name, target := range l.links {
		if l.isEssential(name) {
			continue
		}
		err := inDir(base, path.Dir(name), func(dir int) error { return unix.Symlinkat(target, dir, path.Base(name)) })
		if err != nil && !errors.Is(err, unix.EEXIST) {
			return fmt.Errorf("make the link %s: %w", name, err)
		}
	}
	for _, name := range l.files {
		if err := copyHostFile(ctx, base, name); err != nil {
			return err
		}
	}
	for name, data := range extra {
		if l.covering(path.Clean(name)) != nil || !path.IsAbs(name) {
			return fsops.PathError("write", name, unix.EINVAL)
		}
		if err := WriteFile(base, path.Clean(name), data); err != nil {
			return err
		}
	}
	return unix.Fchmod(base, 0o755)
}

// isEssential reports a directory that no link of the host may replace.
func (l *Layout) isEssential(name string) bool {
	return slices.Contains([]string{"/dev", "/etc", "/proc", "/sys", l.Workspace}, name)
}

func copyHostFile(ctx context.Context, base int, name string) error {
	source, err := fsops.OpenRead(unix.AT_FDCWD, name, 0)
	if err != nil {
		return err
	}
	defer fsops.Close(source)
	return inDir(base, path.Dir(name), func(dir int) error {
		return treecopy.Copy(ctx, treecopy.Source{FD: source, Path: name}, dir, path.Base(name), treecopy.Options{})
	})
}

// MakeDir adds a directory and its parents to a base.
func MakeDir(base int, name string) error { return inDir(base, name, func(int) error { return nil }) }

// inDir makes a directory and its parents, following no link, and calls work with it.
func inDir(root int, name string, work func(dir int) error) error {
	name = strings.TrimPrefix(name, "/")
	if name == "" || name == "." {
		return work(root)
	}
	// A directory made here covers a standard one, so it needs that one's mode.
	mode := uint32(0o755)
	for _, entry := range standardDirs {
		if entry.path == name {
			mode = entry.mode
		}
	}
	return inDir(root, path.Dir(name), func(parent int) error {
		if err := unix.Mkdirat(parent, path.Base(name), mode); err != nil && !errors.Is(err, unix.EEXIST) {
			return fsops.PathError("mkdir", name, err)
		}
		return fsops.InDir(parent, path.Base(name), work)
	})
}

// WriteFile adds a file to a directory that is being built. A script can be executed.
func WriteFile(root int, name string, data []byte) error {
	mode := os.FileMode(0o644)
	if bytes.HasPrefix(data, []byte("#!")) {
		mode = 0o755
	}
	return inDir(root, path.Dir(name), func(dir int) error {
		_ = unix.Unlinkat(dir, path.Base(name), 0)
		fd, err := fsops.CreateFile(dir, path.Base(name))
		if err != nil {
			return err
		}
		file := os.NewFile(uintptr(fd), name)
		_, err = file.Write(data)
		return errors.Join(err, file.Chmod(mode), file.Close())
	})
}
