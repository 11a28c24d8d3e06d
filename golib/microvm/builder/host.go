package builder

import (
	"archive/tar"
	"bytes"
	"context"
	"crypto/rand"
	"crypto/sha256"
	"fmt"
	"io"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"deltabox/golib/files/installed"
	"deltabox/golib/files/layout"
	"deltabox/golib/files/secrets"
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
	sum.Write(append(edition, "without secrets"...)) // a base that was built with them must not be used again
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
	wanted := layout.Wanted{Frozen: h.Paths}
	for _, name := range h.Paths {
		if store := installed.NixStore(name); store != "" {
			wanted.Live = append(wanted.Live, store)
		}
	}
	shown, err := layout.New(layout.Host{Home: h.Home, Own: []string{h.Store}, CanOverlay: func(string) bool { return false }}, wanted)
	if err != nil {
		return err
	}
	own, _ := filepath.EvalSymlinks(string(dir))
	roots, hidden := append(shown.Loose(), "/etc"), []string{own, h.Store}
	var selections []installed.Selection
	for _, mount := range shown.Mounts {
		switch {
		case mount.Kind == layout.Masked:
			hidden = append(hidden, mount.Path)
		case mount.Frozen != nil:
			hidden, selections = append(hidden, mount.Path), append(selections, *mount.Frozen)
		default:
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
	t.clean = withoutSecrets
	for i := 0; i < len(roots) && err == nil; i++ {
		if roots[i] == "/etc" || !layout.Within(roots[i], "/etc") {
			err = t.add(roots[i], roots[i])
		}
	}
	for i := 0; i < len(selections) && err == nil; i++ {
		err = t.addSelection(selections[i], []string{own, h.Store})
	}
	if err != nil {
		return err
	}
	return t.Close()
}

// withoutSecrets is a tree's clean.
func withoutSecrets(name string, size int64) (text []byte, changed, shown bool) {
	relative, inEtc := strings.CutPrefix(name, "/etc/")
	if size > secrets.MaxText || !inEtc && !slices.Contains(secrets.SystemSettings, name) {
		return nil, false, true
	}
	if !inEtc {
		relative = path.Base(name)
	}
	original, _ := os.ReadFile(name)
	text, shown = secrets.FromEtc(relative, original)
	return text, !bytes.Equal(text, original), shown
}

// addSelection adds what belongs to a Python, as the guest's root's own, so that sandboxes can read it whatever its mode.
func (t *tree) addSelection(selection installed.Selection, hidden []string) error {
	files, err := installed.Scan(context.Background(), selection, installed.Observer{})
	for i := 0; i < len(files) && err == nil; i++ {
		f := &files[i]
		if f.Stat.Mode == 0 && unix.Stat(f.Source, &f.Stat) != nil || slices.ContainsFunc(hidden, func(dir string) bool {
			return dir != "" && layout.Within(f.Path, dir) && layout.Within(dir, selection.Root)
		}) {
			continue
		}
		header := &tar.Header{Format: tar.FormatPAX, Name: f.Path[1:], Mode: int64(f.Stat.Mode&0o777 | 0o444), ModTime: time.Unix(f.Stat.Mtim.Unix())}
		if f.Stat.Mode&0o111 != 0 {
			header.Mode |= 0o111
		}
		switch err = t.makeDir(path.Dir(f.Path)); {
		case err != nil || t.made[f.Path]:
		case fsops.IsDir(&f.Stat):
			header.Typeflag, t.made[f.Path] = tar.TypeDir, true
			err = t.WriteHeader(header)
		case fsops.IsSymlink(&f.Stat):
			header.Typeflag, header.Linkname = tar.TypeSymlink, f.Text
			err = t.WriteHeader(header)
		case f.Rewritten:
			err = t.addText(header, []byte(f.Text))
		case isReadable(f.Source, &f.Stat):
			err = t.addOpened(fsops.Top(unix.AT_FDCWD, f.Source), f.Source, f.Path, header, &f.Stat)
		}
	}
	return err
}

func isReadable(name string, stat *unix.Stat_t) bool {
	if fsops.IsDir(stat) {
		return unix.Access(name, unix.R_OK|unix.X_OK) == nil
	}
	return unix.Access(name, unix.R_OK) == nil
}
