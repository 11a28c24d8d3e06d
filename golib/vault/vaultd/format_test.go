package vaultd

import (
	"flag"
	"os"
	"slices"
	"strings"
	"testing"

	"deltabox/golib/engine/session"
	"deltabox/golib/files/filesd"
	"deltabox/golib/files/pack"
	"deltabox/golib/procs/procsd"
	"deltabox/golib/vault/blocks"
)

var extend = flag.Bool("extend", false, "add the new stored fields to testdata/format-1.txt")

// Stored checkpoints hold the stored names of their fields, so none of those can be changed, removed or retyped.
func TestStoredFieldsStay(t *testing.T) {
	const file = "testdata/format-1.txt"
	pinned, _ := os.ReadFile(file)
	schema, processes := procsd.Format()
	blocks.Linking(schema, nil)
	present, err := schema.Describe(string(pinned), map[string]any{
		"generation.storedImage": processes, "keeping.Manifest": Manifest[filesd.Packed, procsd.Packed]{}, "view.PackedBase": filesd.PackedBase{},
		"pack.Entry": pack.Entry{}, "session.State": session.State{},
	})
	if err != nil {
		t.Fatal(err)
	}
	for line := range strings.Lines(string(pinned)) {
		if !slices.Contains(present, line) {
			t.Errorf("stored checkpoints need a migration: there is no longer %s", line)
		}
	}
	switch whole := strings.Join(present, ""); {
	case t.Failed() || whole == string(pinned):
	case !*extend:
		t.Error("there are new stored fields. If older checkpoints are right with them zero, run this test with -extend")
	default:
		if err := os.WriteFile(file, []byte(whole), 0o644); err != nil {
			t.Fatal(err)
		}
	}
}
