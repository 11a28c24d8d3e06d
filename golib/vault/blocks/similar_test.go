package blocks

import (
	"context"
	"os"
	"path/filepath"
	"slices"
	"testing"

	"deltabox/golib/driver"
)

// writeSimilar stores blocks as a directory with one file of each.
func (p pages) writeSimilar(v *Vault) *Pin {
	var sketch Sketch
	for index := range p {
		sketch.Add(uint64(index), BlockSize)
	}
	return must(v.Write(context.Background(), func(w *Writer) (Ref, error) {
		return w.PutSimilar(&sketch, func() (Ref, error) {
			tree := w.NewTree()
			for index := range int64(len(p)) {
				must(0, tree.Put(index, block(p[index])))
			}
			return tree.Finish()
		})
	}))
}

func bytesWritten(v *Vault) (total int64) {
	for _, entry := range must(os.ReadDir(v.path(blocksDir))) {
		total += must(entry.Info()).Size()
	}
	return total
}

func wholePages(count int64) pages {
	p := pages{}
	for index := range count {
		p[index] = uint64(2 * index)
	}
	return p
}

func TestProgramsShareASimilarDirectoryWhateverBecomesOfTheFirst(t *testing.T) {
	store, contents := t.TempDir(), wholePages(200)
	first := open(t, store)
	pin := contents.writeSimilar(first)
	for change := range int64(3) {
		before := bytesWritten(first)
		contents[change] = uint64(1000 + 2*change)
		next := open(t, store)
		shared := contents.writeSimilar(next)
		if added := bytesWritten(next) - before; added > 2*BlockSize {
			t.Fatalf("one changed block added %d bytes", added)
		}
		must(0, next.Read(func(r *Reader) error {
			return r.visit(shared.Ref, func(ref Ref) bool {
				if !next.unsynced[ref.segment] {
					t.Fatal("a shared block would not be synced")
				}
				return true
			})
		}))
		pin.Release()
		must(first.GC())
		contents.check(t, next, shared.Ref)
		pin = shared
	}
}

func TestTheOlderTreeIsFoundOnceTheNewerHasGone(t *testing.T) {
	store, contents := t.TempDir(), wholePages(200)
	first := open(t, store)
	must(0, first.Persist(driver.Metadata{ID: someID}, contents.writeSimilar(first)))
	changed := wholePages(200)
	changed[7] = 1000
	changed.writeSimilar(open(t, store)).Release()
	must(first.GC())
	before := bytesWritten(first)
	contents.writeSimilar(open(t, store))
	if added := bytesWritten(first) - before; added != 0 {
		t.Errorf("it added %d bytes", added)
	}
}

func TestNoDamageIsShared(t *testing.T) {
	for _, dir := range []string{blocksDir, hintsDir} {
		for name, damage := range map[string]func([]byte) []byte{
			"a flipped bit": func(data []byte) []byte { data[len(data)/2] ^= 1; return data },
			"zeros":         func(data []byte) []byte { return make([]byte, len(data)) },
			"a cut":         func(data []byte) []byte { return data[:len(data)/2] },
			"the last byte": func(data []byte) []byte { return data[:len(data)-1] },
		} {
			t.Run(dir+" "+name, func(t *testing.T) {
				store, contents := t.TempDir(), wholePages(200)
				first := open(t, store)
				contents.writeSimilar(first)
				for _, path := range must(filepath.Glob(first.path(dir, "*"))) {
					must(0, os.WriteFile(path, damage(must(os.ReadFile(path))), 0o600))
				}
				next := open(t, store)
				contents.check(t, next, contents.writeSimilar(next).Ref)
			})
		}
	}
}

func TestADocumentThatGrowsSharesItsLaterBlocks(t *testing.T) {
	v := open(t, t.TempDir())
	var text []byte
	for seed := range uint64(100) {
		text = append(text, block(seed)...)
	}
	put := func(value []byte) int64 {
		pin := must(v.Write(context.Background(), func(w *Writer) (Ref, error) { return w.PutDocument(nil, &value) }))
		var read []byte
		if must(0, v.Read(func(r *Reader) error { return r.Document(pin.Ref, nil, &read) })); !slices.Equal(read, value) {
			t.Error("it reads differently")
		}
		return bytesWritten(v)
	}
	if before := put(text); put(slices.Insert(text, 5, 1))-before > 5*BlockSize {
		t.Error("one more byte stored it all again")
	}
}
