package git

import (
	"bytes"
	"encoding/binary"
	"encoding/hex"
	"slices"
	"strings"

	"deltabox/golib/api"
)

// largestIndex bounds an index file, and also all of its paths together, which version 4 abbreviates.
const largestIndex = 256 << 20

// Entry is a file or a submodule that git tracks, or a directory that a sparse index has not expanded.
type Entry struct {
	Path string `cbor:"path"` // a directory's ends with a slash
	ID   []byte `cbor:"id"`
	// Skipped says that a sparse checkout leaves it off the disk.
	Skipped bool `cbor:"skipped,omitempty"`
}

// index is sorted by path.
type index []Entry

func (x index) search(path string) (int, bool) {
	return slices.BinarySearchFunc(x, path, func(e Entry, path string) int { return strings.Compare(e.Path, path) })
}

// find gives a file's entry, or that of the sparse directory that it is in, or nil.
func (x index) find(path string) *Entry {
	at, found := x.search(path)
	if found {
		return &x[at]
	} else if at > 0 && strings.HasSuffix(x[at-1].Path, "/") && strings.HasPrefix(path, x[at-1].Path) {
		return &x[at-1]
	}
	return nil
}

func (x index) has(path string) bool {
	_, found := x.search(path)
	return found
}

// under takes a directory's path with a slash at its end.
func (x index) under(dir string) index {
	if dir == "" {
		return x
	}
	start, _ := x.search(dir)
	end, _ := x.search(dir[:len(dir)-1] + string('/'+1))
	return x[start:end]
}

// readIndex reads versions 2 to 4, split or sparse. Of a damaged index it gives the entries before the damage.
// go-git's reader takes neither a split index nor a sparse one.
func (repo *Repository) readIndex(form api.FormFlags) index {
	idSize := len(ObjectID(nil, form))
	entries, link := parseIndex(repo.root.read(repo.Dir+"/index", largestIndex), idSize)
	if sharedID := link.take(idSize); len(bytes.Trim(sharedID, "\x00")) > 0 {
		shared, _ := parseIndex(repo.root.read(repo.Dir+"/sharedindex."+hex.EncodeToString(sharedID), largestIndex), idSize)
		deleted, replaced := link.bitmap(len(shared)), link.bitmap(len(shared))
		var kept index
		for i, entry := range shared {
			if replaced[i] && len(entries) > 0 { // the replacements come first, and have no paths
				entry.ID, entry.Skipped, entries = entries[0].ID, entries[0].Skipped, entries[1:]
			}
			if !deleted[i] {
				kept = append(kept, entry)
			}
		}
		entries = append(kept, entries...)
	}
	slices.SortStableFunc(entries, func(a, b Entry) int { return strings.Compare(a.Path, b.Path) })
	return entries
}

// parseIndex also gives the extension that links a split index to the shared one.
func parseIndex(data []byte, idSize int) (entries index, link *cursor) {
	const statSize, extended, skipWorktree = 40, 0x4000, 0x4000
	c, path, room := &cursor{data}, "", largestIndex
	if string(c.take(4)) != "DIRC" {
		return nil, &cursor{}
	}
	version, count := c.number(4), c.number(4)
	for ; count > 0 && room > 0 && len(c.rest) > statSize+idSize; count-- {
		start := len(c.rest)
		entry := Entry{ID: c.take(statSize + idSize)[statSize:]}
		if c.number(2)&extended != 0 {
			entry.Skipped = c.number(2)&skipWorktree != 0
		}
		if version == 4 {
			path = path[:uint64(len(path))-min(c.varint(), uint64(len(path)))] + c.text()
		} else {
			path = c.text()
			c.take(-(start - len(c.rest)) & 7)
		}
		entry.Path, room = path, room-len(path)
		entries = append(entries, entry)
	}
	for len(c.rest) > idSize {
		if name, body := string(c.take(4)), c.take(int(c.number(4))); name == "link" {
			return entries, &cursor{body}
		}
	}
	return entries, &cursor{}
}

// cursor reads git's binary forms. Past the end it gives nothing, and zeros.
type cursor struct{ rest []byte }

func (c *cursor) take(size int) (taken []byte) {
	size = min(size, len(c.rest))
	taken, c.rest = c.rest[:size], c.rest[size:]
	return taken
}

func (c *cursor) number(size int) uint64 {
	var padded [8]byte
	copy(padded[8-size:], c.take(size))
	return binary.BigEndian.Uint64(padded[:])
}

func (c *cursor) text() string {
	text, rest, _ := bytes.Cut(c.rest, []byte{0})
	c.rest = rest
	return string(text)
}

func (c *cursor) varint() (value uint64) {
	for {
		next := c.number(1)
		if value |= next & 0x7f; next&0x80 == 0 {
			return value
		}
		value = (value + 1) << 7
	}
}

// bitmap gives the first bits of one in EWAH form. There a marker word stands for a run of equal words, and counts the
// literal words after it.
func (c *cursor) bitmap(size int) []bool {
	c.take(4)
	words, bits := &cursor{c.take(8 * int(c.number(4)))}, make([]bool, 0, size+64)
	c.take(4)
	for len(words.rest) > 0 {
		marker := words.number(8)
		for run := marker >> 1 & (1<<32 - 1) * 64; run > 0 && len(bits) < size; run-- {
			bits = append(bits, marker&1 != 0)
		}
		for literals := marker >> 33; literals > 0 && len(words.rest) > 0; literals-- {
			for word, i := words.number(8), 0; i < 64 && len(bits) < size; i++ {
				bits = append(bits, word>>i&1 != 0)
			}
		}
	}
	return bits[:size]
}
