package fsops

import (
	"errors"
	"fmt"
	"os"
	"slices"
	"testing"

	"golang.org/x/sys/unix"
)

func newTree(t *testing.T) string {
	top := t.TempDir()
	err := errors.Join(os.MkdirAll(top+"/b/d", 0o700), os.MkdirAll(top+"/skipped/e", 0o700),
		os.WriteFile(top+"/b/c", nil, 0o600), os.Symlink("b", top+"/a"))
	if err != nil {
		t.Fatal(err)
	}
	return top
}

func TestAVisitChoosesWhereToGo(t *testing.T) {
	var seen []string
	var visit Visit
	visit = func(e *Entry) error {
		seen = append(seen, e.Path())
		if stat, err := e.Stat(); err != nil || !IsDir(&stat) || e.Name == "skipped" {
			return err
		}
		defer func() { seen = append(seen, "after "+e.Path()) }()
		return e.Descend(visit)
	}
	err := visit(WalkOptions{Sorted: true}.Top(unix.AT_FDCWD, newTree(t)))
	if want := []string{"", "a", "b", "b/c", "b/d", "after b/d", "after b", "skipped", "after "}; err != nil || !slices.Equal(seen, want) {
		t.Errorf("got %q (%v)", seen, err)
	}
}

func TestAWalkFollowsNoLinkAndExplainsOnlyItsOwnErrors(t *testing.T) {
	explain := func(e *Entry, err error) error { return fmt.Errorf("at %s: %w", e.Path(), errors.Unwrap(err)) }
	top := WalkOptions{Sorted: true, Explain: explain}.Top(unix.AT_FDCWD, newTree(t))
	err := top.Descend(func(e *Entry) error { return e.Descend(func(*Entry) error { return nil }) })
	if fmt.Sprint(err) != "at a: not a directory" {
		t.Errorf("got %v", err)
	}
	visits := 0
	err = top.Descend(func(*Entry) error { visits++; return errors.New("enough") })
	if fmt.Sprint(err) != "enough" || visits != 1 {
		t.Errorf("got %v after %d visits", err, visits)
	}
}

func TestRemoveAllLeavesWhatALinkLeadsTo(t *testing.T) {
	top, outside := newTree(t), newTree(t)
	if err := errors.Join(os.Symlink(outside, top+"/b/out"), RemoveAll(unix.AT_FDCWD, top)); err != nil {
		t.Fatal(err)
	}
	_, errTop := os.Lstat(top)
	if _, err := os.Lstat(outside + "/b/c"); err != nil || !errors.Is(errTop, unix.ENOENT) {
		t.Errorf("got %v outside, and %v for the tree", err, errTop)
	}
}
