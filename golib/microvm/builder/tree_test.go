package builder

import (
	"archive/tar"
	"bytes"
	"errors"
	"os"
	"path"
	"slices"
	"strings"
	"testing"

	"golang.org/x/sys/unix"
)

func TestATreeIsWrittenParentsFirstAndFollowsNoLink(t *testing.T) {
	top := t.TempDir()
	var archive bytes.Buffer
	made, err := newTree(&archive, func(name string, _ *unix.Stat_t) bool { return name == top+"/d/skipped" }, func(id int) int { return id })
	err = errors.Join(err, os.MkdirAll(top+"/d/skipped/under", 0o700), os.WriteFile(top+"/d/file", []byte("data"), 0o600), os.Symlink("d", top+"/link"))
	if err := errors.Join(err, made.add(top, "/at"), made.add(top+"/missing", "/missing"), made.Close()); err != nil {
		t.Fatal(err)
	}
	var got []string
	seen, entries := map[string]bool{".": true}, tar.NewReader(&archive)
	for header, err := entries.Next(); err == nil; header, err = entries.Next() {
		if seen[header.Name] = true; !seen[path.Dir(header.Name)] {
			t.Errorf("%s comes before its directory", header.Name)
		}
		if strings.HasPrefix(header.Name, "at") || header.Name == "missing" {
			got = append(got, header.Name+":"+string(header.Typeflag)+header.Linkname)
		}
	}
	if slices.Sort(got); !slices.Equal(got, []string{"at/d/file:0", "at/d:5", "at/link:2d", "at:5"}) {
		t.Errorf("got %q", got)
	}
}
