package blocks

import (
	"os"
	"testing"

	"deltabox/golib/driver"
)

func TestANameFollowsOtherProgramsAndReadsEachRecordOnce(t *testing.T) {
	const otherID = "fedcba9876543210"
	store := t.TempDir()
	writer, reader := open(t, store), open(t, store)
	expect := func(name string, count int) {
		t.Helper()
		if found := must(reader.Named(name)); len(found) != count {
			t.Fatalf("%q gave %v", name, found)
		}
	}
	expect("a", 0)
	pin := pages{0: 1}.write(writer)
	must(0, writer.Persist(driver.Metadata{ID: someID, Name: "a"}, pin))
	expect("a", 1)
	must(0, writer.Persist(driver.Metadata{ID: otherID, Name: "a"}, pin))
	expect("a", 2)
	must(0, writer.Remove(someID))
	expect("a", 1)

	known := reader.names.byID[otherID]
	if expect("b", 0); len(reader.names.byID) != 1 || reader.names.byID[otherID] != known {
		t.Error("a record was read again, or a removed one is still known")
	}
	must(0, os.WriteFile(writer.RecordPath(otherID), nil, 0o600))
	expect("a", 0)
}
