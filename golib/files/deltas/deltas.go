// Package deltas keeps a version of a large file as an earlier one, its origin, and the blocks that have changed since.
// It serves file systems on which copies cannot share their blocks.
package deltas

import (
	"errors"
	"math/rand/v2"
	"slices"
	"strconv"

	"golang.org/x/sys/unix"

	"deltabox/golib/fault"
	"deltabox/golib/sys/fsops"
)

// shortChain is the length up to which no delta takes in an earlier one.
const shortChain = 8

// Delta is a sparse file that has some extents of a version at their own offsets, and that version's size and attributes.
type Delta struct {
	ID      uint64  `stored:"ID"` // random, so that it is unique in whichever store it is loaded
	Extents Extents `stored:"Extents"`
}

// Name is that of its file.
func (d Delta) Name() string { return "delta-" + strconv.FormatUint(d.ID, 36) }

// Write makes its file in a directory, from the file that has the version.
func (d Delta) Write(dir, from int, size int64, attributes fsops.Attributes) error {
	fd, err := fsops.CreateFile(dir, d.Name())
	if err != nil {
		return err
	}
	defer fsops.Close(fd)
	if _, err := copyData(from, fd, d.Extents); err != nil {
		return err
	}
	if err := unix.Ftruncate(fd, size); err != nil {
		return fsops.PathError("extend", d.Name(), err)
	}
	return attributes.Apply(fd)
}

// copyData gives the extents that it has left out, as holes.
func copyData(from, to int, extents Extents) (holes Extents, err error) {
	data, err := dataIn(from, extents)
	for i := 0; i < len(data) && err == nil; i++ {
		err = fsops.CopyRange(from, to, data[i].Start, data[i].End)
	}
	return extents.without(data), err
}

// Chain is the deltas that lie over an origin, the oldest first.
type Chain []Delta

// Then gives the chain of the next version, whose last delta is new. That takes in earlier ones of its own order
// of size, so a chain's length grows with the logarithm of what has changed.
func (c Chain) Then(changed Extents, size int64) Chain {
	for long := len(c) >= shortChain; len(c) > 0; c = c[:len(c)-1] {
		last := c[len(c)-1].Extents
		if len(last) > 0 && (!long || last.Bytes() > 2*changed.Bytes()) {
			break
		}
		changed = union(changed, last)
	}
	return append(slices.Clone(c), Delta{rand.Uint64(), changed.within(Between(0, size))})
}

// Bytes is the size of its data.
func (c Chain) Bytes() (bytes int64) {
	for _, d := range c {
		bytes += d.Extents.Bytes()
	}
	return bytes
}

// Version is a chain and its origin, open for reading.
type Version struct {
	origin string
	chain  Chain
	files  []int // the origin, and then each delta
	size   int64
}

// Open opens the origin at a path in dir, and the deltas in its subdirectory side. It trusts nothing that the chain says.
func Open(dir int, origin, side string, chain Chain) (*Version, error) {
	v, names := &Version{origin: origin, chain: chain}, []string{origin}
	for _, d := range chain {
		names = append(names, side+"/"+d.Name())
	}
	var sizes []int64
	for _, name := range names {
		fd, err := fsops.OpenRead(dir, name, 0)
		stat, errStat := fsops.Stat(fd, "")
		v.files, v.size, sizes = append(v.files, fd), stat.Size, append(sizes, stat.Size)
		if err != nil || errStat != nil {
			v.Close()
			return nil, errors.Join(err, errStat)
		}
		if !fsops.IsRegular(&stat) {
			sizes[len(sizes)-1] = -1
		}
	}
	fits := !slices.Contains(sizes, -1)
	for i, d := range chain {
		fits = fits && d.Extents.fit(sizes[i+1])
	}
	if !fits || !v.parts(Between(0, v.size))[0].fit(sizes[0]) {
		v.Close()
		return nil, fault.New(fault.CorruptCheckpoint, "the checkpoint's files are damaged: the changes to a file do not fit it")
	}
	return v, nil
}

// Close closes its files.
func (v *Version) Close() { fsops.Close(v.files...) }

// Size is that of the version.
func (v *Version) Size() int64 { return v.size }

// parts divides some extents among the files that have them.
func (v *Version) parts(extents Extents) []Extents {
	parts := make([]Extents, len(v.files))
	for i, d := range slices.Backward(v.chain) {
		parts[i+1], extents = extents.within(d.Extents), extents.without(d.Extents)
	}
	parts[0] = extents
	return parts
}

// Since gives the extents in which it may differ from another version with the same origin.
func (v *Version) Since(other Chain, size int64) Extents {
	ours := v.chain
	for len(ours) > 0 && len(other) > 0 && ours[0].ID == other[0].ID {
		ours, other = ours[1:], other[1:]
	}
	sets := []Extents{Between(size, v.size)}
	for _, d := range slices.Concat(ours, other) {
		sets = append(sets, d.Extents)
	}
	return union(sets...)
}

// Fill gives an empty file the version's data and attributes.
func (v *Version) Fill(fd int) error {
	origin, err := fsops.Stat(v.files[0], "")
	if err == nil {
		err = fsops.CopyData(v.files[0], fd, min(origin.Size, v.size))
	}
	if err != nil {
		return err
	}
	return v.Mend(fd, v.Since(nil, origin.Size))
}

// Mend does the same for a file that differs from the version only in its size and in some extents.
func (v *Version) Mend(fd int, differing ...Extents) error {
	stat, err := fsops.Stat(fd, "")
	if err == nil && stat.Size != v.size {
		err = fsops.PathError("truncate", ".", unix.Ftruncate(fd, v.size))
	}
	for i, part := range v.parts(union(differing...).within(Between(0, v.size))) {
		var holes Extents
		if err == nil {
			holes, err = copyData(v.files[i], fd, part)
		}
		for j := 0; j < len(holes) && err == nil; j++ {
			const mode = unix.FALLOC_FL_PUNCH_HOLE | unix.FALLOC_FL_KEEP_SIZE
			err = fsops.PathError("make a hole in", ".", unix.Fallocate(fd, mode, holes[j].Start, holes[j].End-holes[j].Start))
		}
	}
	if err != nil {
		return err
	}
	attributes, err := v.Attributes()
	if err != nil {
		return err
	}
	return attributes.Apply(fd)
}

// Attributes are those of the version.
func (v *Version) Attributes() (fsops.Attributes, error) {
	return fsops.ReadAttributes(v.files[len(v.files)-1])
}
