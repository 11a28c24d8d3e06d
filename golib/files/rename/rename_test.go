package rename_test

import (
	"errors"
	"fmt"
	"os"
	"testing"

	"golang.org/x/sys/unix"

	"deltabox/golib/driver"
	"deltabox/golib/files/filestest"
	"deltabox/golib/files/rename"
	"deltabox/golib/sys/fsops"
)

func TestMain(m *testing.M) { filestest.Main(m) }

var must = filestest.Must

// boot gives a box whose directories are lower, but for merged and upper.
func boot(t testing.TB) *filestest.Box {
	rig := filestest.New(t)
	box := rig.Boot(rig.Create(driver.Root{}))
	box.Run(`mkdir -p lower/a/b lower/empty merged/old remade /dev/shm/d; cd lower
		echo 1 >a/b/f; echo 2 >g; echo 3 >gone; ln g a/twin; ln -s g link; mkfifo fifo; chmod 2750 a; chmod 0 empty
		touch -d @5 a a/b .; ln -s /workspace ../here; ln -s lower ../alias`)
	must(t, unix.Setxattr(box.Path("/workspace/lower/a"), "user.colour", []byte("blue"), 0))
	box.Checkpoint()
	box.Run("touch merged/new; mkdir -p upper/in; rmdir remade; mkdir remade")
	return box
}

// ask gives the directory that must be rebuilt before it is moved, or "".
func ask(box *filestest.Box, name string) string {
	dir, err := unix.Open(box.Path(name), unix.O_PATH|unix.O_CLOEXEC, 0)
	must(box.T, err)
	defer fsops.Close(dir)
	if path, needed := rename.NeedsRebuild(box.Mounts.Tree(), dir); needed {
		return path
	}
	return ""
}

func workspace(box *filestest.Box) int {
	dir, err := fsops.OpenDir(unix.AT_FDCWD, box.Path("/workspace"))
	must(box.T, err)
	box.T.Cleanup(func() { fsops.Close(dir) })
	return dir
}

func TestOnlyLowerDirectoriesNeedARebuild(t *testing.T) {
	box := boot(t)
	for name, want := range map[string]string{
		"/workspace/lower": "/workspace/lower", "/workspace/alias": "/workspace/lower", "/workspace/merged": "/workspace/merged",
		"/dev/shm/d": "/dev/shm/d", "/workspace/upper": "", "/workspace/remade": "", "/usr": "", "/dev": "", "/proc/sys": "",
	} {
		if got := ask(box, name); got != want {
			t.Errorf("%s: %q, not %q", name, got, want)
		}
	}
}

func TestARebuiltDirectoryIsTheSameAndCanBeRenamed(t *testing.T) {
	box := boot(t)
	dir := workspace(box)
	box.Run("rm lower/gone; mkdir lower/a/new; echo 4 >lower/a/new/f")
	file, err := os.Open(box.Path("/workspace/lower/a/b/f"))
	must(t, err)
	defer file.Close()
	opened, _ := fsops.Stat(int(file.Fd()), "")
	whole, moved := filestest.List(t, box.Path("/workspace")), filestest.List(t, box.Path("/workspace/lower"))
	if err := unix.Renameat(dir, "lower", dir, "moved"); !errors.Is(err, unix.EXDEV) {
		t.Fatalf("without a rebuild, the kernel gave %v", err)
	}

	filestest.Arm(t, "files-rebuild")
	if rename.Rebuild(box.Mounts.Tree(), "/workspace/lower") == nil {
		t.Fatal("the injected failure was not reported")
	}
	whole.Expect(t, box.Path("/workspace"), "after a failure")
	must(t, rename.Rebuild(box.Mounts.Tree(), "/workspace/lower"))
	whole.Expect(t, box.Path("/workspace"), "rebuilt")
	if again := ask(box, "/workspace/lower"); again != "" {
		t.Errorf("%q needs another rebuild", again)
	}
	must(t, unix.Renameat(dir, "lower", dir, "moved"))
	name, _ := os.Readlink(fsops.ProcPath(int(file.Fd())))
	if now, _ := fsops.Stat(dir, "moved/a/b/f"); name != "/workspace/moved/a/b/f" || now.Ino != opened.Ino {
		t.Errorf("an open file is now %s, inode %d and not %d", name, now.Ino, opened.Ino)
	}
	restored := box.Boot(box.Checkpoint())
	moved.Expect(t, restored.Path("/workspace/moved"), "after a restore")
	restored.Run("! test -e lower")
}

func TestAMountPointIsNeverRebuilt(t *testing.T) {
	box := boot(t)
	for _, name := range []string{"/usr", "/dev", "/"} {
		if err := rename.Rebuild(box.Mounts.Tree(), name); !errors.Is(err, unix.EBUSY) {
			t.Errorf("%s gave %v", name, err)
		}
	}
}

func BenchmarkRebuild3000Files(b *testing.B) {
	box := boot(b)
	for i := range 3000 {
		filestest.Write(b, box.Path(fmt.Sprintf("/workspace/big/%d/%d", i/20, i)), "x")
	}
	for b.Loop() {
		b.StopTimer()
		box.Checkpoint()
		box.Settle()
		b.StartTimer()
		must(b, rename.Rebuild(box.Mounts.Tree(), "/workspace/big"))
	}
}
