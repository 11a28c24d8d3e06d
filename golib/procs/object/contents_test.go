package object

import (
	"bytes"
	"math/rand/v2"
	"os"
	"path/filepath"
	"testing"
)

func recordOf(t *testing.T, path string) *contents {
	file, err := os.Open(path)
	if err != nil {
		t.Fatal(err)
	}
	defer file.Close()
	r := reading{capturer: newCapturer(nil), into: &contents{}}
	if err := r.file(int(file.Fd())); err != nil {
		t.Fatal(err)
	}
	return r.into
}

func TestRecordsShareWhatHasNotChangedAndKeepWhatHas(t *testing.T) {
	data := make([]byte, 8*window+5)
	_, _ = rand.NewChaCha8([32]byte{}).Read(data)
	clear(data[window : 3*window])
	var records []*contents
	var versions [][]byte
	path := filepath.Join(t.TempDir(), "data")
	for range 2 {
		data[5*window]++
		if err := os.WriteFile(path, data, 0o600); err != nil {
			t.Fatal(err)
		}
		records, versions = append(records, recordOf(t, path)), append(versions, bytes.Clone(data))
	}

	distinct := map[piece]bool{}
	for i, record := range records {
		for _, p := range record.pieces {
			distinct[p] = true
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
	if len(distinct) != 7+1 {
		t.Errorf("%d pieces, for seven that are not zeros and one change", len(distinct))
	}
}
