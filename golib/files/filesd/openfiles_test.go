package filesd_test

import (
	"fmt"
	"os"
	"testing"

	"golang.org/x/sys/unix"

	"deltabox/golib/driver"
	"deltabox/golib/files/filestest"
	"deltabox/golib/files/identity"
	"deltabox/golib/sys/fsops"
	"deltabox/golib/sys/testneeds"
)

func inodeOf(t testing.TB, name string) uint64 {
	t.Helper()
	stat, err := fsops.Stat(unix.AT_FDCWD, name)
	must(t, err)
	return stat.Ino
}

func opened(box *filestest.Box, name string) driver.OpenFile {
	return driver.OpenFile{Path: name, Inode: inodeOf(box.T, box.Path(name)), Writable: true}
}

// shown gives what processes see of a file.
func shown(box *filestest.Box, name string) identity.Identity {
	box.T.Helper()
	fd, err := unix.Open(box.Path(name), unix.O_PATH|unix.O_NOFOLLOW|unix.O_CLOEXEC, 0)
	must(box.T, err)
	defer fsops.Close(fd)
	id, err := box.Mounts.Tree().Identity(fd)
	must(box.T, err)
	return id
}

// copyUp does what the shim does before a change.
func copyUp(box *filestest.Box, intent identity.Intent, names ...string) {
	box.T.Helper()
	for _, name := range names {
		fd, err := unix.Open(box.Path(name), unix.O_PATH|unix.O_NOFOLLOW|unix.O_CLOEXEC, 0)
		must(box.T, err)
		_, err = box.Mounts.Tree().CopyUp(fd, intent)
		fsops.Close(fd)
		must(box.T, err)
	}
}

// reopen does what a switch does for a writable descriptor, and checks the file's identity.
func reopen(box *filestest.Box, name string, want identity.Identity) {
	box.T.Helper()
	box.Run("exec 3<>" + name)
	if got := shown(box, name); got != want {
		box.T.Fatalf("%s shows %+v, not %+v", name, got, want)
	}
}

func TestAnOpenFileKeepsItsIdentityThroughMergesAndInRestores(t *testing.T) {
	box := boot(t)
	box.Run("mkdir d; echo 0 >d/db")
	db := opened(box, "/workspace/d/db")
	number := shown(box, db.Path).Number
	listings, identities := map[driver.SavedFiles]filestest.Listing{}, map[driver.SavedFiles]identity.Identity{}
	for step := range 40 {
		box.Run(fmt.Sprintf("echo %d >step; [ %d = 0 ] || { echo more >>d/db; chmod 6%d0 d/db; }", step, step%3, step%8))
		if step%6 == 0 {
			must(t, unix.Setxattr(box.Path(db.Path), "user.step", []byte{byte(step)}, 0))
		}
		before, id := filestest.List(t, box.Path("/workspace")), shown(box, db.Path)
		saved := box.Checkpoint(db)
		listings[saved], identities[saved] = before, id
		box.Settle()
		id.Number = number
		reopen(box, db.Path, id)
		before.Expect(t, box.Path("/workspace"), "in place")
	}
	for saved, listing := range listings {
		restored := box.Boot(saved)
		reopen(restored, db.Path, identities[saved])
		listing.Expect(t, restored.Path("/workspace"), "in a restore")
		restored.Close()
	}
}

func TestARenamedOpenFileKeepsItsIdentity(t *testing.T) {
	box := boot(t)
	box.Run("mkdir a b; echo 0 >a/log; echo old >b/taken")
	log := opened(box, "/workspace/a/log")
	number := shown(box, log.Path).Number
	box.Checkpoint(log)
	for _, name := range []string{"/workspace/b/log", "/workspace/b/taken", "/tmp/log", "/workspace/a/log"} {
		box.Run(fmt.Sprintf("mv %s %s; echo more >>%[2]s", log.Path, name))
		log.Path = name
		before, id := filestest.List(t, box.Path("/workspace")), shown(box, name)
		id.Number = number
		for range 2 {
			restored := box.Boot(box.Checkpoint(log))
			for _, each := range []*filestest.Box{box, restored} {
				reopen(each, name, id)
				before.Expect(t, each.Path("/workspace"), "at "+name)
			}
		}
	}
	box.Boot(box.Checkpoint()).Expect("find . /tmp -type f | xargs wc -l", "5 ./a/log")
}

// Merges free the inodes whose numbers their copies go on showing, and ext4 gives those to the very next files.
func TestNoNewFileShowsTheNumberOfAnother(t *testing.T) {
	box := boot(t)
	first := map[string]identity.Identity{}
	for step := range 60 {
		box.Run(fmt.Sprintf("cd /tmp; echo >f%d; ln -s x l%[1]d; mkfifo p%[1]d", step))
		for _, kind := range "flp" {
			name := fmt.Sprintf("/tmp/%c%d", kind, step)
			first[name] = shown(box, name)
		}
		box.Checkpoint().Release()
		box.Settle()
	}
	owners := map[uint64]string{}
	for name, id := range first {
		if got := shown(box, name); got != id || owners[id.Number] != "" {
			t.Errorf("%s showed %+v, now shows %+v, and shares that with %q", name, id, got, owners[id.Number])
		}
		owners[id.Number] = name
	}
}

func TestAnAbortedCheckpointLeavesIdentitiesAlone(t *testing.T) {
	box := boot(t)
	box.Run("echo >old")
	box.Checkpoint()
	copyUp(box, identity.ToWrite, "/workspace/old")
	box.Run("echo >/top; echo >new")
	names := []string{"/", "/top", "/workspace", "/workspace/old", "/workspace/new"}
	var before []identity.Identity
	for _, name := range names {
		before = append(before, shown(box, name))
	}
	seal, err := box.View.Seal(t.Context(), driver.InUse{NeedsNewMounts: true})
	must(t, err)
	seal.Abort()
	box.Settle()
	for _, each := range []*filestest.Box{box, nil} {
		if each == nil {
			each = box.Boot(box.Checkpoint())
		}
		for i, name := range names {
			if got := shown(each, name); got != before[i] {
				t.Errorf("%s shows %+v, not %+v", name, got, before[i])
			}
		}
	}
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
		box.Run("exec 3<>big")
		before := box.Stored()
		for range 4 {
			box.Checkpoint(big)
			box.Run("exec 3<>big")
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
	filestest.Write(t, workspace+"/d/imported", "0\n")
	must(t, os.Link(workspace+"/d/imported", workspace+"/twin"))
	rig := filestest.New(t)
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
	id := shown(box, "/tmp/c")
	for _, each := range []*filestest.Box{box.Boot(box.Checkpoint()), box} {
		copyUp(each, identity.ToWrite, "/workspace/twin", "/workspace/b")
		reopen(each, "/workspace/a", id)
		each.Expect("echo 1 >>twin; echo new >b; cat d/imported /tmp/c | xargs; rm a; stat -c %h b", "0 1 new\n2")
		each.Checkpoint()
		copyUp(each, identity.ToTruncate, "/tmp/c")
		each.Expect("echo newer >/tmp/c; cat b; test b -ef /tmp/c; ls a 2>/dev/null || :", "newer")
	}
}

func TestAnOpenFileWithSeveralNamesIsWholeInEachMount(t *testing.T) {
	box := boot(t)
	box.Run("head -c 500000 /dev/urandom >a; ln a /tmp/b")
	file := opened(box, "/workspace/a")
	box.Checkpoint(file)
	before := box.Stored()
	for range 4 {
		box.Checkpoint(file)
	}
	if grown := box.Stored() - before; grown >= 500000 {
		t.Errorf("it was stored again: %d bytes", grown)
	}
	box.Boot(box.Checkpoint(file)).Expect("echo new >a; cat /tmp/b", "new")
}

func TestLocateFindsAnotherName(t *testing.T) {
	box := boot(t)
	box.Run("echo x >/dev/shm/temporary; echo x >lower")
	inode := inodeOf(t, box.Path("/dev/shm/temporary"))
	box.Run("cd /dev/shm; ln temporary sem.name; rm temporary")
	if name, ok := box.Mounts.Tree().Locate(inode, "/dev/shm/sem.old"); !ok || name != "/dev/shm/sem.name" {
		t.Errorf("found %q, %v", name, ok)
	}
	box.Checkpoint()
	lower := open(t, box.Path("/workspace/lower"), unix.O_RDONLY)
	copyUp(box, identity.ToLink, "/workspace/lower")
	box.Run("ln lower other; rm lower; echo decoy >decoy")
	stat, err := fsops.Stat(lower, "")
	must(t, err)
	if name, ok := box.Mounts.Tree().Locate(stat.Ino, "/workspace/old"); !ok || name != "/workspace/other" {
		t.Errorf("found %q, %v", name, ok)
	}
	if name, ok := box.Mounts.Tree().Locate(1, "/workspace/old"); ok {
		t.Errorf("found %q", name)
	}
}

// Once a file that was made inside has gone, the kernel gives its inode to another, such as a semaphore that is mapped and deleted.
func TestTheInodeOfAFileDoesNotLeadToItsCopy(t *testing.T) {
	const name = "/workspace/file"
	for way, save := range map[string]func(*filestest.Box) driver.SavedFiles{
		"copied out": func(box *filestest.Box) driver.SavedFiles { return copyOut(box).Commit() },
		"changed again, and copied out": func(box *filestest.Box) driver.SavedFiles {
			copyUp(box, identity.ToTruncate, name)
			return copyOut(box).Commit()
		},
		"set aside": func(box *filestest.Box) driver.SavedFiles { return box.Checkpoint(opened(box, name)) },
	} {
		t.Run(way, func(t *testing.T) {
			box := boot(t)
			if system := (unix.Statfs_t{}); unix.Statfs(box.Store, &system) == nil && (system.Type == unix.TMPFS_MAGIC || system.Type == unix.BTRFS_SUPER_MAGIC) {
				testneeds.ByDesign(t, "this file system never uses an inode again")
			}
			box.Run("echo earlier >file")
			box.Checkpoint()
			box.Run("rm file; echo later >file")
			inode := inodeOf(t, box.Path(name))
			other := box.Boot(save(box))
			copyUp(other, identity.ToWrite, name)
			if found, ok := other.Mounts.Tree().Locate(inode, "/dev/shm/sem.gone"); ok {
				t.Errorf("the next file with that inode would show the number of %s", found)
			}
			if before, after := shown(box, name).Number, shown(other, name).Number; before != after {
				t.Errorf("its number went from %d to %d", before, after)
			}
		})
	}
}

func TestSavingACopiedUpFileLeavesItsOriginalItsNumber(t *testing.T) {
	workspace := t.TempDir()
	must(t, os.WriteFile(workspace+"/file", nil, 0o600))
	rig := filestest.New(t)
	start := rig.Create(driver.Root{Workspace: workspace})
	box := rig.Boot(start)
	before := inodeOf(t, box.Path("/workspace/file"))
	copyUp(box, identity.ToChange, "/workspace/file")
	for _, each := range []*filestest.Box{box, rig.Boot(start)} {
		if after := shown(each, "/workspace/file").Number; after != before {
			t.Errorf("its number went from %d to %d", before, after)
		}
	}
}
