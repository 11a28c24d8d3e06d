package patch

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"golang.org/x/sys/unix"

	"deltabox/golib/api"
	"deltabox/golib/fault"
)

var (
	original = state{
		"same": file("same"), "text": file("old"), "script": file("echo"), "link": link("same"), "gone/deep/file": file("x"),
		"remade/old": file("old"), "to-directory": file("file"), "to-file/inner": file("inner"), "to-link": file("file"),
	}
	edited = state{
		"same": file("same"), "text": file("new"), "script": program("echo"), "link": link("text"), "new/deep/file": file("x"),
		"remade/new": file("new"), "to-directory/file": file("in"), "to-file": file("now"), "to-link": link("../outside"),
	}
)

func TestAFailureOrACancellationAtAnyStepChangesNothing(t *testing.T) {
	for _, cancels := range []bool{false, true} {
		root := populate(t, original)
		for failing := 1; ; failing++ {
			ctx, cancel := context.WithCancel(t.Context())
			calls, want := 0, error(unix.EIO)
			err := apply(ctx, between(original, edited), root, func(from, to string) error {
				if calls++; calls == failing && cancels {
					want = context.Canceled
					cancel()
				} else if calls == failing {
					return want
				}
				return os.Rename(from, to)
			})
			if cancel(); calls < failing && err == nil && failing > 15 {
				break
			}
			if !errors.Is(err, want) {
				t.Fatalf("step %d gave %v", failing, err)
			}
			expect(t, root, original)
		}
		expect(t, root, edited)
	}
}

func TestOldFilesStayIfUndoingFails(t *testing.T) {
	root, calls := populate(t, state{"a": file("old")}), 0
	err := apply(t.Context(), []api.Change{{Path: "a", Old: file("old"), New: file("new")}}, root, func(from, to string) error {
		if calls++; calls > 1 {
			return unix.EIO
		}
		return os.Rename(from, to)
	})
	staging, _ := filepath.Glob(root + "/.deltabox-*")
	if len(staging) != 1 || err == nil || !strings.Contains(err.Error(), "old files stay in "+staging[0]) {
		t.Fatalf("got %v, and %q", err, staging)
	}
	expect(t, staging[0], state{"1": file("new"), "2": file("old")})
}

func TestACopyThatHasChangedIsRefused(t *testing.T) {
	outside := populate(t, state{"old": file("old")})
	for _, test := range []struct {
		meanwhile state
		named     string
	}{
		{state{"text": file("old and more")}, "text"},
		{state{"text": file("ol")}, "text"},
		{state{"text": program("old")}, "text"},
		{state{"text": link("old")}, "text"},
		{state{"link": link("other"), "script": {}}, "link, script"},
		{state{"remade/new": file("new")}, "remade/new"},
		{state{"to-file/deep/another": file("")}, "to-file"},
		{state{"new": link(outside)}, "new/deep/file"},
		{state{"remade": link(outside), "remade/old": {}}, "remade/new, remade/old"},
	} {
		files := maps.Clone(original)
		maps.Copy(files, test.meanwhile)
		maps.DeleteFunc(files, func(_ string, blob api.Blob) bool { return blob.Mode == 0 })
		root := populate(t, files)
		err := Apply(t.Context(), between(original, edited), populate(t, state{"way": link(root)})+"/way")
		if !fault.Is(err, fault.Conflict) || err.Error() != fmt.Sprintf("nothing was applied, since %s differs from the old state at %s", root, test.named) {
			t.Errorf("%s gave %v", test.named, err)
		}
		expect(t, root, files)
		expect(t, outside, state{"old": file("old")})
	}
	if err := Apply(t.Context(), between(original, edited), t.TempDir()); err == nil || !strings.HasSuffix(err.Error(), "script, text and 3 more") {
		t.Errorf("an empty directory gave %v", err)
	}
}

func TestPermissionsAndOwners(t *testing.T) {
	defer unix.Umask(unix.Umask(0o027))
	before := state{"kept": file("1"), "raised": file("1"), "lowered": program("1")}
	after := state{"kept": file("2"), "raised": program("1"), "lowered": file("1"), "new/file": file(""), "new/program": program("")}
	root, owner := populate(t, before), max(os.Geteuid(), 1)
	must(t, errors.Join(os.Chmod(root+"/kept", 0o606), os.Chmod(root+"/raised", 0o642), os.Chmod(root+"/lowered", 0o775)))
	must(t, os.Chown(root+"/kept", owner, -1))
	must(t, Apply(t.Context(), between(before, after), root))
	for path, want := range map[string]os.FileMode{"kept": 0o606, "raised": 0o752, "lowered": 0o664, "new": 0o750, "new/file": 0o640, "new/program": 0o750} {
		info, err := os.Lstat(filepath.Join(root, path))
		must(t, err)
		if uid := info.Sys().(*syscall.Stat_t).Uid; info.Mode().Perm() != want || path == "kept" && int(uid) != owner {
			t.Errorf("%s is %v of user %d", path, info.Mode(), uid)
		}
	}
}

func TestFailedCallsKeepTheirErrno(t *testing.T) {
	files, outside := state{"file": file(""), "loop": link("loop")}, t.TempDir()
	root := populate(t, files)
	for _, test := range []struct {
		directory string
		changes   []api.Change
		errno     unix.Errno
	}{
		{"/missing", nil, unix.ENOENT},
		{"/file", nil, unix.ENOTDIR},
		{"/loop", nil, unix.ELOOP},
		{"", []api.Change{{Path: strings.Repeat("n", 300), New: file("")}}, unix.ENAMETOOLONG},
		{"", []api.Change{{Path: "a/b", New: file("")}, {Path: "a", New: link(outside)}}, unix.EEXIST},
	} {
		if err := Apply(t.Context(), test.changes, root+test.directory); !fault.Is(err, fault.OS) || fault.From(err).Errno != test.errno {
			t.Errorf("got %v, want %v", err, test.errno)
		}
		expect(t, root, files)
		expect(t, outside, state{})
	}
	ctx, cancel := context.WithCancel(t.Context())
	cancel()
	if err := Apply(ctx, between(files, state{}), root); !fault.Is(err, fault.Cancelled) {
		t.Errorf("a cancelled call gave %v", err)
	}
}

func TestWhatNoDiffHoldsIsRefused(t *testing.T) {
	refused := [][]api.Change{
		{{Path: "a"}},
		{{Path: "a", New: api.Blob{Mode: 0o104755}}},
		{{Path: "a", Old: api.Blob{Data: []byte("x")}, New: file("")}},
		{{Path: "a", New: file("")}, {Path: "b", New: file("")}, {Path: "a", New: file("")}},
	}
	for _, path := range []string{"", "/a", "a/", "a//b", "./a", "../a", "a/../b", "a\x00", ".git/config", "a/.GIT"} {
		refused = append(refused, []api.Change{{Path: path, New: file("")}})
	}
	root := t.TempDir()
	for _, changes := range refused {
		_, fromText := Text(t.Context(), changes, nil)
		for _, err := range []error{Check(changes), fromText, Apply(t.Context(), changes, root)} {
			if !fault.Is(err, fault.InvalidArgument) {
				t.Errorf("%v gave %v", changes, err)
			}
		}
	}
	expect(t, root, state{})
	if err := Apply(t.Context(), nil, "relative"); !fault.Is(err, fault.InvalidArgument) {
		t.Errorf("a relative directory gave %v", err)
	}
}
