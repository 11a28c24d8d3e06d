package history_test

import (
	"slices"
	"testing"

	"deltabox/golib/driver"
	"deltabox/golib/engine/history"
)

func add(all *history.Tree, name string, owner history.Owner, parent *history.Node) *history.Node {
	return all.Add(history.NewLabel(name), owner, parent, nil)
}

func TestNamedPrefersTheOwnersNewest(t *testing.T) {
	all := history.New()
	oldest, own, newest := add(all, "name", 1, nil), add(all, "name", 1, nil), add(all, "name", 2, nil)
	add(all, "name", history.Elsewhere, nil)
	add(all, "", 1, nil)
	expect := func(name string, owner history.Owner, want *history.Node) {
		t.Helper()
		if got := all.Named(name, owner); got != want {
			t.Errorf("%q for %d: got %v", name, owner, got)
		}
	}
	expect("name", 1, own)
	expect("name", 3, newest)
	expect("", 1, nil)
	own.Release()
	expect("name", 1, oldest)
	if all.Get(own.ID) != nil || all.Get(oldest.ID) != oldest {
		t.Error("ids do not follow the releases")
	}
}

func TestAncestryOutlivesReleases(t *testing.T) {
	all := history.New()
	root := all.Add(driver.Metadata{ID: "root", Ancestors: []string{"elder"}}, history.Elsewhere, nil, nil)
	middle := add(all, "", 1, root)
	leaf := add(all, "", 1, middle)
	middle.Release()
	if parent, _ := leaf.Parent(); parent != root {
		t.Fatalf("the parent is %v", parent)
	}
	root.Release()
	want := []string{"root", "elder"}
	if parent, elders := leaf.Parent(); parent != nil || !slices.Equal(elders, want) || !slices.Equal(leaf.Label().Ancestors, want) {
		t.Fatalf("the parent is %v, under %v", parent, elders)
	}
}

func TestLabelReachesAFarPersistedAncestor(t *testing.T) {
	all := history.New()
	first := add(all, "", 1, nil)
	first.SetPersisted(true)
	last := first
	for range 500 {
		last = add(all, "", 1, last)
	}
	if ids := last.Label().Ancestors; len(ids) != 33 || ids[32] != first.ID {
		t.Fatalf("the label names %d ancestors", len(ids))
	}
}
