package keeping

import (
	"flag"
	"os"
	"slices"
	"strings"
	"testing"

	"deltabox/golib/codec"
	"deltabox/golib/engine/session"
	"deltabox/golib/helper/generation"
	"deltabox/golib/helper/vault"
	"deltabox/golib/helper/view"
	"deltabox/golib/helper/view/pack"
)

var extend = flag.Bool("extend", false, "add the new stored fields to testdata/format-1.txt")

// Stored checkpoints name the fields and types that they hold, so none of those can be renamed, removed or retyped.
func TestStoredFieldsStay(t *testing.T) {
	const file = "testdata/format-1.txt"
	schema := &codec.Schema{}
	vault.Linking(schema, nil)
	text := generation.Format()
	for _, document := range []any{Manifest{}, view.PackedBase{}, pack.Entry{}, session.State{}} {
		text += schema.Describe(document)
	}
	present := slices.Compact(slices.Sorted(strings.Lines(text)))
	pinned, _ := os.ReadFile(file)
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
