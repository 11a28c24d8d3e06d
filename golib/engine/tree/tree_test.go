package tree_test

import (
	"testing"

	"deltabox/golib/engine/session"
	"deltabox/golib/engine/tree"
	"deltabox/golib/fault"
)

var contents = session.Contents{State: &session.State{}}

func TestFindPrefersIDsThenTheOwnersNewest(t *testing.T) {
	all := tree.New(func(session.Contents) {})
	oldest := all.Add("name", 1, nil, contents)
	own := all.Add("name", 1, nil, contents)
	newest := all.Add("name", 2, nil, contents)
	all.Add(oldest.ID, 1, nil, contents)
	all.Add("", 1, nil, contents)
	expect := func(key string, owner tree.Owner, want *tree.Node) {
		t.Helper()
		if got, err := all.Find(key, owner); got != want || fault.Is(err, fault.CheckpointNotFound) != (want == nil) {
			t.Errorf("%q for %d: got %v, %v", key, owner, got, err)
		}
	}
	expect(oldest.ID, 1, oldest)
	expect("name", 1, own)
	expect("name", 3, newest)
	expect("", 1, nil)
	own.Release()
	expect("name", 1, oldest)
	expect(own.ID, 1, nil)
}

func TestReleaseWaitsForUsersAndRelinksChildren(t *testing.T) {
	freed := 0
	all := tree.New(func(session.Contents) { freed++ })
	root := all.Add("", 1, nil, contents)
	middle := all.Add("", 1, root, contents)
	leaf := all.Add("", 1, middle, contents)
	if _, err := middle.Use(); err != nil {
		t.Fatal(err)
	}
	middle.Release()
	if _, err := middle.Use(); err == nil || freed != 0 || leaf.Parent() != root {
		t.Fatalf("while in use: error %v, %d freed, parent %v", err, freed, leaf.Parent())
	}
	middle.Done()
	middle.Release()
	if freed != 1 {
		t.Fatalf("freed %d times", freed)
	}
}
