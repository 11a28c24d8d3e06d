package cgroup

import (
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"deltabox/golib/sys/testneeds"
)

// program stands for the user's, with a launcher and a serve below it.
type program struct {
	*process
	answer string
}

func startProgram(t *testing.T, cgroup node, named string) program {
	t.Helper()
	command := exec.Command("sh", "-c", `"$0" launcher; exit $?`, must(os.Executable()))
	command.Env, command.Stderr = append(os.Environ(), Variable+"="+named), os.Stderr
	child := startIn(t, cgroup, command)
	return program{child, child.line()}
}

func (p program) wantClaimed(t *testing.T, cgroup node) {
	t.Helper()
	if p.answer != "claimed" || len(homesIn(t, cgroup)) == 0 {
		t.Fatalf("Claim gave %q; want a home in %s", p.answer, cgroup.path)
	}
}

func (p program) wantRefused(t *testing.T, parts ...string) {
	t.Helper()
	for _, part := range parts {
		if !strings.Contains(p.answer, part) {
			t.Errorf("Claim gave %q; want a refusal with %q", p.answer, part)
		}
	}
}

func (p program) finish(t *testing.T) {
	t.Helper()
	p.input.Close()
	check(t, p.Wait())
}

func homesIn(t *testing.T, cgroup node) []string {
	t.Helper()
	return slices.DeleteFunc(childrenOf(t, cgroup), func(name string) bool { return !strings.HasPrefix(name, helperPrefix) })
}

func wantUntouched(t *testing.T, cgroup node) {
	t.Helper()
	if names, enabled := childrenOf(t, cgroup), read(t, cgroup, "cgroup.subtree_control"); len(names) > 0 || enabled != "" {
		t.Errorf("%s gained the children %q and the controllers %q", cgroup.path, names, enabled)
	}
}

func TestAMarkedCgroupsProcessesMoveToALeaf(t *testing.T) {
	cgroup := newCgroup(t)
	if os.Geteuid() == 0 {
		mark(t, cgroup, "trusted.delegate")
	} else {
		mark(t, cgroup, "user.delegate")
	}
	bystander := startIn(t, cgroup, exec.Command("sleep", "60"))
	first := startProgram(t, cgroup, "")
	first.wantClaimed(t, cgroup)
	for _, pid := range []int{first.pid, bystander.pid} {
		if now := must(locate(pid)); now != cgroup.child(programLeaf).path {
			t.Errorf("process %d is in %s", pid, now)
		}
	}
	member := read(t, cgroup.child(homesIn(t, cgroup)[0]).child("1").child(workloadLeaf), "cgroup.procs")
	if name := string(must(os.ReadFile("/proc/" + member + "/comm"))); name != "sleep\n" {
		t.Errorf("the PID that serve gave moved %q", name)
	}

	second := startProgram(t, cgroup.child(programLeaf), "")
	second.wantClaimed(t, cgroup)
	wantUntouched(t, cgroup.child(programLeaf))
	first.finish(t)
	if homes := homesIn(t, cgroup); len(homes) != 1 {
		t.Errorf("one helper of two has ended, and the homes are %q", homes)
	}
	second.finish(t)
	if names := childrenOf(t, cgroup); !slices.Equal(names, []string{programLeaf}) {
		t.Errorf("left behind: %q", names)
	}
}

func TestOwningACgroupAloneDelegatesItExceptToRoot(t *testing.T) {
	cgroup := newCgroup(t)
	alone := startProgram(t, cgroup, "")
	if os.Geteuid() == 0 {
		alone.wantRefused(t, "named=false", "is not delegated")
		wantUntouched(t, cgroup)
	} else {
		alone.wantClaimed(t, cgroup)
	}
}

func TestACgroupSharedWithAStrangerIsLeftAlone(t *testing.T) {
	cgroup := newCgroup(t)
	startIn(t, cgroup, exec.Command("sleep", "60"))
	startProgram(t, cgroup, "").wantRefused(t, "named=false", "is not delegated")
	wantUntouched(t, cgroup)
}

func TestAMissingControllerIsNamed(t *testing.T) {
	parent := newCgroup(t)
	check(t, parent.write("cgroup.subtree_control", "+memory"))
	cgroup := parent.child("without-pids")
	check(t, cgroup.create())
	mark(t, cgroup, "user.delegate")
	startProgram(t, cgroup, "").wantRefused(t, "named=false", "does not offer the pids controller")
	wantUntouched(t, cgroup)
}

func TestANamedCgroupIsUsedInPlaceOfTheProgramsOwn(t *testing.T) {
	own, named := newCgroup(t), newCgroup(t)
	mark(t, own, "user.delegate")
	user := startProgram(t, own, named.path)
	user.wantClaimed(t, named)
	wantUntouched(t, own)
	user.finish(t)
	if names := childrenOf(t, named); len(names) > 0 {
		t.Errorf("left behind: %q", names)
	}
}

func TestAnUnusableNamedCgroupIsAnErrorOfItsOwn(t *testing.T) {
	own, readOnly := newCgroup(t), newCgroup(t)
	mark(t, own, "user.delegate")
	startProgram(t, own, "/sys/fs/cgroup").wantRefused(t, "named=true", Variable, "the root cgroup")
	wantUntouched(t, own)

	causes := map[string]string{
		"relative":                "not an absolute path",
		own.child("missing").path: "no such file",
		t.TempDir():               "not on a cgroup v2 file system",
	}
	if os.Geteuid() != 0 {
		check(t, os.Chmod(filepath.Join(readOnly.path, "cgroup.subtree_control"), 0o444))
		causes[readOnly.path] = "is not writable"
	}
	for path, cause := range causes {
		if _, err := findNamed(path); err == nil || !strings.Contains(err.Error(), cause) {
			t.Errorf("%s: got %v; want %q", path, err, cause)
		}
	}
}

func TestANamedCgroupThatNoProcessCanBeMovedToIsRefused(t *testing.T) {
	common := newCgroup(t)
	if os.Geteuid() == 0 {
		testneeds.ByDesign(t, "root may move a process anywhere")
	}
	own, named := common.child("own"), common.child("named")
	check(t, common.write("cgroup.subtree_control", controllers))
	check(t, own.create())
	check(t, named.create())
	check(t, os.Chmod(filepath.Join(common.path, "cgroup.procs"), 0o444))
	startProgram(t, own, named.path).wantRefused(t, "named=true", "needs write access to "+common.path)
	wantUntouched(t, named)
}

func TestOnlyDeadHelpersAreSwept(t *testing.T) {
	own, cgroup := newCgroup(t), newCgroup(t)
	killed := startProgram(t, own, cgroup.path)
	killed.wantClaimed(t, cgroup)
	dead := homesIn(t, cgroup)[0]
	// With no process in it, only the lock shows that this one lives.
	living := claimNamed(t, cgroup)
	check(t, cgroup.child("unrelated").create())
	killed.kill()
	eventually(t, "the helper is dead", func() bool {
		return must(own.counters("cgroup.events"))["populated"]+must(cgroup.counters("cgroup.events"))["populated"] == 0
	})
	if !slices.Contains(homesIn(t, cgroup), dead) {
		t.Fatal("the killed helper left nothing to sweep")
	}

	claimNamed(t, cgroup)
	if names := childrenOf(t, cgroup); len(names) != 3 || slices.Contains(names, dead) || names[2] != "unrelated" {
		t.Errorf("the dead helper had %s, and now there are %q", dead, names)
	}
	_, err := living.New(mebibyte, 1)
	check(t, err)
}
