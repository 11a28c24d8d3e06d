package location

import (
	"errors"
	"fmt"
	"os"
	"os/user"
	"strings"
	"testing"

	"deltabox/golib/fault"
	"deltabox/golib/sys/hostenv"
)

func setEnvironment(t *testing.T, entries ...string) {
	hostenv.Install(func() []string { return entries })
	t.Cleanup(func() { hostenv.Install(os.Environ) })
}

func privateIn(shared string) string { return fmt.Sprintf("%s/deltabox-%d", shared, os.Geteuid()) }

func TestTheVariablesInTheirOrder(t *testing.T) {
	dir := t.TempDir()
	for want, entries := range map[string][]string{
		dir + "/a/.local/state/deltabox": {"HOME=" + dir + "/a"},
		dir + "/b/.local/state/deltabox": {"HOME=" + dir + "/b//", "XDG_STATE_HOME=relative", "DELTABOX_HOME="},
		dir + "/state/deltabox":          {"HOME=" + dir, "XDG_STATE_HOME=" + dir + "/state/"},
		dir + "/x/../y/deltabox":         {"XDG_STATE_HOME=" + dir + "/x/../y"},
		"chosen":                         {"HOME=" + dir, "XDG_STATE_HOME=" + dir, "DELTABOX_HOME=chosen"},
	} {
		setEnvironment(t, entries...)
		if got, err := find(dir); got != want || err != nil {
			t.Errorf("%q gave %q, %v", entries, got, err)
		}
	}
	if made, _ := os.ReadDir(dir); len(made) > 0 {
		t.Errorf("it made %v", made)
	}
}

func TestOnlyAnUnsetHomeComesFromTheAccount(t *testing.T) {
	want := "~"
	if account, err := user.Current(); err == nil {
		want = account.HomeDir
	}
	if setEnvironment(t); hostenv.Home() != want {
		t.Errorf("got %q, want %q", hostenv.Home(), want)
	}
	if setEnvironment(t, "HOME="); hostenv.Home() != "/" {
		t.Errorf("an empty HOME gave %q", hostenv.Home())
	}
}

func TestAUserWithNoHomeGetsAPrivateDirectory(t *testing.T) {
	shared := t.TempDir()
	for _, entry := range []string{"HOME=/dev/null", "HOME=relative", "XDG_STATE_HOME=/dev/null/state"} {
		setEnvironment(t, entry)
		if got, err := find(shared); got != privateIn(shared) || err != nil {
			t.Fatalf("%s gave %q, %v", entry, got, err)
		}
	}
	if info, err := os.Lstat(privateIn(shared)); err != nil || info.Mode() != os.ModeDir|0o700 {
		t.Errorf("it made %v, %v", info, err)
	}
}

func TestADirectoryThatIsNotPrivateIsRefused(t *testing.T) {
	setEnvironment(t, "HOME=/dev/null")
	makers := map[string]func(string) error{
		"a file":   func(path string) error { return os.WriteFile(path, nil, 0o600) },
		"a link":   func(path string) error { return errors.Join(os.Mkdir(path+"2", 0o700), os.Symlink(path+"2", path)) },
		"readable": func(path string) error { return errors.Join(os.Mkdir(path, 0o700), os.Chmod(path, 0o750)) },
	}
	if os.Geteuid() == 0 {
		makers["another's"] = func(path string) error { return errors.Join(os.Mkdir(path, 0o700), os.Chown(path, 1, 1)) }
	}
	for name, prepare := range makers {
		shared := t.TempDir()
		if err := prepare(privateIn(shared)); err != nil {
			t.Fatal(err)
		}
		_, err := find(shared)
		if !fault.Is(err, fault.HostUnsupported) || !strings.Contains(err.Error(), "is not this user's private directory") {
			t.Errorf("%s gave %v", name, err)
		}
	}
	_, err := find(t.TempDir() + "/missing")
	if !fault.Is(err, fault.HostUnsupported) || !strings.Contains(err.Error(), "there is no place for the store") {
		t.Errorf("a missing directory gave %v", err)
	}
}
