package blocks

import (
	"bytes"
	"context"
	"crypto/sha256"
	"encoding/binary"
	"math/rand/v2"
	"os"
	"slices"
	"testing"

	"deltabox/golib/fault"
)

type letter struct {
	words    []string `stored:"words"`
	enclosed File     `stored:"enclosed"`
}

func writeDocument(v *Vault) *Pin {
	return must(v.Write(context.Background(), func(w *Writer) (Ref, error) {
		tree := w.NewTree()
		err := tree.PutRange(70*BlockSize, []byte("after a hole"))
		if err != nil {
			return Ref{}, err
		}
		return w.PutDocument(nil, &letter{[]string{"one", "two"}, File{70*BlockSize + 12, must(tree.Finish())}})
	}))
}

func readDocument(v *Vault, root Ref) (l letter, data string, err error) {
	err = v.Read(func(r *Reader) error {
		if err := r.Document(root, nil, &l); err != nil {
			return err
		}
		return r.Runs(l.enclosed, func(_ int64, run []byte) error {
			data += string(run)
			return nil
		})
	})
	return l, data, err
}

func checkDocument(t *testing.T, v *Vault, root Ref) {
	t.Helper()
	if l, data, err := readDocument(v, root); err != nil || data != "after a hole" || !slices.Equal(l.words, []string{"one", "two"}) {
		t.Fatalf("got %v, %q, %v", l, data, err)
	}
}

func archive(t testing.TB) []byte {
	v := open(t, t.TempDir())
	var out bytes.Buffer
	if err := v.Save(context.Background(), writeDocument(v).Ref, &out, func(int64, int64) {}); err != nil {
		t.Fatal(err)
	}
	return out.Bytes()
}

func load(v *Vault, data []byte) (*Pin, error) {
	return v.Load(context.Background(), bytes.NewReader(data), int64(len(data)), func(int64, int64) {})
}

// sealed gives the body of an archive its checksum, as a forger would.
func sealed(body []byte) []byte {
	sum := sha256.Sum256(body)
	return slices.Concat(body, sum[:])
}

func forge(blocks ...[]byte) []byte {
	body := slices.Concat(blocks...)
	head := archiveHead{uint64(len(versionLine(archivePrefix)) + 16 + len(body) + sha256.Size), uint64(len(blocks))}
	return sealed(append(must(binary.Append([]byte(versionLine(archivePrefix)), binary.LittleEndian, head)), body...))
}

func TestAnArchiveComesBackOnlyWhole(t *testing.T) {
	v, whole := open(t, t.TempDir()), archive(t)
	checkDocument(t, v, must(load(v, whole)).Ref)
	for at := range whole {
		changed := slices.Clone(whole)
		changed[at] ^= 0x40
		for _, data := range [][]byte{changed, whole[:at]} {
			if _, err := load(v, data); !fault.Is(err, fault.CorruptCheckpoint) && !fault.Is(err, fault.LimitExceeded) {
				t.Fatalf("damage at byte %d gave %v", at, err)
			}
		}
	}
}

func TestArchivesPastTheLimitsAreRefused(t *testing.T) {
	store := t.TempDir()
	v := open(t, store)
	vast := must(binary.Append([]byte(versionLine(archivePrefix)), binary.LittleEndian, archiveHead{maxArchive + 1, 1}))
	if _, err := load(v, sealed(vast)); !fault.Is(err, fault.LimitExceeded) || len(must(os.ReadDir(store))) > 0 {
		t.Errorf("a vast archive gave %v", err)
	}
	// Each table names the block before it in each of its places.
	nested := func(depth int, places uint64, count int) []byte {
		blocks := [][]byte{{1, 0, 'x'}}
		for before := range uint32(depth) {
			table := binary.LittleEndian.AppendUint16(nil, uint16(tableBit|(tableHead+4*count)))
			table = binary.LittleEndian.AppendUint64(append(table, 0), places)
			blocks = append(blocks, append(table, bytes.Repeat(binary.LittleEndian.AppendUint32(nil, before), count)...))
		}
		return forge(blocks...)
	}
	must(load(v, nested(3, 1<<64-1, fanout)))
	for name, data := range map[string][]byte{"a bomb": nested(6, 1<<64-1, fanout), "a deep one": nested(maxNesting+1, 1, 1)} {
		if _, err := load(v, data); !fault.Is(err, fault.LimitExceeded) {
			t.Errorf("%s gave %v", name, err)
		}
	}
}

// FuzzLoad runs its seeded mutations with the other tests. go test -fuzz goes on from them.
func FuzzLoad(f *testing.F) {
	random, whole := rand.New(rand.NewPCG(3, 3)), archive(f)
	for range 1500 {
		body := slices.Clone(whole[:len(whole)-sha256.Size])
		for range 1 + random.IntN(2) {
			body[random.IntN(len(body))] = byte(random.IntN(4) * random.IntN(86))
		}
		f.Add(body)
	}
	v := open(f, f.TempDir())
	f.Fuzz(func(t *testing.T, body []byte) {
		pin, err := load(v, sealed(body))
		if err == nil {
			defer pin.Release()
			_, _, err = readDocument(v, pin.Ref)
		}
		if fault.Is(err, fault.Internal) {
			t.Fatal(err)
		}
	})
}
