package builder

import (
	"archive/tar"
	"bytes"
	"errors"
	"io"
	"os"
	"path/filepath"
	"testing"

	"golang.org/x/sys/unix"

	"deltabox/golib/files/installed"
)

func TestABaseHasThePackagesAndNoSecrets(t *testing.T) {
	prefix, _ := filepath.EvalSymlinks(t.TempDir())
	for name, text := range map[string]string{
		"pyvenv.cfg": "", ".env": "PLANTED", "bin/activate": "export A_TOKEN=PLANTED", "lib/python3.9/site-packages/a.py": "code",
	} {
		if err := errors.Join(os.MkdirAll(filepath.Dir(prefix+"/"+name), 0o700), os.WriteFile(prefix+"/"+name, []byte(text), 0o600)); err != nil {
			t.Fatal(err)
		}
	}
	var archive bytes.Buffer
	made, err := newTree(&archive, func(string, *unix.Stat_t) bool { return false }, func(id int) int { return id })
	if err := errors.Join(err, made.addSelection(installed.Selection{Root: prefix, Paths: []string{prefix}}, nil), made.Close()); err != nil {
		t.Fatal(err)
	}
	if bytes.Contains(archive.Bytes(), []byte("PLANTED")) {
		t.Error("the base has a secret")
	}
	entries := tar.NewReader(&archive)
	for header, err := entries.Next(); err == nil; header, err = entries.Next() {
		if text, _ := io.ReadAll(entries); "/"+header.Name == prefix+"/lib/python3.9/site-packages/a.py" && string(text) == "code" && header.Mode == 0o644 {
			return
		}
	}
	t.Error("the base lacks the package, or not everyone can read it")
}
