package unpack_test

import (
	"bytes"
	"fmt"
	"math/rand/v2"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"golang.org/x/sys/unix"

	"deltabox/golib/oci"
	"deltabox/golib/oci/unpack"
	"deltabox/golib/sys/fsops"
)

// stack unpacks each layer into a directory of its own, and gives those, the newest first.
func stack(dir string, layers [][]byte) (dirs []string, err error) {
	for i, layer := range layers {
		own := filepath.Join(dir, fmt.Sprint(i))
		tree, err := unpack.New(own, dirs...)
		if err != nil {
			return nil, err
		}
		if err = tree.Apply(bytes.NewReader(layer), unpack.Layer); err == nil {
			_, err = tree.Finish()
		}
		if tree.Close(); err != nil {
			return nil, err
		}
		dirs = slices.Insert(dirs, 0, own)
	}
	return dirs, nil
}

// facts adds modes and times to a listing, and which names are one file.
func facts(t *testing.T, root string) string {
	names := map[uint64][]string{}
	must(t, fsops.InDir(unix.AT_FDCWD, root, func(dir int) error {
		return fsops.Walk(dir, func(name string, stat *unix.Stat_t) error {
			names[stat.Ino] = append(names[stat.Ino], fmt.Sprintf("%s %o %d", name, stat.Mode, stat.Mtim.Nano()))
			return nil
		})
	}))
	var files []string
	for _, same := range names {
		files = append(files, strings.Join(slices.Sorted(slices.Values(same)), " = "))
	}
	return listing(t, root) + "\n" + strings.Join(slices.Sorted(slices.Values(files)), "\n")
}

func TestAStackShowsWhatOneDirectoryWould(t *testing.T) {
	random := rand.New(rand.NewPCG(3, 4))
	pick := func(choices ...string) string { return choices[random.IntN(len(choices))] }
	name := func() string { return pick("", "", "a/", "b/", "a/b/") + pick("a", "f", "g", "h") }
	compared := 0
	for range 80 {
		text := "a/, a/f=0, b/g => a/f, g => a/f, a/b/h=0 | f=0"
		for i := range 5 {
			text += pick(", ", " | ") + pick(name()+"/", name()+"="+fmt.Sprint(i), name()+" => "+pick("a/f", "g", "f"), name()+" -> "+pick("/a", "../b", "b"),
				pick("", "a/", "b/")+pick(".wh.a=", ".wh.b=", ".wh.f=", ".wh.g=", ".wh..wh..opq="))
		}
		dir, layers := t.TempDir(), layersOf(t, text)
		flatErr := flatten(filepath.Join(dir, "flat"), unpack.Layer, layers...)
		dirs, err := stack(dir, layers)
		if fmt.Sprint(err) != fmt.Sprint(flatErr) {
			t.Errorf("%s: got %v, want %v", text, err, flatErr)
		} else if err == nil {
			must(t, oci.Overlay(dirs, ""))
			if got, want := facts(t, dirs[0]), facts(t, filepath.Join(dir, "flat")); got != want {
				t.Errorf("%s: got\n%s\nwant\n%s", text, got, want)
			}
			must(t, unix.Unmount(dirs[0], 0))
			compared++
		}
	}
	if compared < 25 {
		t.Errorf("only %d images could be unpacked", compared)
	}
}
