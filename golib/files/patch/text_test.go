package patch

import (
	"bytes"
	"context"
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"
	"time"
	"unicode/utf8"

	"deltabox/golib/api"
	"deltabox/golib/fault"
)

func TestTheFormat(t *testing.T) {
	text, err := Text(t.Context(), between(
		state{"a b": file("x\n"), "kind": file(""), "lines": file("1\n2\n3\n4\n5\n6\n7\n8\n9\n10"), "mode": file("\x00")},
		state{"a b": file("y\n"), "kind": link("é"), "lines": file("0\n1\n2\n3\n4\n5\n6\n7\n8\n9\n10\n"), "mode": program("\x00"), "é": file("")},
	), nil)
	must(t, err)
	want := `diff --git a/a b b/a b
index 587be6b4c3f93f93c489c0111bba5596147a26cb..975fbec8256d3e8a3797e7a3611380f27c49f4ac 100644
--- a/a b` + "\t\n+++ b/a b\t" + `
@@ -1 +1 @@
-x
+y
diff --git a/kind b/kind
deleted file mode 100644
index e69de29bb2d1d6434b8b29ae775ad8c2e48c5391..0000000000000000000000000000000000000000
diff --git a/kind b/kind
new file mode 120000
index 0000000000000000000000000000000000000000..4b04fff51468d8ab5201ab02b725dc477bc7cb45
--- /dev/null
+++ b/kind
@@ -0,0 +1 @@
+é
\ No newline at end of file
diff --git a/lines b/lines
index 0b669b66edab0c5c5ef2a11130752c24285b5202..b033488efab1e39523a9506d74c2ea5fbb1e39d1 100644
--- a/lines
+++ b/lines
@@ -1,3 +1,4 @@
+0
 1
 2
 3
@@ -7,4 +8,4 @@
 7
 8
 9
-10
\ No newline at end of file
+10
diff --git a/mode b/mode
old mode 100644
new mode 100755
diff --git "a/\303\251" "b/\303\251"
new file mode 100644
index 0000000000000000000000000000000000000000..e69de29bb2d1d6434b8b29ae775ad8c2e48c5391
`
	if string(text) != want {
		t.Errorf("got\n%s", text)
	}
}

func TestGitAndApplyAgreeOnRandomChanges(t *testing.T) {
	random, before := rand.New(rand.NewPCG(1, 1)), state{}
	patched, applied := populate(t, before), populate(t, before)
	for range 100 {
		after := randomState(random, before)
		changes := between(before, after)
		text, err := Text(t.Context(), changes, nil)
		if err != nil || !utf8.Valid(text) {
			t.Fatalf("got %q, %v", text, err)
		}
		gitApply(t, patched, text)
		expect(t, patched, after)
		gitApply(t, patched, text, "--reverse")
		expect(t, patched, before)
		patched = populate(t, after)

		random.Shuffle(len(changes), func(i, j int) { changes[i], changes[j] = changes[j], changes[i] })
		given := slices.Clone(changes)
		must(t, Apply(t.Context(), changes, applied))
		expect(t, applied, after)
		if !slices.EqualFunc(changes, given, func(a, b api.Change) bool { return a.Path == b.Path }) {
			t.Fatal("the caller's changes were reordered")
		}
		before = after
	}
}

func randomLines(random *rand.Rand, count, kinds int) (lines []string) {
	for range count {
		lines = append(lines, fmt.Sprintln(random.IntN(kinds)))
	}
	return lines
}

func TestEditsLeadFromOneTextToTheOther(t *testing.T) {
	random := rand.New(rand.NewPCG(2, 2))
	for range 3000 {
		kinds := pick(random, 1, 2, 5, 50, 500, 5000)
		before := randomLines(random, random.IntN(pick(random, 5, 60, 600)), kinds)
		after := slices.Clone(before)
		for range random.IntN(pick(random, 3, 100)) {
			start, most := random.IntN(len(after)+1), pick(random, 3, 3, 3, 200)
			after = slices.Replace(after, start, min(len(after), start+random.IntN(most)), randomLines(random, random.IntN(most), kinds)...)
		}
		edits, err := findEdits(t.Context(), before, after)
		must(t, err)
		var built []string
		at := 0
		for i, e := range edits {
			if built = append(built, before[at:e.Start]...); len(built) != e.ReplStart || size(e) == 0 || i > 0 && e.Start == at {
				t.Fatalf("edit %d of %v is misplaced", i, edits)
			}
			built, at = append(built, after[e.ReplStart:e.ReplEnd]...), e.End
		}
		if !slices.Equal(append(built, before[at:]...), after) {
			t.Fatalf("%v does not lead from %q to %q", edits, before, after)
		}
	}
}

func TestLargeFilesGiveSmallPatchesQuickly(t *testing.T) {
	const count = 100_000
	random := rand.New(rand.NewPCG(3, 3))
	unique, repeated := randomLines(random, count, 1<<60), randomLines(random, count, 20)
	scatter := func(lines []string) []string {
		lines = slices.Clone(lines)
		for i := 0; i < count; i += 20 {
			lines[i] = "edited\n"
		}
		return lines
	}
	for name, test := range map[string]struct {
		before, after []string
		mostChanged   int
	}{
		"rewritten":                     {unique, randomLines(random, count, 1<<60), 2 * count},
		"rewritten with the same lines": {repeated, randomLines(random, count, 20), 2 * count},
		"scattered":                     {unique, scatter(unique), count / 10},
		"scattered in repeated lines":   {repeated, scatter(repeated), count / 9},
		"a moved block":                 {unique, slices.Concat(unique[1000:], unique[:1000]), 2000},
		"a line moved past repetitions": {slices.Concat(unique[:1], repeated), slices.Concat(repeated, unique[:1]), 2},
	} {
		t.Run(name, func(t *testing.T) {
			before, after := state{"f": file(strings.Join(test.before, ""))}, state{"f": file(strings.Join(test.after, ""))}
			ctx, cancel := context.WithTimeout(t.Context(), 30*time.Second)
			defer cancel()
			start := time.Now()
			text, err := Text(ctx, between(before, after), nil)
			must(t, err)
			changed := bytes.Count(text, []byte("\n-")) + bytes.Count(text, []byte("\n+")) - 2
			if t.Logf("%d lines in %v", changed, time.Since(start)); changed > test.mostChanged {
				t.Errorf("at most %d lines should change", test.mostChanged)
			}
			root := populate(t, before)
			gitApply(t, root, text)
			expect(t, root, after)
		})
	}
}

func TestTextCanBeCancelled(t *testing.T) {
	ctx, cancel := context.WithCancel(t.Context())
	cancel()
	if _, err := Text(ctx, []api.Change{{Path: "a", New: file("")}}, nil); !fault.Is(err, fault.Cancelled) {
		t.Errorf("got %v", err)
	}
}
