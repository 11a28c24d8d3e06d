package patch

import (
	"bytes"
	"io/fs"
	"maps"
	"math/rand/v2"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"deltabox/golib/api"
)

// state has the files and links of a directory.
type state map[string]api.Blob

func file(text string) api.Blob { return api.Blob{Mode: api.FileMode, Data: []byte(text)} }
func program(text string) api.Blob {
	return api.Blob{Mode: api.ProgramMode, Data: []byte(text)}
}
func link(target string) api.Blob { return api.Blob{Mode: api.LinkMode, Data: []byte(target)} }

func sameBlob(a, b api.Blob) bool { return a.Mode == b.Mode && bytes.Equal(a.Data, b.Data) }

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func between(before, after state) (changes []api.Change) {
	both := maps.Clone(before)
	maps.Copy(both, after)
	for _, path := range slices.Sorted(maps.Keys(both)) {
		if !sameBlob(before[path], after[path]) {
			changes = append(changes, api.Change{Path: path, Old: before[path], New: after[path]})
		}
	}
	return changes
}

func populate(t *testing.T, files state) string {
	root, err := filepath.EvalSymlinks(t.TempDir())
	must(t, err)
	for path, blob := range files {
		name := filepath.Join(root, path)
		must(t, os.MkdirAll(filepath.Dir(name), 0o755))
		if blob.Mode == api.LinkMode {
			must(t, os.Symlink(string(blob.Data), name))
		} else {
			must(t, os.WriteFile(name, blob.Data, fs.FileMode(blob.Mode).Perm()))
		}
	}
	return root
}

// expect also fails for a directory that holds no file.
func expect(t *testing.T, root string, want state) {
	t.Helper()
	found := state{}
	must(t, filepath.Walk(root, func(name string, info fs.FileInfo, err error) error {
		must(t, err)
		path := strings.TrimPrefix(name, root+"/")
		switch {
		case info.IsDir():
			if empty, _ := isEmpty(name); empty && name != root {
				t.Errorf("%q is left empty", path)
			}
		case info.Mode().IsRegular():
			data, err := os.ReadFile(name)
			if found[path] = file(string(data)); info.Mode()&0o100 != 0 {
				found[path] = program(string(data))
			}
			return err
		default:
			target, err := os.Readlink(name)
			found[path] = link(target)
			return err
		}
		return nil
	}))
	for _, change := range between(found, want) {
		t.Fatalf("%q is %o %.200q, not %o %.200q", change.Path, change.Old.Mode, change.Old.Data, change.New.Mode, change.New.Data)
	}
}

func gitApply(t *testing.T, root string, text []byte, options ...string) {
	t.Helper()
	git := exec.Command("git", append([]string{"apply"}, options...)...)
	git.Dir, git.Stdin = root, bytes.NewReader(text)
	git.Env = []string{"GIT_CONFIG_NOSYSTEM=1", "GIT_CEILING_DIRECTORIES=" + filepath.Dir(root)}
	if printed, err := git.CombinedOutput(); err != nil {
		t.Fatalf("git apply %s: %v\n%.1000s\n%.3000s", options, err, printed, text)
	}
}

func pick[T any](random *rand.Rand, choices ...T) T { return choices[random.IntN(len(choices))] }

func randomText(random *rand.Rand, pieces int) (text string) {
	for range random.IntN(pieces) {
		text += pick(random, "a\n", "b\n", "c\n", "d\n", "\n", "\n", "é", "\r\n", "\r", "\f", " ", "\u2028", "-- a/x\n", "@@ -1 +1 @@\n", "\\ No\n")
	}
	return text
}

func randomBlob(random *rand.Rand, old api.Blob) api.Blob {
	text := string(old.Data)
	switch random.IntN(10) {
	case 0:
		return link(pick(random, "a", "../missing", "new\nline", "\xff"))
	case 1:
		text = ""
	case 2:
		noise := make([]byte, random.IntN(300))
		for i := range noise {
			noise[i] = byte(random.Uint32())
		}
		text = string(noise)
	case 3, 4:
		text = randomText(random, 400)
	default:
		for range random.IntN(6) {
			start := random.IntN(len(text) + 1)
			text = text[:start] + randomText(random, 5) + text[min(len(text), start+random.IntN(6)):]
		}
	}
	return pick(random, file, file, program)(text)
}

// randomState changes some of the files of another. Files and directories take each other's places.
func randomState(random *rand.Rand, old state) state {
	files := maps.Clone(old)
	for _, path := range slices.Sorted(maps.Keys(old)) {
		switch random.IntN(6) {
		case 0:
			delete(files, path)
		case 1, 2, 3:
			files[path] = randomBlob(random, old[path])
		}
	}
	for range 5 {
		var names []string
		for range 1 + random.IntN(3) {
			names = append(names, pick(random, "a", "b", "a.b", "two words", "é", "odd \"\xff\\\t\n name", ".gitignored", "end "))
		}
		path := strings.Join(names, "/")
		maps.DeleteFunc(files, func(other string, _ api.Blob) bool {
			return strings.HasPrefix(other, path+"/") || strings.HasPrefix(path, other+"/")
		})
		files[path] = randomBlob(random, file(randomText(random, 100)))
	}
	return files
}
