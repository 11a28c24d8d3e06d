package filesd_test

import (
	"fmt"
	"math/rand/v2"
	"os"
	"testing"

	"golang.org/x/sys/unix"

	"deltabox/golib/driver"
	"deltabox/golib/files/filestest"
)

func copyOut(box *filestest.Box, open ...driver.OpenFile) driver.Seal {
	box.T.Helper()
	seal, err := box.View.Seal(box.T.Context(), driver.InUse{Files: open, TiedToMounts: true, TiedToLayers: true})
	must(box.T, err)
	if next := seal.Next(); next != 0 && next != driver.SameMounts {
		box.T.Fatal("a copy made new mounts")
	}
	return seal
}

// What the live view shows is the model for each copy, among switches, rollbacks, merges and aborted copies.
func TestCopiesEqualTheLiveView(t *testing.T) {
	for seed := range uint64(3) {
		t.Run(fmt.Sprint("seed ", seed), func(t *testing.T) {
			random := rand.New(rand.NewPCG(seed, 1))
			rig, box, roots := bootOnRandomFiles(t, random)
			for step := range 120 {
				var listings []filestest.Listing
				for _, root := range roots {
					for range random.IntN(8) {
						copyUpLinked(box, root)
						edit(random, box.Path(root))
					}
					listings = append(listings, filestest.List(t, box.Path(root)))
				}
				var saved driver.SavedFiles
				switch random.IntN(20) {
				case 0:
					saved = box.Checkpoint()
				case 1, 2:
					copyOut(box).Abort()
					continue
				default:
					saved = copyOut(box).Commit()
				}
				restored := rig.Boot(saved)
				for i, root := range roots {
					listings[i].Expect(t, box.Path(root), fmt.Sprint("after checkpoint ", step))
					listings[i].Expect(t, restored.Path(root), fmt.Sprint("in a restore of checkpoint ", step))
				}
				if random.IntN(30) == 0 {
					box, restored = restored, box
				}
				restored.Close()
				saved.Release()
			}
		})
	}
}

func TestACopyHoldsOnlyWhatChanged(t *testing.T) {
	box := boot(t)
	box.Run("mkdir d; head -c 4000000 /dev/urandom >d/large")
	copyOut(box).Commit()
	before := box.Stored()
	for step := range 3 {
		box.Run(fmt.Sprint("echo >d/", step))
		copyOut(box).Commit()
	}
	if grown := box.Stored() - before; grown > 1<<20 {
		t.Errorf("three small steps took %d bytes", grown)
	}
	if seal := copyOut(box); seal.Next() != 0 {
		t.Error("a copy of no change has a layer")
	}
}

func TestACopySeesWritesThatLeaveTheTimesAlone(t *testing.T) {
	box := boot(t)
	box.Run("head -c 4096 /dev/zero >db")
	file, err := os.OpenFile(box.Path("/workspace/db"), os.O_RDWR, 0)
	must(t, err)
	defer file.Close()
	page, err := unix.Mmap(int(file.Fd()), 0, 4096, unix.PROT_WRITE, unix.MAP_SHARED)
	must(t, err)
	open := []driver.OpenFile{{Path: "/workspace/db", Writable: true, MappedWritable: true}}
	for _, letter := range "abc" {
		if page[0] = byte(letter); letter == 'c' {
			must(t, unix.Munmap(page))
			open = nil
		}
		box.Run("sleep 0.02") // more than a tick
		box.Boot(copyOut(box, open...).Commit()).Expect("head -c 1 db", string(letter))
	}
}

func TestALongChainOfCopiesIsMerged(t *testing.T) {
	box := boot(t)
	var last driver.SavedFiles
	for step := range 450 {
		filestest.Write(t, box.Path(fmt.Sprint("/workspace/", step)), "x")
		last = copyOut(box).Commit()
	}
	restored := box.Boot(last)
	restored.Expect("cat * | wc -c", "450")
	if depth := depthOf(restored); depth > 51 {
		t.Errorf("%d layers are mounted", depth)
	}
}
