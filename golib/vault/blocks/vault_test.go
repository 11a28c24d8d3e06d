package blocks

import (
	"bytes"
	"context"
	"log/slog"
	"maps"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"deltabox/golib/driver"
	"deltabox/golib/fault"
	"deltabox/golib/log"
)

const someID = "0123456789abcdef"

// pages is a sparse array of blocks, each made from a seed.
type pages map[int64]uint64

func block(seed uint64) []byte {
	data := make([]byte, BlockSize-seed%2*100)
	_, _ = rand.NewChaCha8([32]byte{byte(seed), byte(seed >> 8), byte(seed >> 16)}).Read(data)
	return data
}

func open(t testing.TB, store string) *Vault {
	v := New(store)
	v.schedule.stop() // the tests say when
	t.Cleanup(v.Close)
	return v
}

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func (p pages) write(v *Vault) *Pin {
	return must(v.Write(context.Background(), func(w *Writer) (Ref, error) {
		tree := w.NewTree()
		for _, index := range slices.Sorted(maps.Keys(p)) {
			if err := tree.Put(index, block(p[index])); err != nil {
				return Ref{}, err
			}
		}
		return tree.Finish()
	}))
}

func (p pages) check(t *testing.T, v *Vault, root Ref) {
	t.Helper()
	seen := 0
	err := v.Read(func(r *Reader) error {
		return r.Each(root, func(index int64, ref Ref) error {
			data, err := r.Block(ref)
			if seed, has := p[index]; err == nil && (!has || !bytes.Equal(data, block(seed))) {
				t.Errorf("block %d is wrong", index)
			}
			seen++
			return err
		})
	})
	if err != nil || seen != len(p) {
		t.Fatalf("read %d of %d blocks: %v", seen, len(p), err)
	}
}

func run(first, count int64) pages {
	p := pages{}
	for index := range count {
		p[index] = uint64(2 * (first + index))
	}
	return p
}

func total(v *Vault) int64 { return must(v.Usage(map[string]Ref{})).Total }

func TestTreesOfEveryShape(t *testing.T) {
	v := open(t, t.TempDir())
	for _, p := range []pages{{}, {0: 1}, {1: 1}, {63: 1, 64: 2}, {0: 1, 4095: 1, 4096: 3, 1 << 35: 4, 1<<52 - 1: 5}, run(0, 4097)} {
		p.check(t, v, p.write(v).Ref)
	}
}

func TestOnlyWhatChangedIsStoredAndNoTreeNeedsAnother(t *testing.T) {
	v := open(t, t.TempDir())
	first, second := run(0, 2000), run(0, 2000)
	second[7], second[1500] = 9000, 9002
	old := first.write(v)
	before := total(v)
	current := second.write(v)
	if added := total(v) - before; added > 4*BlockSize {
		t.Fatalf("two pages took %d bytes", added)
	}
	old.Release()
	if freed := must(v.GC()); freed < 2*BlockSize || freed > 4*BlockSize {
		t.Fatalf("freed %d bytes", freed)
	}
	second.check(t, v, current.Ref)
	first.check(t, v, first.write(v).Ref) // the collected pages are not mistaken for stored ones
}

// Several programs write, persist, release and collect at random, and every tree that is held stays whole.
func TestProgramsShareAStore(t *testing.T) {
	store, random := t.TempDir(), rand.New(rand.NewPCG(2, 2))
	programs := []*Vault{open(t, store), open(t, store), open(t, store)}
	held := map[*Pin]pages{}
	var order []*Pin
	for step := range 300 {
		switch v := programs[random.IntN(3)]; {
		case random.IntN(5) == 0:
			must(v.GC())
			for pin, p := range held {
				p.check(t, v, pin.Ref)
			}
		case len(order) > 0 && random.IntN(2) == 0:
			at := random.IntN(len(order))
			order[at].Release()
			delete(held, order[at])
			order = slices.Delete(order, at, at+1)
		default:
			p := pages{int64(step): uint64(step)}
			for range 20 {
				p[random.Int64N(200)] = random.Uint64N(60)
			}
			order = append(order, p.write(v))
			held[order[len(order)-1]] = p
		}
	}
	for _, pin := range order {
		pin.Release()
	}
	if must(programs[0].GC()); total(programs[0]) != 0 {
		t.Fatalf("%d bytes are left", total(programs[0]))
	}
}

func TestADeadProgramLeavesOnlyWhatItPersisted(t *testing.T) {
	store := t.TempDir()
	dead, kept := open(t, store), run(0, 100)
	if err := dead.Persist(driver.Metadata{ID: someID, Name: "a\xff"}, kept.write(dead)); err != nil {
		t.Fatal(err)
	}
	run(1000, 500).write(dead)
	draft := dead.path(recordsDir, draftPrefix+"1")
	_ = os.WriteFile(draft, []byte("half"), 0o600)
	dead.pins.close()

	v := open(t, store)
	if freed := must(v.GC()); freed < 500*BlockSize {
		t.Fatalf("freed %d bytes", freed)
	}
	if _, err := os.Stat(draft); err == nil || len(must(os.ReadDir(v.path(programsDir)))) > 0 {
		t.Error("the dead program's files are still there")
	}
	if all := must(v.List()); len(all) != 1 || all[0].Name != "a\xff" {
		t.Fatalf("the list is %v", all)
	}
	pin, before := must(v.Get(someID)), total(v)
	kept.check(t, v, pin.Ref)
	if again := kept.write(v); again.Ref != pin.Ref || total(v) != before {
		t.Error("what was opened was stored again")
	}
}

func TestDamageStopsGC(t *testing.T) {
	v := open(t, t.TempDir())
	pin := run(0, 100).write(v)
	if err := v.Persist(driver.Metadata{ID: someID}, pin); err != nil {
		t.Fatal(err)
	}
	pin.Release()
	path := v.path(recordsDir, someID)
	whole := must(os.ReadFile(path))
	for at := range whole {
		changed := slices.Clone(whole)
		changed[at] ^= 1
		for _, data := range [][]byte{changed, whole[:at]} {
			if _, err := parseRecord(someID, data); !fault.Is(err, fault.CorruptCheckpoint) {
				t.Fatalf("damage at byte %d gave %v", at, err)
			}
		}
	}
	_ = os.WriteFile(path, whole[:40], 0o600)
	if _, err := v.GC(); !fault.Is(err, fault.CorruptCheckpoint) {
		t.Fatalf("GC gave %v", err)
	}
	_ = os.WriteFile(path, whole, 0o600)
	run(0, 100).check(t, v, must(v.Get(someID)).Ref)
}

func TestABackgroundGCThatFailsWarnsOnce(t *testing.T) {
	queue := &log.Queue{}
	log.SetReader(slog.LevelWarn, queue.Put)
	v := New(t.TempDir())
	t.Cleanup(v.Close)
	run(0, 1).write(v)
	if err := os.WriteFile(v.path(recordsDir, someID), []byte("damaged"), 0o600); err != nil {
		t.Fatal(err)
	}
	for range 2 {
		v.GCSoon()
		v.Settle()
	}
	if got := queue.Take(); len(got) != 1 || got[0].Level != slog.LevelWarn || !strings.Contains(got[0].Message, someID) {
		t.Errorf("got %+v", got)
	}
}

// testdata/store-1 is a store as format 1 wrote it, and is never regenerated.
func TestAStoreOfFormat1Opens(t *testing.T) {
	store := t.TempDir()
	if err := os.CopyFS(filepath.Join(store, DirName), os.DirFS("testdata/store-1")); err != nil {
		t.Fatal(err)
	}
	_ = os.Chmod(filepath.Join(store, DirName), 0o700)
	_ = os.Mkdir(filepath.Join(store, DirName, programsDir), 0o700)
	v := open(t, store)
	if metadata := must(v.Metadata(someID)); metadata.Name != "first" || metadata.Created != 5 {
		t.Errorf("the metadata is %v", metadata)
	}
	checkDocument(t, v, must(v.Get(someID)).Ref)
	checkDocument(t, v, must(load(v, must(os.ReadFile("testdata/archive-1")))).Ref)
}
