package blocks

import (
	"bytes"
	"os"
	"testing"

	"golang.org/x/sys/unix"

	"deltabox/golib/fault"
)

// prove checks that the extents lead to a tree's pages, and gives how many there are.
func (p pages) prove(t *testing.T, v *Vault, root Ref) (extents int, err error) {
	t.Helper()
	err = v.Read(func(r *Reader) error {
		proof, err := r.Prove(root)
		if err != nil {
			return err
		}
		seen, data := 0, make([]byte, BlockSize)
		for _, e := range proof.Extents {
			for index := e.Index; index < e.Index+e.Count; index++ {
				fd, offset := proof.File(e.Cut(index, 1))
				if seen++; must(unix.Pread(fd, data, int64(offset))) != BlockSize || !bytes.Equal(data, block(p[int64(index)])) {
					t.Fatalf("page %d is wrong", index)
				}
			}
		}
		if extents = len(proof.Extents); seen != len(p) || !proof.Holds() {
			t.Errorf("the proof has %d of %d pages, and holds: %t", seen, len(p), proof.Holds())
		}
		return nil
	})
	return extents, err
}

func TestExtentsJoinThePagesThatLieTogether(t *testing.T) {
	v := open(t, t.TempDir())
	const far = 1 << 30
	long, changed := pages{}, pages{}
	for index := range int64(4200) {
		long[far+4000+index], changed[far+4000+index] = uint64(2*index), uint64(2*index)
	}
	changed[far+4100] = 10000
	for index := range int64(100) {
		changed[7+index] = 10002
	}
	for _, c := range []struct {
		pages
		extents int
	}{{long, 1}, {changed, 4}, {pages{0: 2}, 1}, {pages{}, 0}} {
		root := c.write(v).Ref
		for range 2 { // the second time they are remembered
			if extents, err := c.prove(t, v, root); err != nil || extents != c.extents {
				t.Errorf("got %d extents, not %d: %v", extents, c.extents, err)
			}
		}
	}
}

// rot damages a segment as a disk would, with no change to its stamp.
func rot(v *Vault, path string, offset int64) {
	v.stamps.known.Range(func(number, state any) bool {
		if state.(*segmentState).path == path {
			_ = v.changeSegment(number.(uint32), func() error { overwrite(path, offset); return nil })
		}
		return true
	})
}

func TestAProofSkipsOnlyWhatIsVerifiedUnchangedAndCached(t *testing.T) {
	store, p := t.TempDir(), run(0, 300)
	writer, reader := open(t, store), open(t, store)
	root := p.write(writer).Ref
	path := segmentOf(writer, root)
	isRefused := func(v *Vault) bool {
		return fault.Is(v.Read(func(r *Reader) error { _, err := r.Prove(root); return err }), fault.CorruptCheckpoint)
	}
	if _, err := p.prove(t, reader, root); err != nil {
		t.Fatal(err)
	}
	rot(writer, path, 200*BlockSize)
	if isRefused(writer) {
		t.Error("the writer verified its own pages")
	}
	for _, other := range []*Vault{reader, reader, open(t, store)} {
		if !isRefused(other) {
			t.Error("another program missed the damage")
		}
	}
	file := must(os.Open(path))
	defer file.Close()
	var filesystem unix.Statfs_t
	if _ = unix.Statfs(path, &filesystem); filesystem.Type == unix.TMPFS_MAGIC { // its pages never leave the cache
		return
	}
	r := writer.NewReader()
	defer r.Close()
	m := must(r.openSegment(must(r.extents(root))[0].segment, BlockSize))
	before := m.isResident(0, 300)
	if _, _ = file.Sync(), unix.Fadvise(int(file.Fd()), 0, 0, unix.FADV_DONTNEED); !before || m.isResident(0, 300) {
		t.Error("mincore did not see the pages leave the cache")
	}
	if !isRefused(writer) {
		t.Error("pages from the disk were not verified")
	}
}
