package builder

import (
	"crypto/rand"
	"crypto/sha256"
	"fmt"
	"io"
	"os"
	"path"
	"path/filepath"
	"slices"

	"golang.org/x/sys/unix"

	"deltabox/golib/files/layout"
	"deltabox/golib/microvm/guestdir"
	"deltabox/golib/sys/fsops"
)

const editionName = "edition"

// Host is a base that has what a sandbox with no image sees of this machine.
type Host struct {
	Store, Home string
	Paths       []string // the calling Python's
}

// Name changes when a package of the system or of Python is installed, upgraded or removed. Reading every file's
// time would take seconds, so it looks only where package managers leave their mark.
func (h Host) Name(dir guestdir.Dir) string {
	sum := sha256.New()
	edition, _ := os.ReadFile(dir.Path(editionName))
	sum.Write(edition)
	for _, changed := range []string{"/usr/bin", "/usr/sbin", "/usr/lib", "/usr/lib64", "/usr/lib/x86_64-linux-gnu", "/usr/local/bin"} {
		if info, err := os.Stat(changed); err == nil {
			fmt.Fprintln(sum, changed, info.ModTime().UnixNano())
		}
	}
	for _, shown := range h.Paths {
		fmt.Fprintf(sum, "%q\n", shown)
		for _, pattern := range []string{"*-info", "lib/python*/*-packages/*-info", "local/lib/python*/*-packages/*-info"} {
			records, _ := filepath.Glob(path.Join(quoted(shown), pattern))
			fmt.Fprintf(sum, "%q\n", records)
		}
	}
	return fmt.Sprintf("host-%x", sum.Sum(nil))
}

// quoted is a path as a pattern that matches only itself.
func quoted(name string) string {
	var pattern []byte
	for _, c := range []byte(name) {
		if slices.Contains([]byte(`*?[\`), c) {
			pattern = append(pattern, '\\')
		}
		pattern = append(pattern, c)
	}
	return string(pattern)
}

// Build gives the base's name. Checkpoints depend on a base, so one that is renewed gets a new name.
func (h Host) Build(dir guestdir.Dir, renew bool) (string, error) {
	if renew {
		if err := write(dir.Path(editionName), true, func(file *os.File) error {
			_, err := file.WriteString(rand.Text())
			return err
		}); err != nil {
			return "", err
		}
	}
	name := h.Name(dir)
	return name, writeBase(dir.Base(name), func(to io.Writer) error { return h.list(to, dir) })
}

func (h Host) list(to io.Writer, dir guestdir.Dir) error {
	shown, err := layout.New(layout.Host{Home: h.Home, Store: h.Store, CanOverlay: func(string) bool { return false }}, h.Paths)
	if err != nil {
		return err
	}
	own, _ := filepath.EvalSymlinks(string(dir))
	roots, hidden := append(shown.Loose(), "/etc"), []string{own}
	for _, mount := range shown.Mounts {
		if mount.Kind == layout.Masked {
			hidden = append(hidden, mount.Path)
		} else {
			roots = append(roots, mount.Path)
		}
	}
	// The guest's root can read the whole disk, so that has nothing which a sandbox is not shown.
	skip := func(name string, stat *unix.Stat_t) bool {
		if layout.Within(name, "/etc") {
			return !layout.IsPublic(unix.AT_FDCWD, name, stat)
		}
		return slices.Contains(hidden, name) || !fsops.IsSymlink(stat) && !isReadable(name, stat)
	}
	t, err := newTree(to, skip, func(id int) int { return id })
	for i := 0; i < len(roots) && err == nil; i++ {
		if roots[i] == "/etc" || !layout.Within(roots[i], "/etc") {
			err = t.add(roots[i], roots[i])
		}
	}
	if err != nil {
		return err
	}
	return t.Close()
}

func isReadable(name string, stat *unix.Stat_t) bool {
	if fsops.IsDir(stat) {
		return unix.Access(name, unix.R_OK|unix.X_OK) == nil
	}
	return unix.Access(name, unix.R_OK) == nil
}
