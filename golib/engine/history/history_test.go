package history_test

import (
	"crypto/rand"
	"slices"
	"testing"

	"deltabox/golib/driver"
	"deltabox/golib/engine/history"
)

func add(all *history.Tree, name, owner string, parent *history.Checkpoint) *history.Checkpoint {
	return all.Add(all.Prepare(nil, driver.Metadata{ID: rand.Text(), Name: name}, owner, parent))
}

func TestNamedListsThisProgramsNewestFirst(t *testing.T) {
	all := history.New()
	oldest, middle, newest := add(all, "name", "1", nil), add(all, "name", "1", nil), add(all, "name", "2", nil)
	add(all, "name", history.Elsewhere, nil)
	add(all, "", "1", nil)
	expect := func(name string, want ...*history.Checkpoint) {
		t.Helper()
		if got := all.Named(name); !slices.Equal(got, want) {
			t.Errorf("%q: got %v", name, got)
		}
	}
	expect("name", newest, middle, oldest)
	expect("")
	middle.Forget()
	expect("name", newest, oldest)
	if all.Get(middle.ID()) != nil || all.Get(oldest.ID()) != oldest {
		t.Error("ids do not follow the releases")
	}
}

func TestAncestryOutlivesReleases(t *testing.T) {
	all := history.New()
	root := all.Add(all.Prepare(nil, driver.Metadata{ID: "root", Ancestors: []string{"elder"}}, history.Elsewhere, nil))
	middle := add(all, "", "1", root)
	leaf := add(all, "", "1", middle)
	middle.Forget()
	if parent, _ := leaf.Parent(); parent != root {
		t.Fatalf("the parent is %v", parent)
	}
	root.Forget()
	want := []string{"root", "elder"}
	if parent, foreign := leaf.Parent(); parent != nil || !slices.Equal(foreign, want) || !slices.Equal(leaf.Metadata().Ancestors, want) {
		t.Fatalf("the parent is %v, under %v", parent, foreign)
	}
}

func TestMetadataReachesAFarPersistedAncestor(t *testing.T) {
	all := history.New()
	first := add(all, "", "1", nil)
	first.SetPersisted(true)
	last := first
	for range 500 {
		last = add(all, "", "1", last)
	}
	if ids := last.Metadata().Ancestors; len(ids) != 33 || ids[32] != first.ID() {
		t.Fatalf("the metadata names %d ancestors", len(ids))
	}
}
