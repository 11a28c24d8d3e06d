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

const database = "/workspace/d/db"

// bootOnDatabase has a large file that is open for writing, and has been through a checkpoint.
func bootOnDatabase(t *testing.T, size int) (*filestest.Box, driver.SavedFiles) {
	box := boot(t)
	box.Run(fmt.Sprintf("mkdir d; head -c %d /dev/urandom >%s", size, database))
	return box, box.Checkpoint(opened(box, database))
}

func changeDatabase(box *filestest.Box, change func(file *os.File) error) {
	box.T.Helper()
	copyUp(box, identity.ToChange, database)
	file, err := os.OpenFile(box.Path(database), os.O_RDWR, 0)
	must(box.T, err)
	defer file.Close()
	must(box.T, change(file))
}

func editLarge(random *rand.Rand, file *os.File) error {
	data := make([]byte, 1+random.IntN(9000))
	for i := range data {
		data[i] = byte(random.Uint32())
	}
	info, err := file.Stat()
	if err != nil {
		return err
	}
	fd, at := int(file.Fd()), random.Int64N(info.Size())
	switch random.IntN(12) {
	case 0:
		return file.Truncate(1<<20 + random.Int64N(1<<19))
	case 1:
		return unix.Fallocate(fd, unix.FALLOC_FL_PUNCH_HOLE|unix.FALLOC_FL_KEEP_SIZE, at, 30000)
	case 2:
		return file.Chmod(0o600 | os.FileMode(random.IntN(0o100)))
	case 3:
		return unix.Fsetxattr(fd, "user.note", data[:1], 0)
	case 4:
		at = info.Size() + random.Int64N(20000)
	case 5: // too much for a delta
		data, at = make([]byte, info.Size()*3/4), 0
		for i := range data {
			data[i] = byte(random.Uint32())
		}
	case 6:
		defer func() { _ = os.Chtimes(file.Name(), info.ModTime(), info.ModTime()) }()
	}
	_, err = file.WriteAt(data, at)
	return err
}

// What the live view shows is the model, among copies, moves, aborts, merges, and rollbacks that mend a leftover.
func TestEachVersionOfALargeOpenFileComesBack(t *testing.T) {
	type version struct {
		saved   driver.SavedFiles
		listing filestest.Listing
		id      identity.Identity
	}
	random := rand.New(rand.NewPCG(1, 1))
	box, _ := bootOnDatabase(t, 1<<20+1234)
	var versions []version
	for step := range 100 {
		for range random.IntN(3) {
			changeDatabase(box, func(file *os.File) error { return editLarge(random, file) })
		}
		v := version{nil, filestest.List(t, box.Path("/workspace")), shown(box, database)}
		inUse := driver.InUse{Files: []driver.OpenFile{opened(box, database)}}
		switch random.IntN(12) {
		case 0, 1:
			inUse.NeedsNewMounts = true
		case 2, 3:
			inUse.TiedToMounts = true
		case 4:
			inUse.Files = nil
		}
		if action := random.IntN(10); action < 3 && len(versions) > 0 {
			v = versions[len(versions)-1-random.IntN(min(len(versions), 8))]
			old := box
			box = old.Boot(v.saved)
			if old.Close(); action > 0 {
				box.Settle()
			}
		} else if seal, err := box.View.Seal(t.Context(), inUse); err != nil {
			t.Fatal(err)
		} else if action == 3 {
			seal.Abort()
		} else {
			if next := seal.Next(); next != 0 && next != driver.SameMounts {
				box.Enter(next)
			}
			v.saved = seal.Commit()
			versions = append(versions, v)
		}
		v.listing.Expect(t, box.Path("/workspace"), fmt.Sprint("after step ", step))
		if got := shown(box, database); got != v.id {
			t.Fatalf("after step %d the file shows %+v, not %+v", step, got, v.id)
		}
	}
}

func TestALargeOpenFileCostsWhatChanged(t *testing.T) {
	box, first := bootOnDatabase(t, 9<<20)
	before := box.Stored()
	var last driver.SavedFiles
	for step := range 20 {
		changeDatabase(box, func(file *os.File) error {
			_, err := file.WriteAt([]byte("changed"), int64(step)<<18)
			return err
		})
		if file := opened(box, database); step%5 == 4 {
			last = box.Checkpoint(file)
		} else {
			last = copyOut(box, file).Commit()
		}
	}
	if grown := box.Stored() - before; grown > 512<<10 && !sharesBlocks(t, box.Store) {
		t.Errorf("twenty changed blocks took %d bytes", grown)
	}
	box.Close()
	box.Settle()
	restored := box.Boot(first)
	if grown := box.Stored() - before; grown > 512<<10 && !sharesBlocks(t, box.Store) {
		t.Errorf("a restore beside a leftover took %d bytes", grown)
	}
	const count = "grep -ao changed d/db | wc -l"
	restored.Expect(count, "0")
	box.Boot(last).Expect(count, "20")
}

func TestALargeFileIsSeenToChangeThroughAMapping(t *testing.T) {
	box, _ := bootOnDatabase(t, 1<<20)
	page, err := unix.Mmap(open(t, box.Path(database), unix.O_RDWR), 0, 4096, unix.PROT_WRITE, unix.MAP_SHARED)
	must(t, err)
	file := driver.OpenFile{Path: database, Writable: true, MappedWritable: true}
	for _, letter := range "abc" {
		if page[0] = byte(letter); letter == 'c' {
			must(t, unix.Munmap(page))
			file.MappedWritable = false
		}
		box.Run("sleep 0.02") // more than a tick
		box.Boot(copyOut(box, file).Commit()).Expect("head -c 1 d/db", string(letter))
	}
}

func TestLeftoversGoWithTheirCheckpoints(t *testing.T) {
	box, saved := bootOnDatabase(t, 4<<20)
	for range 5 {
		box.Boot(saved).Close()
	}
	box.Close()
	before := box.Stored()
	saved.Release()
	if freed := before - box.Stored(); freed < 8<<20 && !sharesBlocks(t, box.Store) {
		t.Errorf("%d bytes were freed", freed)
	}
}

// sharesBlocks is true where the size of a copy says nothing of what it takes.
func sharesBlocks(t *testing.T, dir string) bool {
	return unix.IoctlFileClone(open(t, dir, unix.O_TMPFILE|unix.O_RDWR), open(t, dir, unix.O_TMPFILE|unix.O_RDWR)) == nil
}
