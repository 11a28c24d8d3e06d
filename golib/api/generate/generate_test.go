package main

import (
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"
)

const top = "../../.."

func TestWhatIsGeneratedIsUpToDate(t *testing.T) {
	files, err := generate(top)
	if err != nil {
		t.Fatal(err)
	}
	for path, text := range files {
		if present, _ := os.ReadFile(filepath.Join(top, path)); string(present) != text {
			t.Errorf("%s is out of date: run `make generate`", path)
		}
	}
}

// Each line of the file is a function, a constant or the start of a struct that released programs are compiled against.
func TestTheReleasedABIStays(t *testing.T) {
	files, err := generate(top)
	released, missing := os.ReadFile("testdata/abi-1.txt")
	if err != nil || missing != nil {
		t.Fatal(err, missing)
	}
	bare := regexp.MustCompile(`(?s)/\*.*?\*/`).ReplaceAllString(files["capi/deltabox.h"], "")
	bare = strings.Join(strings.Fields(bare), " ")
	for line := range strings.Lines(string(released)) {
		if !regexp.MustCompile(regexp.QuoteMeta(strings.TrimSpace(line)) + `[ ,]`).MatchString(bare) {
			t.Errorf("deltabox.h no longer has: %s", line)
		}
	}
}

func TestWhatCCannotCarryIsRefused(t *testing.T) {
	for _, c := range []struct{ old, changed, cause string }{
		{"*call.Call[Exists]", "*call.Call[bool]", "must give a struct"},
		{"struct{ Exists bool }", "struct{ Exists map[string]bool }", "has no form in C"},
		{"struct{ Exists bool }", "struct{ Exists, IsLink bool }", "add is_link at the end of ResultOrder"},
		{"struct{ Exists bool }", "struct{ Exists bool; PID string }", "has another type"},
		{"struct{ Exists bool }", "struct{}", "no result has exists any more"},
	} {
		changed := t.TempDir()
		paths, _ := filepath.Glob("../*.go")
		for _, path := range paths {
			text, _ := os.ReadFile(path)
			if err := os.WriteFile(filepath.Join(changed, filepath.Base(path)), []byte(strings.Replace(string(text), c.old, c.changed, 1)), 0o600); err != nil {
				t.Fatal(err)
			}
		}
		if _, err := parse(changed); err == nil || !strings.Contains(err.Error(), c.cause) {
			t.Errorf("%s gave %v, not %q", c.changed, err, c.cause)
		}
	}
}
