package blocks

import (
	"context"
	"os"
	"testing"
)

func TestProgramsShareAFileWhileItIsWhole(t *testing.T) {
	store, contents := t.TempDir(), pages{0: 2, 1: 4, 2: 6}
	putOnce := func() (root *Pin, stored bool) {
		v := open(t, store)
		root = must(v.Write(context.Background(), func(w *Writer) (Ref, error) {
			file, err := w.PutOnce([32]byte{1}, 3*BlockSize, func() (file File, err error) {
				tree := w.NewTree()
				for index := range int64(len(contents)) {
					must(0, tree.Put(index, block(contents[index])))
				}
				stored = true
				file.Blocks, err = tree.Finish()
				return file, err
			})
			return file.Blocks, err
		}))
		contents.check(t, v, root.Ref)
		return root, stored
	}
	first, _ := putOnce()
	if second, stored := putOnce(); stored || second.Ref != first.Ref {
		t.Fatal("a second program stored the file again")
	}
	v := open(t, store)
	must(0, v.Read(func(r *Reader) error {
		return r.Each(first.Ref, func(_ int64, ref Ref) error {
			return os.WriteFile(v.path(blocksDir, segmentName(ref.segment)), make([]byte, 3*BlockSize), 0o600)
		})
	}))
	if _, stored := putOnce(); !stored {
		t.Fatal("a damaged copy was shared")
	}
}
