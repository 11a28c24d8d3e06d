package pack_test

import (
	"context"
	"os"
	"path/filepath"
	"testing"

	"golang.org/x/sys/unix"

	"deltabox/golib/fault"
	"deltabox/golib/files/pack"
	"deltabox/golib/sys/fsops"
	"deltabox/golib/vault/blocks"
)

func TestAForgedDirectoryWritesNothingOutside(t *testing.T) {
	outside := t.TempDir()
	secret := filepath.Join(outside, "secret")
	if err := os.WriteFile(secret, []byte("mine"), 0o644); err != nil {
		t.Fatal(err)
	}
	file := func(name string, inode int) pack.Entry {
		return pack.Entry{Name: name, Type: unix.S_IFREG, Inode: inode}
	}
	link := func(name, target string) pack.Entry {
		return pack.Entry{Name: name, Type: unix.S_IFLNK, Target: target}
	}
	dir := func(name string, children ...pack.Entry) pack.Entry {
		own := fsops.Attributes{Mode: 0o700, UID: uint32(os.Getuid()), GID: uint32(os.Getgid())}
		return pack.Entry{Name: name, Type: unix.S_IFDIR, Children: children, Attributes: own}
	}
	redirected := dir("d")
	redirected.Attributes.Extended = map[string]string{"user.overlay.redirect": "/etc"}
	for name, root := range map[string]pack.Entry{
		"a parent":                dir("", dir("..", file("x", 0))),
		"a path":                  dir("", link("a", outside), file("a/x", 0)),
		"an absolute path":        dir("", file(outside+"/x", 0)),
		"a directory over a link": dir("", link("a", outside), dir("a", file("x", 0))),
		"a file over a link":      dir("", link("a", secret), file("a", 0)),
		"a device":                dir("", pack.Entry{Name: "disk", Type: unix.S_IFBLK}),
		"an overlay's own record": dir("", redirected),
	} {
		store := t.TempDir()
		v := blocks.New(store)
		pin, err := v.Write(context.Background(), func(w *blocks.Writer) (blocks.Ref, error) { return w.PutDocument(nil, &root) })
		if err != nil {
			t.Fatal(err)
		}
		err = v.Read(func(r *blocks.Reader) error {
			return pack.Unpack(context.Background(), r, pin.Ref, unix.AT_FDCWD, filepath.Join(store, "layer"))
		})
		v.Close()
		entries, _ := os.ReadDir(outside)
		if text, _ := os.ReadFile(secret); !fault.Is(err, fault.CorruptCheckpoint) || len(entries) != 1 || string(text) != "mine" {
			t.Errorf("%s gave %v, and left %d files and %q", name, err, len(entries), text)
		}
	}
}
