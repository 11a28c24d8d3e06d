package object

import (
	"bytes"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"testing"
)

func recordOf(t *testing.T, path string, base *contents) *contents {
	file, err := os.Open(path)
	if err != nil {
		t.Fatal(err)
	}
	defer file.Close()
	r := reading{base: base, stale: everywhere}
	if err := r.file(int(file.Fd())); err != nil {
		t.Fatal(err)
	}
	return &r.contents
}

func TestRecordsShareWhatHasNotChangedAndKeepWhatHas(t *testing.T) {
	data := make([]byte, 8*window+5)
	_, _ = rand.NewChaCha8([32]byte{}).Read(data)
	clear(data[window : 3*window])
	records := []*contents{{}}
	var versions [][]byte
	path := filepath.Join(t.TempDir(), "data")
	for range 2 {
		data[5*window]++
		if err := os.WriteFile(path, data, 0o600); err != nil {
			t.Fatal(err)
		}
		records, versions = append(records, recordOf(t, path, records[len(records)-1])), append(versions, bytes.Clone(data))
	}

	distinct := map[*page]bool{}
	for i, record := range records[1:] {
		for _, k := range record.chunks {
			for _, p := range k.pages {
				distinct[p] = true
			}
		}
		file, err := os.Create(path)
		if err != nil {
			t.Fatal(err)
		}
		err = record.writeTo(int(file.Fd()))
		file.Close()
		if written, _ := os.ReadFile(path); err != nil || !bytes.Equal(written, versions[i]) {
			t.Errorf("version %d came back otherwise: %v", i, err)
		}
	}
	if delete(distinct, nil); len(distinct) != 6*window/pageSize+1+1 {
		t.Errorf("%d pages, for six windows and a page that are not zeros, and one change", len(distinct))
	}
	if differing := records[1].differences(records[2]); !slices.Equal(differing, spans{{5 * window, 5*window + pageSize}}) {
		t.Errorf("the records differ in %v", differing)
	}
}

func TestSpansAreSetsOfOffsets(t *testing.T) {
	of := func(bits uint64) (all spans) {
		for at := range int64(64) {
			all = all.with(span{at, at + int64(bits>>at&1)})
		}
		return all
	}
	for range 2000 {
		a, b := rand.Uint64()|rand.Uint64(), rand.Uint64()
		if rand.N(2) == 0 {
			a, b = b, a
		}
		if !slices.Equal(of(a).union(of(b)), of(a|b)) || !slices.Equal(of(a).without(of(b)), of(a&^b)) ||
			!slices.Equal(of(a).within(span{8, 16}), of(a&0xff00)) {
			t.Fatalf("the sets %#x and %#x", a, b)
		}
	}
}
