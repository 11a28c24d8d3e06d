package filesd_test

import (
	"errors"
	"os"
	"strconv"
	"strings"
	"testing"

	"golang.org/x/sys/unix"

	"deltabox/golib/driver"
	"deltabox/golib/files/filesd"
	"deltabox/golib/files/filestest"
	"deltabox/golib/sys/fsops"
	"deltabox/golib/sys/mountfd"
)

func TestMain(m *testing.M) { filestest.Main(m) }

var must = filestest.Must

func boot(t testing.TB) *filestest.Box {
	rig := filestest.New(t)
	first := rig.Create(driver.Root{})
	defer first.Release()
	return rig.Boot(first)
}

func open(t testing.TB, name string, flags int) int {
	t.Helper()
	fd, err := unix.Open(name, flags|unix.O_CLOEXEC, 0o644)
	must(t, err)
	t.Cleanup(func() { fsops.Close(fd) })
	return fd
}

func pathOf(t testing.TB, fd int) string {
	t.Helper()
	name, err := os.Readlink(fsops.ProcPath(fd))
	must(t, err)
	return name
}

func TestTheTreeLooksLikeAMachine(t *testing.T) {
	box := boot(t)
	box.Expect("cat /etc/hostname; id -un; getent hosts 127.0.0.1 | grep -c deltabox", "deltabox\nroot\n1")
	box.Expect("stat -c %a / /tmp /dev/shm /root /var/tmp | xargs", "755 1777 1777 700 1777")
	box.Expect("ls /dev | xargs; ls /dev/pts", "fd full mqueue null ptmx pts random shm stderr stdin stdout tty urandom zero\nptmx")
	box.Expect("head -c 3 /dev/zero | wc -c; echo lost >/dev/null; exec 3<>/dev/ptmx; ls /dev/pts | xargs", "3\n0 ptmx")
	box.Expect("ls -A /root /home | grep -c '^[^/]' || :", "0")
	for _, forbidden := range []string{
		"cat /etc/shadow", "touch /dev/new", "chmod 666 /dev/null", "touch /sys/new", "test -w /proc/sys/kernel/hostname",
		"test -w /proc/sysrq-trigger", "ls " + box.Store, "grep -q . /proc/keys",
	} {
		if _, err := box.Try(forbidden); err == nil {
			t.Errorf("%s worked", forbidden)
		}
	}
}

func TestEveryWritablePlaceIsRolledBack(t *testing.T) {
	box := boot(t)
	const places = "/ /workspace /tmp /dev/shm /root /var /run /etc"
	box.Run("for d in " + places + "; do echo one >$d/f; done")
	one := box.Checkpoint()
	box.Run("for d in " + places + "; do echo two >>$d/f; done; chmod 700 /")
	two := box.Checkpoint()
	const read = "for d in " + places + "; do cat $d/f | xargs; done | uniq; stat -c %a /"
	box.Expect(read, "one two\n700")
	box.Boot(one).Expect(read, "one\n755")
	box.Boot(two).Expect(read, "one two\n700")
}

func TestNothingChangedNeedsNoMounts(t *testing.T) {
	box := boot(t)
	box.Run("echo x >f")
	box.Checkpoint()
	box.Run("cat f; ls / /usr")
	for _, c := range []struct {
		inUse driver.InUse
		moves bool
	}{
		{driver.InUse{}, false},
		{driver.InUse{Files: []driver.OpenFile{{Path: "/workspace/f"}}}, false},
		{driver.InUse{Files: []driver.OpenFile{{Path: "/workspace/f", Writable: true}}}, false},
		{driver.InUse{NeedsNewMounts: true}, true},
	} {
		seal, err := box.View.Seal(t.Context(), c.inUse)
		must(t, err)
		if moves := seal.Next() != 0; moves != c.moves {
			t.Errorf("%+v: new mounts is %v", c.inUse, moves)
		}
		seal.Abort()
	}
	box.Run("chmod 711 /")
	box.Boot(box.Checkpoint()).Expect("stat -c %a /", "711")
}

func TestAnOldTreeIsReadOnlyAndKeepsItsPaths(t *testing.T) {
	for _, how := range []string{"switch", "retire"} {
		t.Run(how, func(t *testing.T) {
			box := boot(t)
			box.Run("echo x >f; echo x >/dev/shm/f")
			old := box.Mounts.Tree()
			old.Pin()
			defer old.Unpin()
			fds := map[string]int{}
			for _, name := range []string{"/workspace/f", "/dev/shm/f", "/usr/bin/env"} {
				fds[name] = open(t, box.Path(name), unix.O_RDONLY)
			}
			null := open(t, box.Path("/dev/null"), unix.O_RDWR)
			if how == "switch" {
				box.Checkpoint()
				if id, _ := mountfd.ID(null); old.Holds(id) || pathOf(t, null) != "/dev/null" {
					t.Errorf("/dev/null did not stay: it is %s", pathOf(t, null))
				}
			} else {
				must(t, box.Mounts.Retire())
			}
			present := box.Mounts.Tree()
			box.Close()
			box.Settle()
			for name, fd := range fds {
				if got := strings.TrimSuffix(pathOf(t, fd), " (deleted)"); got != name {
					t.Errorf("%s is now %s", name, got)
				}
				if id, _ := mountfd.ID(fd); !old.Holds(id) || present != old && present.Holds(id) {
					t.Errorf("%s is not the old tree's alone", name)
				}
				if err := unix.Faccessat(unix.AT_FDCWD, fsops.ProcPath(fd), unix.W_OK, 0); err == nil {
					t.Errorf("%s can be written", name)
				}
			}
			if err := unix.Fchmod(fds["/workspace/f"], 0); !errors.Is(err, unix.EROFS) {
				t.Errorf("chmod in a sealed layer gave %v", err)
			}
		})
	}
}

func TestPinnedTreesComeAndGoInAnyOrder(t *testing.T) {
	box := boot(t)
	const look = "ls -A /usr/.. /.. | cksum; wc -l </proc/self/mountinfo"
	before := box.Run(look)
	programs := map[*filesd.Tree]int{}
	for step := range 30 {
		tree := box.Mounts.Tree()
		tree.Pin()
		programs[tree] = open(t, box.Path("/usr/bin/env"), unix.O_RDONLY)
		box.Run("echo x >>f")
		box.Checkpoint()
		box.Expect(look, before)
		for tree := range programs {
			if step%3 != 0 {
				tree.Unpin()
				delete(programs, tree)
			}
			break
		}
	}
	box.Close()
	box.Settle()
	for tree, program := range programs {
		if name := pathOf(t, program); name != "/usr/bin/env" {
			t.Errorf("the program is now %s", name)
		}
		tree.Unpin()
	}
}

func TestAFailureAtEachStepLeavesTheViewAsItWas(t *testing.T) {
	box := boot(t)
	box.Run("mkdir d; echo 0 >d/db; echo 0 >gone; echo 0 >/top; echo 0 >/dev/shm/s; ln /top /link")
	held := []driver.OpenFile{{Path: "/workspace/d/db", Inode: inodeOf(t, box.Path("/workspace/d/db")), Writable: true}}
	box.Checkpoint(held...)
	box.Run("echo 1 >>d/db; rm gone; mkdir new")
	const state = "stat -c '%n %a %h %y' / /top /workspace/* d/db /dev/shm/s; cat d/db; wc -l </proc/self/mountinfo"
	before := box.Run(state)
	for _, point := range []string{"files-seal", "files-mount", "files-enter", "files-switch"} {
		filestest.Arm(t, point)
		seal, err := box.View.Seal(t.Context(), driver.InUse{Files: held, NeedsNewMounts: true})
		if err == nil {
			change, errEnter := box.Mounts.Enter(seal.Next())
			if err = errEnter; err == nil {
				err = change.Commit()
				must(t, change.Undo())
			}
			seal.Abort()
		}
		if err == nil || !strings.Contains(err.Error(), point) {
			t.Fatalf("%s gave %v", point, err)
		}
		box.Settle()
		box.Expect(state, before)
		if exists, err := box.View.Exists(t.Context(), "/workspace/new"); !exists {
			t.Fatalf("after %s, file access is lost: %v", point, err)
		}
	}
	box.Run("echo 2 >>d/db; mv new newer; rm /link")
	box.Boot(box.Checkpoint(held...)).Expect("cat d/db /dev/shm/s | xargs; ls | xargs", "0 1 2 0\nd newer")
}

func TestTheNextViewCanGoToANewNamespace(t *testing.T) {
	box := boot(t)
	box.Run("echo 1 >f")
	for _, commit := range []bool{false, true} {
		seal, err := box.View.Seal(t.Context(), driver.InUse{NeedsNewMounts: true})
		must(t, err)
		restored := box.NewBox()
		restored.Enter(seal.Next())
		restored.Run("touch restored")
		if commit {
			must(t, box.Mounts.Retire())
			seal.Commit()
		} else {
			restored.Close()
			seal.Abort()
			box.Expect("ls", "f")
		}
		box.Settle()
		if exists, err := box.View.Exists(t.Context(), "/workspace/restored"); err != nil || exists != commit {
			t.Fatalf("commit %v: file access finds the restore's file: %v, %v", commit, exists, err)
		}
	}
}

func countDescriptors(t testing.TB) int {
	entries, err := os.ReadDir("/proc/self/fd")
	must(t, err)
	return len(entries)
}

func TestNothingIsLeftBehind(t *testing.T) {
	rig := filestest.New(t)
	round := func() (int64, int) {
		first := rig.Create(driver.Root{})
		box := rig.Boot(first)
		first.Release()
		for i := range 20 {
			box.Run("head -c 100000 /dev/zero >" + strconv.Itoa(i) + "; mkdir -p locked/in; chmod 0 locked")
			tree := box.Mounts.Tree()
			tree.Pin()
			saved := box.Checkpoint()
			tree.Unpin()
			rig.Files.Mount(t.Context(), saved).Close()
			saved.Release()
		}
		box.Close()
		return rig.Stored(), countDescriptors(t)
	}
	round() // which fills the pools
	bytes, fds := round()
	if laterBytes, laterFDs := round(); laterBytes != bytes || laterFDs > fds+2 {
		t.Errorf("%d bytes and %d descriptors became %d and %d", bytes, fds, laterBytes, laterFDs)
	}
	rig.Service.Close()
	if entries, _ := os.ReadDir(rig.Store); len(entries) > 0 {
		t.Errorf("the store still has %v", entries)
	}
}
