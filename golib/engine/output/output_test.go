package output_test

import (
	"testing"

	"deltabox/golib/engine/output"
)

func TestCopiesGoTheirOwnWays(t *testing.T) {
	for start, want := range map[string][2]string{
		"a":         {"a1", "a2"},
		"abcde":     {"abcde1", "abcde2"},
		"abcdefghi": {"abchi1", "abchi2"},
	} {
		original := output.NewCapture(6)
		original.Add(false, []byte(start))
		copied := original.Copy()
		original.Add(false, []byte("1"))
		copied.Add(false, []byte("2"))
		first, second := original.Take(), copied.Take()
		if got := [2]string{string(first.Stdout), string(second.Stdout)}; got != want || first.Truncated != (len(start) > 5) {
			t.Errorf("from %q: got %q, truncated: %t", start, got, first.Truncated)
		}
	}
}
