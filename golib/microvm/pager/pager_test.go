package pager_test

import (
	"bytes"
	"errors"
	"math/rand/v2"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"testing"

	"golang.org/x/sys/unix"

	"deltabox/golib/microvm/pager"
	"deltabox/golib/microvm/pager/pagertest"
	"deltabox/golib/sys/testneeds"
)

const page, pages = pager.PageSize, 1024

func TestMain(m *testing.M) {
	pagertest.ServeIfChild()
	m.Run()
}

// chain keeps, beside its newest snapshot, the memory that a merge would give.
type chain struct {
	*testing.T
	pagertest.Snapshot
	merged []byte
}

func newChain(t *testing.T) chain {
	t.Helper()
	if err := pager.CheckHoles(t.TempDir()); err != nil {
		testneeds.Missing(t, "the temporary directory cannot hold diffs: %v", err)
	}
	return chain{T: t, merged: make([]byte, pages*page)}
}

// with gives the next snapshot, in which each of these pages is filled with a byte.
func (c chain) with(changed map[int]byte) chain {
	c.Helper()
	c.merged = bytes.Clone(c.merged)
	var err error
	c.Snapshot, err = c.Add(filepath.Join(c.TempDir(), "snapshot"), pages*page, func(layer *os.File) (err error) {
		for number, value := range changed {
			data := bytes.Repeat([]byte{value}, page)
			copy(c.merged[number*page:], data)
			_, failure := layer.WriteAt(data, int64(number*page))
			err = errors.Join(err, failure)
		}
		return err
	})
	if err != nil {
		c.Fatal(err)
	}
	return c
}

func (c chain) start(size int, swapped bool) *pagertest.Machine {
	c.Helper()
	machine, err := pagertest.Restore(c.Dir, size, swapped)
	if errors.Is(err, unix.EPERM) || errors.Is(err, unix.ENOSYS) {
		testneeds.Missing(c.T, "%v", err)
	} else if err != nil {
		c.Fatal(err)
	}
	return machine
}

func (c chain) restore(swapped bool) []byte {
	c.Helper()
	machine := c.start(pages*page, swapped)
	c.Cleanup(func() {
		if err := machine.Close(); err != nil {
			c.Error(err)
		}
	})
	return machine.Memory
}

func (c chain) expect(memory, wanted []byte) {
	c.Helper()
	for _, number := range rand.Perm(pages) {
		if got, wanted := memory[number*page:][:page], wanted[number*page:][:page]; !bytes.Equal(got, wanted) {
			c.Errorf("page %d starts with %d, not %d", number, got[0], wanted[0])
			return
		}
	}
}

func scattered(count int, value byte) map[int]byte {
	changed := map[int]byte{}
	for len(changed) < count {
		for first, run := rand.IntN(pages), rand.IntN(24); run >= 0; run-- {
			changed[(first+run)%pages] = value
		}
	}
	return changed
}

func TestEachPageComesFromTheNewestLayerThatHoldsIt(t *testing.T) {
	links := []chain{newChain(t).with(scattered(600, 1))}
	for value := byte(2); value <= 40; value++ {
		links = append(links, links[len(links)-1].with(scattered(30, value)))
	}
	for _, depth := range []int{0, 1, 20, 39} {
		c := links[depth]
		memory := c.restore(false)
		var readers sync.WaitGroup
		for range 4 {
			readers.Add(1)
			go func() {
				defer readers.Done()
				c.expect(memory, c.merged)
			}()
		}
		readers.Wait()
	}
}

func TestWrittenZerosHideAnOlderPage(t *testing.T) {
	c := newChain(t).with(map[int]byte{5: 1, 6: 1, 7: 1}).with(map[int]byte{6: 0}).with(nil)
	c.expect(c.restore(false), c.merged)
}

func TestARunOfPagesEndsWithItsRegion(t *testing.T) {
	c := newChain(t).with(map[int]byte{0: 1, 1: 2, pages/2 - 1: 3, pages / 2: 4, pages - 1: 5})
	memory, half := c.restore(true), pages/2*page
	if memory[pages*page-1] != 3 || memory[half-1] != 5 {
		t.Error("the regions' last pages are wrong")
	}
	c.expect(memory, append(bytes.Clone(c.merged[half:]), c.merged[:half]...))
}

func TestBranchesOutliveTheirParentAndKeepTheirWrites(t *testing.T) {
	parent := newChain(t).with(scattered(600, 1))
	left, right := parent.with(scattered(50, 2)), parent.with(scattered(50, 3))
	if err := os.RemoveAll(parent.Dir); err != nil {
		t.Fatal(err)
	}
	written, wanted := left.restore(false), bytes.Clone(left.merged)
	for number := pages - 1; number >= 0; number -= 3 {
		written[number*page], wanted[number*page] = 99, 99
	}
	left.expect(written, wanted)
	left.expect(left.restore(false), left.merged)
	right.expect(right.restore(false), right.merged)
}

func TestALayerThatIsHiddenAltogetherIsDropped(t *testing.T) {
	c := newChain(t).with(map[int]byte{1: 1}).with(map[int]byte{2: 2}).with(map[int]byte{2: 3})
	if _, err := os.Stat(pager.LayerPath(c.Dir, 2)); !os.IsNotExist(err) {
		t.Errorf("the second layer is kept: %v", err)
	}
	c.expect(c.restore(false), c.merged)
}

func TestPagesThatAreGivenBackBecomeZeros(t *testing.T) {
	c := newChain(t).with(scattered(pages, 1))
	memory, wanted := c.restore(false), bytes.Clone(c.merged)
	if memory[10*page] != 1 {
		t.Fatal("the page was not served")
	}
	if err := unix.Madvise(memory[8*page:100*page], unix.MADV_DONTNEED); err != nil {
		t.Fatal(err)
	}
	clear(wanted[8*page : 100*page])
	c.expect(memory, wanted)
	c.expect(c.restore(false), c.merged)
}

func TestDamageEndsTheServerWithItsCause(t *testing.T) {
	for cause, damage := range map[string]func(layer string) error{
		"has been cut": func(layer string) error { return os.Truncate(layer, page) },
		"no such file": os.Remove,
	} {
		c := newChain(t).with(map[int]byte{7: 1})
		if err := damage(pager.LayerPath(c.Dir, 1)); err != nil {
			t.Fatal(err)
		}
		machine := c.start(pages*page, false)
		// With the last descriptor gone, the kernel gives zeros. That is why a monitor kills its machine.
		if machine.Memory[7*page] != 0 {
			t.Error("a page came from nowhere")
		}
		if err := machine.Close(); err == nil || !strings.Contains(err.Error(), cause) {
			t.Errorf("got %v, not %q", err, cause)
		}
	}
}

func TestAMemoryOfAnotherSizeIsRefused(t *testing.T) {
	c := newChain(t).with(nil)
	if err := c.start(2*pages*page, false).Close(); err == nil || !strings.Contains(err.Error(), "not that of its snapshot") {
		t.Errorf("the server said %v", err)
	}
	_, err := c.Add(filepath.Join(t.TempDir(), "next"), page, func(*os.File) error { return nil })
	if err == nil || !strings.Contains(err.Error(), "not the size of the memory") {
		t.Errorf("indexing gave %v", err)
	}
}
