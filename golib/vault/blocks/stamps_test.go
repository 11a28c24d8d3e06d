package blocks

import (
	"os"
	"testing"
)

// segmentOf gives the file that holds a tree's first entry.
func segmentOf(v *Vault, root Ref) (path string) {
	_ = v.Read(func(r *Reader) error {
		return r.Each(root, func(_ int64, ref Ref) error {
			path = v.path(blocksDir, segmentName(ref.segment))
			return os.ErrClosed
		})
	})
	return path
}

func overwrite(path string, offset int64) {
	file := must(os.OpenFile(path, os.O_WRONLY, 0))
	defer file.Close()
	must(file.WriteAt([]byte("damage"), offset))
}

func TestATokenOutlastsTheProgramsOwnChanges(t *testing.T) {
	v := open(t, t.TempDir())
	token := v.Token()
	first, second := run(0, 600).write(v), run(300, 600).write(v)
	for _, pin := range []*Pin{first, second} { // the first is punched out, and the second takes the segments with it
		pin.Release()
		if freed := must(v.GC()); freed == 0 || !v.UnchangedSince(token) {
			t.Fatalf("%d bytes were freed, and the token holds: %t", freed, v.UnchangedSince(token))
		}
	}
	if run(0, 10).write(v); !v.UnchangedSince(token) || v.UnchangedSince(0) {
		t.Fatal("only the zero token should fail")
	}
}

func TestAChangeFromOutsideEndsAToken(t *testing.T) {
	for name, change := range map[string]func(string){
		"write":    func(path string) { overwrite(path, 100) },
		"truncate": func(path string) { _ = os.Truncate(path, BlockSize) },
		"remove":   func(path string) { _ = os.Remove(path) },
		"replace": func(path string) {
			_ = os.WriteFile(path+".new", must(os.ReadFile(path)), 0o600)
			_ = os.Rename(path+".new", path)
		},
	} {
		for _, thenAppend := range []bool{false, true} {
			v := open(t, t.TempDir())
			token := v.Token()
			if change(segmentOf(v, run(0, 10).write(v).Ref)); thenAppend {
				run(10, 10).write(v)
			}
			if v.UnchangedSince(token) || !v.UnchangedSince(v.Token()) {
				t.Errorf("%s, with an append after it (%t), should end the old token alone", name, thenAppend)
			}
		}
	}
}
