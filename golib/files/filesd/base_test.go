package filesd_test

import (
	"context"
	"errors"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"golang.org/x/sys/unix"

	"deltabox/golib/driver"
	"deltabox/golib/fault"
	"deltabox/golib/files/filesd"
	"deltabox/golib/files/filestest"
)

// oddTree makes a directory with a little of everything.
func oddTree(t *testing.T) string {
	root := t.TempDir() + "/odd, name:\\"
	for _, name := range []string{"program", "a/b/c", "locked/in", "\xff\xfe\r\n", strings.Repeat("n", 255), "-"} {
		filestest.Write(t, root+"/"+name, name+"\r\n")
	}
	sparse, err := os.Create(root + "/sparse")
	must(t, err)
	_, err = sparse.WriteAt([]byte("middle"), 4<<20)
	must(t, errors.Join(err, sparse.Truncate(8<<20), sparse.Close(),
		os.Link(root+"/a/b/c", root+"/twin"), os.Symlink("/nowhere", root+"/link"), unix.Mkfifo(root+"/fifo", 0o640),
		unix.Setxattr(root+"/a", "user.colour", []byte("\x00blue"), 0), unix.Setxattr(root+"/-", "user.empty", nil, 0),
		unix.Chmod(root+"/program", 0o4755), unix.Chmod(root+"/locked/in", 0), unix.Chmod(root+"/locked", 0),
		unix.UtimesNano(root+"/a/b", []unix.Timespec{{Sec: 1}, {Sec: 2, Nsec: 3}}),
	))
	return root
}

func TestImportIsExactAndPrivate(t *testing.T) {
	workspace := oddTree(t)
	want := filestest.List(t, workspace)
	rig := filestest.New(t)
	first := rig.Create(driver.Root{Workspace: workspace, Extra: map[string][]byte{"/run/deltabox/x": []byte("extra")}})
	box := rig.Boot(first)
	want.Expect(t, box.Path("/workspace"), "imported")
	box.Expect("cat /run/deltabox/x; test $(stat -c %b sparse) -lt 100", "extra")
	box.Run("echo x >>program; rm -r a")
	want.Expect(t, workspace, "on the host")
	filestest.Write(t, workspace+"/program", "edited on the host")
	want.Expect(t, rig.Boot(first).Path("/workspace"), "after an edit on the host")
}

func TestImportDoesNotObeyOverlayAttributes(t *testing.T) {
	workspace := t.TempDir()
	filestest.Write(t, workspace+"/f", "text")
	must(t, unix.Setxattr(workspace+"/f", "user.overlay.metacopy", nil, 0))
	rig := filestest.New(t)
	rig.Boot(rig.Create(driver.Root{Workspace: workspace})).Expect("cat f", "text")
}

func TestAStoreInTheWorkspaceIsLeftOut(t *testing.T) {
	for store, want := range map[string]string{"/state/store": "f state", "": "f"} {
		workspace := t.TempDir()
		filestest.Write(t, workspace+"/f", "")
		rig := filestest.NewAt(t, workspace+store)
		rig.Boot(rig.Create(driver.Root{Workspace: workspace})).Expect("find * | xargs", want)
	}
}

func TestAFailedImportSaysWhyAndLeavesNothing(t *testing.T) {
	rig := filestest.New(t)
	rig.Create(driver.Root{}).Release()
	before := rig.Stored()
	workspace := oddTree(t)
	for name, want := range map[string]error{workspace + "/missing": unix.ENOENT, workspace + "/fifo": unix.ENOTDIR} {
		_, err := rig.Files.Create(t.Context(), driver.Root{Workspace: name})
		if !fault.Is(err, fault.OS) || !errors.Is(err, want) || !strings.Contains(err.Error(), name) {
			t.Errorf("%s gave %v", name, err)
		}
	}
	cancelled, cancel := context.WithCancel(t.Context())
	cancel()
	if _, err := rig.Files.Create(cancelled, driver.Root{Workspace: workspace}); !fault.Is(err, fault.Cancelled) {
		t.Errorf("a cancelled import gave %v", err)
	}
	if after := rig.Stored(); after != before {
		t.Errorf("the store grew from %d to %d bytes", before, after)
	}
}

func TestHostPathsShowThemselvesAndNoMore(t *testing.T) {
	home := t.TempDir()
	t.Setenv("HOME", home)
	for _, name := range []string{".ssh/key", "lib/site.py", "real,py:3/bin/python", "venv/pyvenv.cfg", "venv/other", "tools/tool"} {
		filestest.Write(t, home+"/"+name, name)
	}
	must(t, errors.Join(os.Symlink("real,py:3", home+"/current"), os.Symlink(home+"/current/bin/python", home+"/venv/python")))
	rig := filestest.NewAt(t, home+"/tools/store")
	first := rig.Create(driver.Root{HostPaths: []string{
		home, home + "/venv/python", home + "/current", home + "/current/bin", home + "/venv/pyvenv.cfg", home + "/tools",
		home + "/missing", "/usr/bin", "/",
	}})
	before := filestest.List(t, home+"/real,py:3")
	box := rig.Boot(first)
	box.Expect("cd "+home+"; find . -type f | sort | xargs; cat venv/python",
		"./lib/site.py ./real,py:3/bin/python ./tools/tool ./venv/pyvenv.cfg\nreal,py:3/bin/python")
	box.Expect("stat -c %a /tmp; ! touch "+home+"/tools/new 2>/dev/null", "1777")

	box.Run("echo x >unrelated")
	box.Checkpoint() // the host directory's overlay is kept across this one
	box.Run("echo changed >" + home + "/venv/python")
	changed := box.Checkpoint()
	box.Run("rm " + home + "/current/bin/python")
	rig.Boot(changed).Expect("cat "+home+"/venv/python", "changed")
	rig.Boot(first).Expect("cat "+home+"/venv/python", "real,py:3/bin/python")
	before.Expect(t, home+"/real,py:3", "on the host")
}

func TestAHostOverlayIsUsedAgainOnlyIfUntouched(t *testing.T) {
	host := t.TempDir()
	filestest.Write(t, host+"/f", "host")
	rig := filestest.New(t)
	root := driver.Root{HostPaths: []string{host}}
	first := rig.Create(root)
	want := filestest.List(t, host)
	// The work directory in its options tells one overlay from another.
	identify := "grep ' " + host + " ' /proc/self/mounts"
	for name, use := range map[string]func(*filestest.Box){
		"read":    func(box *filestest.Box) { box.Run("cat " + host + "/f") },
		"written": func(box *filestest.Box) { box.Run("rm " + host + "/f") },
		"chmod":   func(box *filestest.Box) { box.Run("chmod 711 " + host) },
		"sealed": func(box *filestest.Box) {
			box.Run("echo x >" + host + "/f")
			box.Checkpoint()
		},
		"pinned":     func(box *filestest.Box) { box.Mounts.Tree().Pin() },
		"has writer": func(box *filestest.Box) { open(t, box.Path("/tmp/f"), unix.O_WRONLY|unix.O_CREAT) },
	} {
		box := rig.Boot(first)
		before := box.Run(identify)
		use(box)
		box.Close()
		rig.Settle()
		box = rig.Boot(first)
		want.Expect(t, box.Path(host), "after one that was "+name)
		if again := box.Run(identify) == before; again != (name == "read") {
			t.Errorf("%s: used again is %v", name, again)
		}
		box.Run("test ! -e " + host + "/new")
		box.Close()
		rig.Settle()
	}
	filestest.Write(t, host+"/new", "installed since")
	rig.Boot(rig.Create(root)).Expect("cat "+host+"/new", "installed since")
	rig.Settle()
	must(t, os.RemoveAll(host))
	filestest.Write(t, host+"/anew", "")
	rig.Boot(rig.Create(root)).Expect("ls "+host, "anew")
}

func TestAHomeUnderASystemDirectoryIsHidden(t *testing.T) {
	t.Setenv("HOME", "/usr/share")
	inner, err := filepath.Glob("/usr/share/*/*")
	must(t, err)
	shown := filepath.Dir(inner[0])
	rig := filestest.New(t)
	box := rig.Boot(rig.Create(driver.Root{HostPaths: []string{shown}}))
	box.Run("touch /usr/share/~new; ls " + inner[0])
	rig.Boot(box.Checkpoint()).Expect("ls /usr/share | xargs", filepath.Base(shown)+" ~new")
}

func TestAHostDirectoryThatCannotBeOverlaidIsReadOnly(t *testing.T) {
	rig := filestest.New(t)
	// Overlayfs stacks two deep at most, so it cannot take the second of these as a lower.
	lower := t.TempDir()
	filestest.Write(t, lower+"/f", "seen")
	must(t, os.Mkdir(lower+"/inner", 0o755))
	mount := func(point, kind, options string) {
		must(t, unix.Mount(kind, point, kind, 0, options))
		t.Cleanup(func() { _ = unix.Unmount(point, unix.MNT_DETACH) })
	}
	for range 2 {
		point := t.TempDir()
		mount(point, "overlay", "userxattr,lowerdir="+lower+":"+t.TempDir())
		lower = point
	}
	mount(lower+"/inner", "tmpfs", "")
	filestest.Write(t, lower+"/inner/f", " too")
	box := rig.Boot(rig.Create(driver.Root{HostPaths: []string{lower}}))
	box.Expect("cd "+lower+"; cat f inner/f; ! touch inner/new 2>/dev/null", "seen too")
	var stat unix.Statx_t
	must(t, unix.Statx(unix.AT_FDCWD, box.Path(lower+"/inner/f"), 0, unix.STATX_MNT_ID, &stat))
	if !box.Mounts.Tree().Holds(stat.Mnt_id) {
		t.Error("the tree does not count a host's inner mount as its own")
	}
}

func TestTheRunsOfDeadProgramsAreSwept(t *testing.T) {
	live := filestest.New(t)
	box := live.Boot(live.Create(driver.Root{}))
	box.Run("echo alive >f")
	filestest.Write(t, live.Store+"/deltabox-run-123/layer/f", "dead")
	filestest.Write(t, live.Store+"/deltabox-run-notes/f", "the user's")
	filestest.NewAt(t, live.Store).Settle()
	if left, _ := filepath.Glob(live.Store + "/*"); len(left) != 3 || strings.Contains(strings.Join(left, " ")+" ", "-123 ") {
		t.Errorf("the store has %v", left)
	}
	live.Boot(box.Checkpoint()).Expect("cat f", "alive")
}

func TestAStoreThatCannotHoldAnUpperIsRefused(t *testing.T) {
	ramfs := t.TempDir()
	must(t, unix.Mount("ramfs", ramfs, "ramfs", 0, ""))
	defer func() { _ = unix.Unmount(ramfs, unix.MNT_DETACH) }()
	if _, err := filesd.NewService(ramfs); !fault.Is(err, fault.HostUnsupported) || !strings.Contains(err.Error(), ramfs) {
		t.Errorf("ramfs gave %v", err)
	}
	if left, _ := os.ReadDir(ramfs); len(left) > 0 {
		t.Errorf("the store has %v", left)
	}
}
