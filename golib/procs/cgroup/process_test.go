package cgroup

import (
	"os"
	"os/exec"
	"testing"
)

func TestDirectoryOf(t *testing.T) {
	const (
		v1      = "30 25 0:26 / /sys/fs/cgroup/memory rw - cgroup cgroup rw,memory\n"
		unified = "31 25 0:27 / /sys/fs/cgroup rw shared:9 - cgroup2 cgroup2 rw\n"
		part    = `32 25 0:27 /a\134x2db /my\040groups rw - cgroup2 cgroup2 rw` + "\n"
	)
	for _, c := range []struct{ name, memberships, mounts, want string }{
		{"unified", "0::/user.slice/a.scope\n", unified, "/sys/fs/cgroup/user.slice/a.scope"},
		{"root", "0::/\n", unified, "/sys/fs/cgroup"},
		{"beside v1", "10::/no\n4:memory:/no\n0::/yes\n", v1 + unified, "/sys/fs/cgroup/yes"},
		{"part of the tree, escaped", `0::/a\x2db/c` + "\n", part, "/my groups/c"},
		{"a name that only starts alike", `0::/a\x2dbc` + "\n", part, ""},
		{"outside the namespace", "0::/../other\n", unified, ""},
		{"v1 only", "4:memory:/a\n", v1, ""},
		{"not mounted", "0::/a\n", v1, ""},
	} {
		if got, err := directoryOf(c.memberships, c.mounts); got != c.want || (err != nil) != (c.want == "") {
			t.Errorf("%s: got %q, %v; want %q", c.name, got, err, c.want)
		}
	}
}

func TestStrangersAreThoseOutsideTheProgramsDescent(t *testing.T) {
	child, ended := exec.Command("sleep", "60"), exec.Command("true")
	start(t, child)
	check(t, ended.Run())
	for _, c := range []struct {
		name string
		pid  int
		want bool
	}{
		{"the program", os.Getpid(), false},
		{"its child", child.Process.Pid, false},
		{"one that has ended", ended.Process.Pid, false},
		{"its parent", os.Getppid(), true},
		{"one of another namespace", 0, true},
	} {
		if got := isStranger(c.pid, os.Getpid()); got != c.want {
			t.Errorf("%s: got %v", c.name, got)
		}
	}
}
