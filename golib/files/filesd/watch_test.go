package filesd_test

import (
	"fmt"
	"math/rand/v2"
	"os"
	"testing"

	"golang.org/x/sys/unix"

	"deltabox/golib/driver"
	"deltabox/golib/files/filestest"
	"deltabox/golib/files/identity"
)

// crowd fills the upper directory so that it is watched, outside the workspace.
func crowd(box *filestest.Box) {
	box.Run("mkdir /tmp/crowd; cd /tmp/crowd; seq 600 | xargs touch")
	for range 2 {
		copyOut(box).Commit()
	}
}

func expectACopy(box *filestest.Box, when string, open ...driver.OpenFile) {
	box.T.Helper()
	saved := copyOut(box, open...).Commit()
	defer saved.Release()
	restored := box.Boot(saved)
	defer restored.Close()
	// The other way round, reading the live files would have the watch suspect them all before the copy.
	filestest.List(box.T, restored.Path("/workspace")).Expect(box.T, box.Path("/workspace"), when)
	copyOut(box, open...).Commit().Release() // which forgets those suspicions
}

func TestAWatchedCopyEqualsTheLiveView(t *testing.T) {
	random := rand.New(rand.NewPCG(7, 1))
	_, box, _ := bootOnRandomFiles(t, random)
	copyUpLinked(box, "/workspace")
	crowd(box)
	for step := range 40 {
		for range 1 + random.IntN(5) {
			edit(random, box.Path("/workspace"))
		}
		if random.IntN(10) == 0 {
			copyOut(box).Abort()
		}
		expectACopy(box, fmt.Sprint("after step ", step))
	}
}

func TestAWatchMissesNoChangeUnderAnotherName(t *testing.T) {
	box := boot(t)
	box.Run("mkdir d e; echo 0 >d/lower; head -c 4096 /dev/zero >d/mapped")
	box.Checkpoint()
	box.Run("echo 1 >>d/lower; : >>d/mapped; mkdir t; echo 1 >t/first; ln t/first e/second; echo 1 >d/plain")
	open(t, box.Path("/workspace/e/second"), unix.O_PATH) // which keeps the overlay's inode
	box.Run("rm -r t")
	crowd(box)
	mapped := func() []byte {
		file, err := os.OpenFile(box.Path("/workspace/d/mapped"), os.O_RDWR, 0)
		must(t, err)
		defer file.Close()
		page, err := unix.Mmap(int(file.Fd()), 0, 4096, unix.PROT_WRITE, unix.MAP_SHARED)
		must(t, err)
		return page
	}
	for _, script := range []string{"echo 2 >>d/lower", "chmod 600 d/lower", "echo 2 >>e/second", "mv e f; echo 3 >>f/second; mv f e", "echo 4 >>e/second"} {
		box.Run("sleep 0.02; " + script)
		expectACopy(box, script)
	}
	copyUp(box, identity.ToLink, "/workspace/d/plain")
	box.Run("ln d/plain e/brief; echo 2 >>e/brief; rm e/brief")
	expectACopy(box, "after a write under a name that has gone")
	held, err := os.Create(box.Path("/workspace/d/held"))
	must(t, err)
	defer held.Close()
	box.Run("ln d/held e/kept; rm d/held")
	for range 3 {
		if name, _ := box.Mounts.Tree().Locate(inodeOf(t, box.Path("/workspace/e/kept")), "/workspace/d/held"); name != "/workspace/e/kept" {
			t.Fatalf("the file was found at %q", name)
		}
		copyOut(box).Commit()
		_, err = held.WriteString("more")
		must(t, err)
	}
	expectACopy(box, "after a write through a name that has gone")
	page := mapped()
	page[0] = 1
	expectACopy(box, "with a mapping", driver.OpenFile{Path: "/workspace/d/mapped", Writable: true, MappedWritable: true})
	page[0] = 2
	must(t, unix.Munmap(page))
	expectACopy(box, "after that mapping")
	page = mapped()
	page[0] = 3
	must(t, unix.Munmap(page))
	expectACopy(box, "after a brief mapping")
}
