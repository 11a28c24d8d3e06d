package rename_test

import (
	"errors"
	"fmt"
	"os"
	"testing"

	"golang.org/x/sys/unix"

	"deltabox/golib/driver"
	"deltabox/golib/files/filestest"
	"deltabox/golib/files/identity"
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

// identities gives what processes see of each entry under a directory.
func identities(box *filestest.Box, dir string) identity.ByPath {
	all := identity.ByPath{}
	must(box.T, fsops.InDir(unix.AT_FDCWD, box.Path(dir), func(top int) error {
		return fsops.Walk(top, func(name string, _ *unix.Stat_t) error {
			fd, err := fsops.OpenBeneath(top, name, unix.O_PATH|unix.O_NOFOLLOW)
			if err == nil {
				defer fsops.Close(fd)
				all[name], err = box.Mounts.Tree().Identity(fd)
			}
			return err
		})
	}))
	return all
}

func TestAReplicaTakesTheDirectorysPlace(t *testing.T) {
	const changes = "cd lower; rm gone many/7; rm -r empty; mkdir empty a/new; echo 4 >a/new/f; echo 5 >many/new; chmod 700 many"
	box := boot(t)
	box.Run(`cd lower; rm g a/twin; echo 2 >g; ln g a/twin; ln g ../outside
		mkdir many; cd many; for i in $(seq 200); do echo $i >$i; done`)
	saved := box.Checkpoint()
	for name, c := range map[string]struct {
		before, meanwhile, held string
		fails                   bool
	}{
		"untouched":           {},
		"changed before":      {before: changes},
		"changed meanwhile":   {meanwhile: changes},
		"with an open file":   {before: changes, held: "many/9"},
		"after a failed swap": {before: changes, fails: true},
	} {
		t.Run(name, func(t *testing.T) {
			box := box.Boot(saved)
			tree, dir := box.Mounts.Tree(), workspace(box)
			box.Run(c.before)
			if !tree.Replicate("/workspace/lower") {
				t.Fatal("no replica was made")
			}
			box.Run(c.meanwhile)
			held := -1
			if c.held != "" {
				held, _ = fsops.OpenBeneath(dir, "lower/"+c.held, unix.O_RDONLY)
				defer fsops.Close(held)
			}
			whole, moved := filestest.List(t, box.Path("/workspace")), filestest.List(t, box.Path("/workspace/lower"))
			before := identities(box, "/workspace/lower")
			if c.fails {
				filestest.Arm(t, "files-rebuild")
				if rename.Rebuild(tree, "/workspace/lower") == nil {
					t.Fatal("the injected failure was not reported")
				}
				whole.Expect(t, box.Path("/workspace"), "after a failure")
			} else if must(t, tree.Swap("/workspace/lower")); tree.IsLower("/workspace/lower") != (held >= 0) || tree.IsLower("/workspace/lower/a") {
				t.Error("the swap has not taken just what nothing holds")
			}
			must(t, rename.Rebuild(tree, "/workspace/lower"))
			whole.Expect(t, box.Path("/workspace"), "rebuilt")
			must(t, unix.Renameat(dir, "lower", dir, "moved"))
			if name, _ := os.Readlink(fsops.ProcPath(held)); held >= 0 && name != "/workspace/moved/"+c.held {
				t.Errorf("an open file is now %s", name)
			}
			for _, each := range []*filestest.Box{box, nil} {
				if each == nil {
					each = box.Boot(box.Checkpoint())
				}
				moved.Expect(t, each.Path("/workspace/moved"), "after the move")
				for name, id := range identities(each, "/workspace/moved") {
					if id != before[name] {
						t.Errorf("%s shows %+v, not %+v", name, id, before[name])
					}
				}
				each.Run("! test -e lower; test outside -ef moved/g")
			}
		})
	}
}
