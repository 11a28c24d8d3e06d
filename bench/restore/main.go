// Command restore sets the page server beside a full merge. docs/performance.md gives the method.
package main

import (
	"bytes"
	"errors"
	"flag"
	"fmt"
	"io"
	"log"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"time"

	"golang.org/x/sys/unix"

	"deltabox/golib/microvm/pager"
	"deltabox/golib/microvm/pager/pagertest"
)

const (
	page = pager.PageSize
	// A guest's working set is the same in every case: 16 MiB, in blocks all over its memory.
	blocks, blockPages = 256, 16
	// Each diff rewrites this share of it.
	dirtyShare = 4
)

type scenario struct {
	mib, diffs int
	pagertest.Snapshot
	layers  []string
	dirty   [][]int // each diff's offsets
	working []int   // offsets
	wanted  map[int]byte

	served, merged []time.Duration
}

func must[T any](value T, err error) T {
	check(err)
	return value
}

func check(err error) {
	if err != nil {
		log.Panic(err)
	}
}

func main() {
	pagertest.ServeIfChild()
	parent := flag.String("dir", "/var/tmp", "where to put 7 GiB")
	rounds, merges := flag.Int("rounds", 101, "restores through the page server"), flag.Int("merges", 5, "restores by a merge")
	flag.Parse()
	dir := must(os.MkdirTemp(*parent, "deltabox-restore-"))
	defer os.RemoveAll(dir)
	check(pager.CheckHoles(dir))
	all := []*scenario{{mib: 512, diffs: 16}, {mib: 1024, diffs: 16}, {mib: 2048, diffs: 16}, {mib: 512, diffs: 128}}
	for _, s := range all {
		s.prepare(must(os.MkdirTemp(dir, "")))
	}
	unix.Sync()
	// In turns, so that all meet the same noise.
	for range *rounds {
		for _, index := range rand.Perm(len(all)) {
			all[index].serve()
		}
	}
	for range *merges {
		for _, s := range all {
			s.merge(filepath.Join(dir, "merged"))
		}
	}
	fmt.Println("| Memory | Diffs | Page server | Against the first row | Full merge | Merge ÷ page server |\n|---|---|---|---|---|---|")
	for _, s := range all {
		served, merged := median(s.served), median(s.merged)
		fmt.Printf("| %d MiB | %d | %.1f ms | %.2f | %.0f ms | %.1f |\n", s.mib, s.diffs, served, served/median(all[0].served), merged, merged/served)
	}
}

func median(times []time.Duration) (milliseconds float64) {
	return slices.Sorted(slices.Values(times))[len(times)/2].Seconds() * 1000
}

func (s *scenario) prepare(dir string) {
	size := s.mib << 20
	s.wanted = map[int]byte{}
	for _, block := range rand.Perm(size / page / blockPages)[:blocks] {
		for number := range blockPages {
			offset := (block*blockPages + number) * page
			s.working, s.wanted[offset] = append(s.working, offset), 1
		}
	}
	s.add(dir, func(layer *os.File) error {
		for chunk, done := bytes.Repeat([]byte{1}, 1<<20), 0; done < s.mib; done++ {
			must(layer.Write(chunk))
		}
		return nil
	})
	choice := rand.New(rand.NewPCG(1, 1))
	for diff := range s.diffs {
		value, offsets := byte(2+diff), []int(nil)
		s.add(dir, func(layer *os.File) error {
			for _, index := range choice.Perm(len(s.working))[:len(s.working)/dirtyShare] {
				offset := s.working[index]
				must(layer.WriteAt(bytes.Repeat([]byte{value}, page), int64(offset)))
				offsets, s.wanted[offset] = append(offsets, offset), value
			}
			return nil
		})
		s.dirty = append(s.dirty, offsets)
	}
}

func (s *scenario) add(dir string, fill func(*os.File) error) {
	s.Snapshot = must(s.Add(filepath.Join(dir, fmt.Sprint(s.Depth)), s.mib<<20, fill))
	s.layers = append(s.layers, pager.LayerPath(s.Dir, s.Depth))
}

func (s *scenario) read(memory []byte) {
	for _, offset := range s.working {
		if memory[offset] != s.wanted[offset] {
			log.Panicf("the page at %#x is wrong", offset)
		}
	}
}

func (s *scenario) serve() {
	start := time.Now()
	machine := must(pagertest.Restore(s.Dir, s.Size, false))
	s.read(machine.Memory)
	s.served = append(s.served, time.Since(start))
	check(machine.Close())
}

// merge copies the base in the kernel, writes the diffs over it, and maps the result. It waits for no disk.
func (s *scenario) merge(path string) {
	start := time.Now()
	merged, base := must(os.Create(path)), must(os.Open(s.layers[0]))
	must(io.Copy(merged, base))
	buffer := make([]byte, page)
	for diff, offsets := range s.dirty {
		layer := must(os.Open(s.layers[diff+1]))
		for _, offset := range offsets {
			must(layer.ReadAt(buffer, int64(offset)))
			must(merged.WriteAt(buffer, int64(offset)))
		}
		check(layer.Close())
	}
	memory := must(unix.Mmap(int(merged.Fd()), 0, s.Size, unix.PROT_READ|unix.PROT_WRITE, unix.MAP_PRIVATE))
	s.read(memory)
	s.merged = append(s.merged, time.Since(start))
	check(errors.Join(unix.Munmap(memory), merged.Close(), base.Close(), os.Remove(path)))
}
