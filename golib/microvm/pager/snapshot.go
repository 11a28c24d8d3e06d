// Package pager serves a restored machine's memory, through userfaultfd, from a chain of sparse diffs.
//
// A snapshot is a directory. Its layers are files as large as the memory, in which a hole means "as before". They
// are named 1, 2 and so on, and the older ones are hard links. Its index has, for each page, the number of the newest
// layer that holds it, or 0 for zeros. A restore maps the index and opens a layer at its first use, and so takes the
// same time whatever the size of the memory and the length of the chain.
package pager

import (
	"encoding/binary"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strconv"

	"golang.org/x/sys/unix"
)

// PageSize is the unit of a diff.
const PageSize = 4096

const (
	indexName = "index"
	entrySize = 4
)

// LayerPath is where a snapshot has a layer.
func LayerPath(snapshot string, number int) string {
	return filepath.Join(snapshot, strconv.Itoa(number))
}

// Index completes a snapshot that has only its newest layer. parent is empty for the first. The parent may then be removed.
func Index(snapshot string, number int, parent string) error {
	layer, err := os.Open(LayerPath(snapshot, number))
	if err != nil {
		return err
	}
	defer layer.Close()
	info, err := layer.Stat()
	if err != nil {
		return err
	}
	size := info.Size() / PageSize * entrySize
	index := make([]byte, size)
	if parent != "" {
		if index, err = os.ReadFile(filepath.Join(parent, indexName)); err != nil {
			return err
		}
	}
	if int64(len(index)) != size || info.Size()%PageSize != 0 {
		return fmt.Errorf("%s has %d bytes, which is not the size of the memory", layer.Name(), info.Size())
	}
	held, err := extents(layer)
	if err != nil {
		return err
	}
	for _, extent := range held {
		for page := extent[0] / PageSize; page < extent[1]/PageSize; page++ {
			binary.LittleEndian.PutUint32(index[page*entrySize:], uint32(number))
		}
	}
	if err := linkOlder(index, snapshot, number, parent); err != nil {
		return err
	}
	return os.WriteFile(filepath.Join(snapshot, indexName), index, 0o600)
}

// linkOlder leaves out the layers that newer ones hide altogether.
func linkOlder(index []byte, snapshot string, newest int, parent string) error {
	needed := make([]bool, newest+1)
	for entry := range slices.Chunk(index, entrySize) {
		needed[min(int(binary.LittleEndian.Uint32(entry)), newest)] = true
	}
	for number := 1; number < newest; number++ {
		if !needed[number] {
			continue
		}
		if err := os.Link(LayerPath(parent, number), LayerPath(snapshot, number)); err != nil {
			return err
		}
	}
	return nil
}

// extents gives the start and the end of each stretch that is no hole.
func extents(file *os.File) (all [][2]int64, err error) {
	for end := int64(0); ; {
		start, err := file.Seek(end, unix.SEEK_DATA)
		if errors.Is(err, unix.ENXIO) {
			return all, nil
		} else if err != nil {
			return nil, err
		}
		if end, err = file.Seek(start, unix.SEEK_HOLE); err != nil {
			return nil, err
		}
		all = append(all, [2]int64{start, end})
	}
}

// CheckHoles refuses a directory whose file system does not tell exactly which pages of a file were written.
// Larger blocks would hide older pages under zeros, and one that makes holes of zeros would show pages that are gone.
func CheckHoles(dir string) error {
	probe, err := os.CreateTemp(dir, "holes")
	if err != nil {
		return err
	}
	defer os.Remove(probe.Name())
	defer probe.Close()
	page := make([]byte, PageSize)
	err = probe.Truncate(4 << 20)
	for _, number := range []int64{1, 3} {
		_, failure := probe.WriteAt(page, number*PageSize)
		err, page[0] = errors.Join(err, failure), 1
	}
	if err = errors.Join(err, probe.Sync()); err != nil {
		return err
	}
	found, err := extents(probe)
	if err == nil && !slices.Equal(found, [][2]int64{{PageSize, 2 * PageSize}, {3 * PageSize, 4 * PageSize}}) {
		err = errors.New("its file system does not keep holes of exactly 4 KiB, as ext4 and XFS do")
	}
	return err
}
