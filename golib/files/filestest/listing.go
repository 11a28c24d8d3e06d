package filestest

import (
	"fmt"
	"hash/crc32"
	"os"
	"path/filepath"
	"slices"
	"syscall"
	"testing"

	"golang.org/x/sys/unix"

	"deltabox/golib/sys/fsops"
)

// Listing describes all that a checkpoint must keep of each entry of a tree.
type Listing map[string]string

// List describes a directory, itself included.
func List(t testing.TB, root string) Listing {
	t.Helper()
	listing := Listing{}
	describe := func(name string, stat *unix.Stat_t) error {
		text := fmt.Sprintf("mode %o owner %d:%d modified %v", stat.Mode, stat.Uid, stat.Gid, stat.Mtim)
		whole := root + "/" + name
		if fsops.IsSymlink(stat) {
			target, err := os.Readlink(whole)
			listing[name] = text + " to " + target
			return err
		}
		if fsops.IsRegular(stat) {
			data, err := os.ReadFile(whole)
			if err != nil {
				return err
			}
			text += fmt.Sprintf(" links %d size %d sum %x", stat.Nlink, len(data), crc32.ChecksumIEEE(data))
		}
		if fsops.IsRegular(stat) || fsops.IsDir(stat) {
			fd, err := fsops.OpenRead(unix.AT_FDCWD, whole, 0)
			if err != nil {
				return err
			}
			defer fsops.Close(fd)
			attributes, err := fsops.ReadAttributes(fd)
			if err != nil {
				return err
			}
			text += fmt.Sprintf(" %q", attributes.Extended)
		}
		listing[name] = text
		return nil
	}
	Must(t, fsops.InDir(unix.AT_FDCWD, root+"/.", func(dir int) error {
		stat, _ := fsops.Stat(dir, "")
		if err := describe(".", &stat); err != nil {
			return err
		}
		return fsops.Walk(dir, describe)
	}))
	return listing
}

// Expect checks that a directory is as listed.
func (want Listing) Expect(t testing.TB, root, when string) {
	t.Helper()
	got := List(t, root)
	var differences []string
	for _, listing := range []Listing{got, want} {
		for name := range listing {
			if got[name] != want[name] {
				differences = append(differences, fmt.Sprintf("\n%q\n   is %s\n  not %s", name, got[name], want[name]))
			}
		}
	}
	if len(differences) > 0 {
		slices.Sort(differences)
		t.Fatalf("%s: %s", when, slices.Compact(differences))
	}
}

// Write makes a file and its parents.
func Write(t testing.TB, name, text string) {
	t.Helper()
	Must(t, os.MkdirAll(filepath.Dir(name), 0o755))
	Must(t, os.WriteFile(name, []byte(text), 0o644))
}

// Stored is how many bytes of regular files a store holds.
func (r *Rig) Stored() (bytes int64) {
	r.T.Helper()
	r.Settle()
	seen := map[uint64]bool{}
	Must(r.T, filepath.Walk(r.Store, func(_ string, info os.FileInfo, err error) error {
		if err != nil {
			return err
		}
		if info.Name() == "mounts.d" {
			return filepath.SkipDir
		}
		if stat, _ := info.Sys().(*syscall.Stat_t); info.Mode().IsRegular() && !seen[stat.Ino] {
			seen[stat.Ino] = true
			bytes += stat.Blocks * 512
		}
		return nil
	}))
	return bytes
}
