package view_test

import (
	"fmt"
	"os"
	"testing"

	"golang.org/x/sys/unix"

	"deltabox/golib/driver"
	"deltabox/golib/helper/ids"
	"deltabox/golib/helper/view/fsops"
	"deltabox/golib/helper/view/viewtest"
)

func inodeOf(t testing.TB, name string) uint64 {
	t.Helper()
	stat, err := fsops.Stat(unix.AT_FDCWD, name)
	must(t, err)
	return stat.Ino
}

func opened(box *viewtest.Box, name string) driver.OpenFile {
	return driver.OpenFile{Path: name, Inode: inodeOf(box.T, box.Path(name)), Writable: true}
}

// reopen does what a switch does for a writable descriptor, and checks the inode number.
func reopen(box *viewtest.Box, file driver.OpenFile) {
	box.T.Helper()
	box.Expect(fmt.Sprintf("exec 3<>%s; stat -c '%%i %%h' %[1]s", file.Path), fmt.Sprint(file.Inode, " 1"))
}

func TestAnOpenFileKeepsItsInodeThroughMergesAndInClones(t *testing.T) {
	box := boot(t)
	box.Run("mkdir d; echo 0 >d/db; echo r >read")
	db, read := opened(box, "/workspace/d/db"), opened(box, "/workspace/read")
	read.Writable = false
	listings := map[driver.Snapshot]viewtest.Listing{}
	for step := range 40 {
		box.Run(fmt.Sprintf("echo %d >step; [ %d = 0 ] || { echo more >>d/db; chmod 6%d0 d/db; }", step, step%3, step%8))
		must(t, unix.Setxattr(box.Path(db.Path), "user.step", []byte{byte(step / 6)}, 0))
		before := viewtest.List(t, box.Path("/workspace"))
		listings[box.Checkpoint(db, read)] = before
		box.Settle()
		reopen(box, db)
		before.Expect(t, box.Path("/workspace"), "in place")
	}
	for snapshot, listing := range listings {
		clone := box.Boot(snapshot)
		reopen(clone, db)
		reopen(clone, read)
		listing.Expect(t, clone.Path("/workspace"), "in a clone")
		clone.Close()
	}
}

func TestARenamedOpenFileKeepsItsInode(t *testing.T) {
	box := boot(t)
	box.Run("mkdir a b; echo 0 >a/log; echo old >b/taken")
	log := opened(box, "/workspace/a/log")
	box.Checkpoint(log)
	for _, name := range []string{"/workspace/b/log", "/workspace/b/taken", "/tmp/log", "/workspace/a/log"} {
		box.Run(fmt.Sprintf("mv %s %s; echo more >>%[2]s", log.Path, name))
		log.Path = name
		before := viewtest.List(t, box.Path("/workspace"))
		for range 2 {
			clone := box.Boot(box.Checkpoint(log))
			for _, each := range []*viewtest.Box{box, clone} {
				reopen(each, log)
				before.Expect(t, each.Path("/workspace"), "at "+name)
			}
		}
	}
	box.Boot(box.Checkpoint()).Expect("find . /tmp -type f | xargs wc -l", "5 ./a/log")
}

func TestAnUnchangedOpenFileIsNotStoredAgain(t *testing.T) {
	const size = 512 << 10 // a larger one is not compared where copies share their blocks
	box := boot(t)
	box.Run(fmt.Sprintf("head -c %d /dev/urandom >big", size))
	big := opened(box, "/workspace/big")
	box.Checkpoint(big)
	for _, change := range []string{":", "echo more >>big"} {
		box.Run(change)
		box.Checkpoint(big)
		reopen(box, big)
		before := box.Stored()
		for range 4 {
			box.Checkpoint(big)
			reopen(box, big)
		}
		if grown := box.Stored() - before; grown >= size {
			t.Errorf("after %q the store grew by %d bytes", change, grown)
		}
	}
}

func TestAChangeThatKeepsSizeAndTimeIsStored(t *testing.T) {
	box := boot(t)
	box.Run("echo 0 >f; touch -d @1 f")
	file := opened(box, "/workspace/f")
	box.Checkpoint(file)
	for _, text := range []string{"1", "2", "0"} {
		box.Run("echo " + text + " 1<>f; touch -d @1 f")
		box.Boot(box.Checkpoint(file)).Expect("cat f", text)
	}
}

func TestHardLinksStayWhole(t *testing.T) {
	workspace := t.TempDir()
	viewtest.Write(t, workspace+"/d/imported", "0\n")
	must(t, os.Link(workspace+"/d/imported", workspace+"/twin"))
	rig := viewtest.New(t)
	box := rig.Boot(rig.Create(driver.Root{Workspace: workspace}))
	box.Run("head -c 1000000 /dev/urandom >a; ln a b; ln a /tmp/c")
	box.Checkpoint()
	before := box.Stored()
	for range 12 {
		box.Checkpoint()
	}
	if grown := box.Stored() - before; grown >= 1000000 {
		t.Errorf("unchanged links were stored again: %d bytes", grown)
	}
	for _, each := range []*viewtest.Box{box.Boot(box.Checkpoint()), box} {
		each.Expect("echo 1 >>twin; echo new >b; cat d/imported /tmp/c | xargs; rm a; stat -c %h b", "0 1 new\n2")
		each.Checkpoint()
		each.Expect("echo newer >/tmp/c; cat b; test b -ef /tmp/c; ls a 2>/dev/null || :", "newer")
	}
}

func TestWithoutRootHardLinksHaveABudget(t *testing.T) {
	box := boot(t)
	box.Run("echo 0 >small; ln small small2; truncate -s 17M big; ln big big2")
	box.Checkpoint()
	want := "1\n0"
	if ids.CallerIsRoot() {
		want = "1\n1"
	}
	box.Expect("echo 1 >small; printf 1 1<>big; cat small2; head -c 1 big2 | tr '\\0' 0", want)
}

func TestLocateFindsAnotherName(t *testing.T) {
	box := boot(t)
	box.Run("echo x >/dev/shm/temporary; echo x >lower")
	inode := inodeOf(t, box.Path("/dev/shm/temporary"))
	box.Run("cd /dev/shm; ln temporary sem.name; rm temporary")
	if name, ok := box.Stage.Tree().Locate(inode); !ok || name != "/dev/shm/sem.name" {
		t.Errorf("found %q, %v", name, ok)
	}
	box.Checkpoint()
	lower := open(t, box.Path("/workspace/lower"), unix.O_RDONLY)
	box.Run("ln lower other; rm lower; echo decoy >decoy")
	stat, err := fsops.Stat(lower, "")
	must(t, err)
	if name, ok := box.Stage.Tree().LocateOpen(&stat); !ok || name != "/workspace/other" {
		t.Errorf("found %q, %v", name, ok)
	}
	if name, ok := box.Stage.Tree().Locate(1); ok {
		t.Errorf("found %q", name)
	}
}
