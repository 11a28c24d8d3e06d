package filesd_test

import (
	"fmt"
	"math/rand/v2"
	"os"
	"strings"
	"testing"

	"golang.org/x/sys/unix"

	"deltabox/golib/driver"
	"deltabox/golib/fault"
	"deltabox/golib/files/filestest"
	"deltabox/golib/files/identity"
	"deltabox/golib/sys/fsops"
	"deltabox/golib/sys/ids"
	"deltabox/golib/sys/testneeds"
)

// edit makes a random change. With so few names, they keep changing type. Many edits fail, harmlessly.
func edit(random *rand.Rand, root string) {
	pick := func() string {
		name := root
		for range 1 + random.IntN(3) {
			name += "/" + []string{"a", "b", "c,:\\\n\xff"}[random.IntN(3)]
		}
		return name
	}
	name := pick()
	if info, err := os.Lstat(name); err == nil && !info.Mode().IsRegular() && !info.IsDir() {
		_ = os.Remove(name)
		return
	}
	switch random.IntN(14) {
	case 0, 1, 2:
		_ = os.WriteFile(name, fmt.Append(nil, random.Int()), 0o644)
	case 3, 4, 5:
		_ = os.MkdirAll(name, 0o755)
	case 6:
		_ = fsops.RemoveAll(unix.AT_FDCWD, name)
	case 7:
		_ = fsops.RemoveAll(unix.AT_FDCWD, name)
		_ = os.Mkdir(name, 0o750)
	case 8:
		_ = os.Rename(name, pick())
	case 9:
		_ = os.Link(name, pick())
	case 10:
		_ = os.Symlink("nowhere", name)
	case 11:
		_ = unix.Mkfifo(name, 0o600)
	case 12:
		_ = unix.Chmod(name, random.Uint32N(0o10000))
		if ids.CallerIsRoot() {
			_ = os.Chown(name, random.IntN(3), random.IntN(3))
		}
	case 13:
		_ = unix.Setxattr(name, fmt.Sprint("user.", random.IntN(2)), fmt.Append(nil, random.Int()), 0)
		_ = unix.Removexattr(name, fmt.Sprint("user.", random.IntN(4)))
	}
}

// copyUpLinked stands in for the shim, which this test's own calls do not go through.
func copyUpLinked(box *filestest.Box, root string) {
	must(box.T, fsops.InDir(unix.AT_FDCWD, box.Path(root), func(dir int) error {
		return fsops.Walk(dir, func(name string, stat *unix.Stat_t) error {
			if !fsops.IsDir(stat) && stat.Nlink > 1 {
				copyUp(box, identity.ToWrite, root+"/"+name)
			}
			return nil
		})
	}))
}

func depthOf(box *filestest.Box) int {
	return strings.Count(box.Run(`sed -n 's/^overlay \/ .*lowerdir=\([^,]*\).*/\1/p' /proc/self/mounts`), ":") + 1
}

// bootOnRandomFiles also gives the places to edit: the workspace, and a directory of the host.
func bootOnRandomFiles(t *testing.T, random *rand.Rand) (*filestest.Rig, *filestest.Box, []string) {
	t.Helper()
	workspace, host := t.TempDir(), t.TempDir()
	for range 60 {
		edit(random, workspace)
	}
	filestest.Write(t, host+"/a/b/a", "host")
	rig := filestest.New(t)
	box := rig.Boot(rig.Create(driver.Root{Workspace: workspace, HostPaths: []string{host}}))
	return rig, box, []string{"/workspace", host}
}

// What the kernel showed before a seal is the model for every later mount of those saved files.
func TestSavedFilesSurviveMerging(t *testing.T) {
	for seed := range uint64(3) {
		t.Run(fmt.Sprint("seed ", seed), func(t *testing.T) {
			random := rand.New(rand.NewPCG(seed, 0))
			rig, box, roots := bootOnRandomFiles(t, random)
			type saved struct {
				saved    driver.SavedFiles
				listings []filestest.Listing
			}
			check := func(want saved, when string) {
				for i, root := range roots {
					want.listings[i].Expect(t, box.Path(root), when)
				}
			}
			var history []saved
			for step := range 300 {
				var now saved
				for _, root := range roots {
					for range random.IntN(6) {
						copyUpLinked(box, root)
						edit(random, box.Path(root))
					}
					now.listings = append(now.listings, filestest.List(t, box.Path(root)))
				}
				now.saved = box.Checkpoint()
				check(now, fmt.Sprint("after checkpoint ", step))
				history = append(history, now)
				switch chosen := len(history) - 1 - random.IntN(min(len(history), 12)); random.IntN(10) {
				case 0:
					box.Close()
					box = rig.Boot(history[chosen].saved)
					check(history[chosen], fmt.Sprint("after rollback ", step))
				case 1, 2:
					history[chosen].saved.Release()
					history = append(history[:chosen], history[chosen+1:]...)
				case 3, 4, 5:
					rig.Settle()
				}
			}
			for i := 0; i < len(history); i += 5 {
				box.Close()
				box = rig.Boot(history[i].saved)
				check(history[i], fmt.Sprint("at the end, checkpoint ", i))
			}
		})
	}
}

func TestDepthHasNoLimit(t *testing.T) {
	box := boot(t)
	for step := range 600 {
		filestest.Write(t, box.Path(fmt.Sprint("/workspace/", step)), "x")
		box.Checkpoint()
	}
	box.Expect("cat * | wc -c", "600")
	if depth := depthOf(box); depth > 51 {
		t.Errorf("%d layers are mounted", depth)
	}
}

func TestOpenFilesKeepNoLayerFromBeingMerged(t *testing.T) {
	box := boot(t)
	var files []driver.OpenFile
	for step := range 90 {
		name := fmt.Sprint("/workspace/", step)
		filestest.Write(t, box.Path(name), "x")
		files = append(files, driver.OpenFile{Path: name, Inode: inodeOf(t, box.Path(name))})
		box.Checkpoint(files...)
	}
	if depth := depthOf(box); depth > 51 {
		t.Errorf("%d layers are mounted", depth)
	}
}

func TestPathsLongerThanTheKernelsLimitAreMerged(t *testing.T) {
	box := boot(t)
	// The shell's cd fails on such a path.
	descend := func(work string) string {
		return "perl -e 'for (1..30) { mkdir q(n) x 200; chdir q(n) x 200 or die } system q(" + work + ")'"
	}
	if _, err := box.Try("perl -e 1"); err != nil {
		testneeds.Missing(t, "perl is not installed")
	}
	box.Run(descend("echo deep >a; ln a b"))
	for step := range 12 {
		box.Run(descend(fmt.Sprint("touch ", step)))
		box.Checkpoint()
		box.Settle()
	}
	box.Expect(descend("cat b; stat -c %h a; ls | wc -l"), "deep\n2\n14")
	if depth := depthOf(box); depth > 10 {
		t.Errorf("%d layers are mounted", depth)
	}
}

func TestAFullStoreFailsTheCheckpointAndLosesNothing(t *testing.T) {
	store := t.TempDir()
	must(t, unix.Mount("tmpfs", store, "tmpfs", 0, "size=64m"))
	t.Cleanup(func() { _ = unix.Unmount(store, unix.MNT_DETACH) })
	if unix.Setxattr(store, "user.probe", nil, 0) != nil {
		testneeds.Missing(t, "tmpfs has no user attributes before Linux 6.6")
	}
	rig := filestest.NewAt(t, store)
	box := rig.Boot(rig.Create(driver.Root{}))
	box.Run("echo 0 >db")
	db := opened(box, "/workspace/db")
	box.Checkpoint(db)
	box.Run("head -c 1000000 /dev/urandom >>db; cat /dev/zero >/tmp/filler 2>/dev/null || :")
	before := filestest.List(t, box.Path("/workspace"))

	seal, err := box.View.Seal(t.Context(), driver.InUse{Files: []driver.OpenFile{db}, NeedsNewMounts: true})
	must(t, err)
	if _, err := box.Mounts.Enter(seal.Next()); !fault.Is(err, fault.LimitExceeded) {
		t.Fatalf("refilling an open file on a full disk gave %v", err)
	}
	seal.Abort()
	before.Expect(t, box.Path("/workspace"), "after the failure")
	box.Run("rm /tmp/filler")
	before.Expect(t, rig.Boot(box.Checkpoint(db)).Path("/workspace"), "with room again")
}
