package filesd_test

import (
	"errors"
	"io"
	"os"
	"syscall"
	"testing"

	"golang.org/x/sys/unix"

	"deltabox/golib/fault"
	"deltabox/golib/files/filestest"
)

func expectErrno(t *testing.T, what string, err error, want syscall.Errno) {
	t.Helper()
	if !fault.Is(err, fault.OS) || !errors.Is(err, want) {
		t.Errorf("%s gave %v, not %v", what, err, want)
	}
}

func TestOpenStaysInsideAndNeverBlocks(t *testing.T) {
	box := boot(t)
	secret := t.TempDir() + "/secret"
	filestest.Write(t, secret, "host")
	box.Run("echo inside >/inside; ln -s /inside absolute; ln -s ../../../inside climbing; ln -s " + secret + " out\n" +
		"ln -s /proc/self/status status; ln -s /proc/1/root magic; mkfifo fifo; ln -s /tmp/made dangling")
	for _, name := range []string{"/workspace/absolute", "/workspace/climbing", "/../inside"} {
		file, err := box.View.Open(t.Context(), name, os.O_RDONLY, 0)
		must(t, err)
		if text, _ := io.ReadAll(file); string(text) != "inside\n" {
			t.Errorf("%s has %q", name, text)
		}
		file.Close()
	}
	for name, want := range map[string]syscall.Errno{
		"/workspace/out": unix.ENOENT, "/workspace/status": unix.EACCES, "/workspace/magic" + secret: unix.ELOOP,
		"/workspace/fifo": unix.EINVAL, "/dev/zero": unix.EINVAL, "/proc": unix.EACCES, "/inside/x": unix.ENOTDIR,
	} {
		for _, flags := range []int{os.O_RDONLY, os.O_WRONLY | os.O_CREATE | os.O_TRUNC} {
			_, err := box.View.Open(t.Context(), name, flags, 0o666)
			expectErrno(t, name, err, want)
		}
	}
	file, err := box.View.Open(t.Context(), "/workspace/dangling", os.O_WRONLY|os.O_CREATE, 0o666)
	must(t, err)
	file.Close()
	must(t, box.View.Mkdir(t.Context(), "/workspace/a/b/../c/", 0o777, true, nil))
	box.Expect("stat -c %a /tmp/made a/c | xargs", "644 755")
	expectErrno(t, "mkdir over a file", box.View.Mkdir(t.Context(), "/inside/dir", 0o777, true, nil), unix.ENOTDIR)
	if _, err := box.View.Exists(t.Context(), "relative"); !fault.Is(err, fault.InvalidArgument) {
		t.Errorf("a relative path gave %v", err)
	}
}

func TestRemoveAllSparesMountsAndWhatLinksLeadTo(t *testing.T) {
	box := boot(t)
	box.Run("mkdir -p tree/locked kept; touch kept/f tree/locked/f; ln -s ../kept tree/link; chmod 0 tree/locked; ln -s / top")
	box.Checkpoint()
	must(t, box.View.RemoveAll(t.Context(), "/workspace/tree/"))
	for name, want := range map[string]syscall.Errno{
		"/workspace/tree": unix.ENOENT, "/": unix.EINVAL, "/workspace/..": unix.EINVAL,
		"/proc": unix.EBUSY, "/workspace/top/usr": unix.EBUSY, "/dev/shm": unix.EBUSY, "/dev/null": unix.EROFS,
	} {
		expectErrno(t, name, box.View.RemoveAll(t.Context(), name), want)
	}
	box.Expect("ls kept; test -d /proc/self", "f")
}

func TestUploadAndDownloadGiveBackTheSameTree(t *testing.T) {
	box := boot(t)
	source, target := oddTree(t), t.TempDir()+"/new/copy"
	must(t, unix.Chmod(source+"/program", 0o755))
	want := filestest.List(t, source)
	for range 2 { // the second time, over what is there
		must(t, box.View.Upload(t.Context(), source, "/workspace/new/tree", nil))
		want.Expect(t, box.Path("/workspace/new/tree"), "uploaded")
		box.Checkpoint()
		must(t, box.View.Download(t.Context(), "/workspace/new/tree", target))
		want.Expect(t, target, "downloaded")
	}
	expectErrno(t, "a file over a directory", box.View.Upload(t.Context(), source+"/program", "/tmp", nil), unix.EISDIR)
	expectErrno(t, "a missing source", box.View.Upload(t.Context(), source+"/missing", "/tmp/x", nil), unix.ENOENT)
	expectErrno(t, "into /proc", box.View.Upload(t.Context(), source, "/proc/sys", nil), unix.EACCES)
}

func TestDownloadFollowsNoLinkOnTheHost(t *testing.T) {
	box := boot(t)
	outside, target := t.TempDir(), t.TempDir()
	filestest.Write(t, outside+"/precious", "kept")
	before := filestest.List(t, outside)
	box.Run("ln -s " + outside + " dir; ln -s " + outside + "/precious file; ln -s " + outside + "/precious named")
	must(t, box.View.Download(t.Context(), "/workspace", target))
	box.Run("rm dir file named; mkdir dir; echo new | tee dir/precious file /tmp/named; chmod 4755 file")
	expectErrno(t, "a directory over a link", box.View.Download(t.Context(), "/workspace", target), unix.ENOTDIR)
	must(t, box.View.Download(t.Context(), "/workspace/file", target+"/file"))
	must(t, box.View.Download(t.Context(), "/tmp/named", target+"/named"))
	before.Expect(t, outside, "outside the target")
	if info, err := os.Lstat(target + "/file"); err != nil || info.Mode() != 0o755 {
		t.Errorf("a set-user-ID file arrived as %v, %v", info, err)
	}
}
