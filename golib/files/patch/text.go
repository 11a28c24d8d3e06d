package patch

import (
	"bytes"
	"context"
	"fmt"
	"slices"
	"strings"
	"unicode/utf8"

	"deltabox/golib/api"
	"deltabox/golib/files/git"
)

const contextLines = 3

// Text gives a patch that `git apply` takes, also in reverse. It is always UTF-8. There may be no forms.
func Text(ctx context.Context, changes []api.Change, forms []api.Form) ([]byte, error) {
	steps, err := stepsOf(changes, forms)
	if err == nil {
		steps, err = joinRenames(ctx, steps)
	}
	if err != nil {
		return nil, err
	}
	var out bytes.Buffer
	for _, whole := range steps {
		parts := []step{whole}
		if whole.old.Mode != 0 && whole.new.Mode != 0 && isRegular(whole.old.Blob) != isRegular(whole.new.Blob) {
			parts = []step{whole, whole}
			parts[0].new.Blob, parts[0].new.onDisk, parts[1].old.Blob = api.Blob{}, nil, api.Blob{}
		}
		for _, part := range parts {
			if err := writeStep(ctx, &out, part.withContents()); err != nil {
				return nil, err
			}
		}
	}
	return out.Bytes(), nil
}

func writeStep(ctx context.Context, out *bytes.Buffer, s step) error {
	if err := ctx.Err(); err != nil {
		return err
	}
	before, after := s.old, s.new
	fmt.Fprintf(out, "diff --git %s %s\n", quoted("a/"+before.path), quoted("b/"+after.path))
	switch {
	case before.Mode == 0:
		fmt.Fprintf(out, "new file mode %o\n", after.Mode)
	case after.Mode == 0:
		fmt.Fprintf(out, "deleted file mode %o\n", before.Mode)
	case before.Mode != after.Mode:
		fmt.Fprintf(out, "old mode %o\nnew mode %o\n", before.Mode, after.Mode)
	}
	if s.isRename() {
		fmt.Fprintf(out, "similarity index %d%%\nrename from %s\nrename to %s\n", s.similarity, quoted(before.path), quoted(after.path))
	}
	same := bytes.Equal(before.Data, after.Data)
	if same && before.Mode != 0 && after.Mode != 0 {
		return nil
	}
	fmt.Fprintf(out, "index %x..%x", objectID(before), objectID(after))
	if before.Mode == after.Mode {
		fmt.Fprintf(out, " %o", before.Mode)
	}
	out.WriteByte('\n')
	switch {
	case same: // an empty file has no hunk
		return nil
	case !isText(before) || !isText(after):
		out.WriteString("GIT binary patch\n")
		if err := writeLiteral(ctx, out, after.Data); err != nil {
			return err
		}
		return writeLiteral(ctx, out, before.Data) // for --reverse
	}
	fmt.Fprintf(out, "--- %s\n+++ %s\n", label("a/"+before.path, before.Blob), label("b/"+after.path, after.Blob))
	oldLines, newLines := slices.Collect(strings.Lines(string(before.Data))), slices.Collect(strings.Lines(string(after.Data)))
	edits, err := findEdits(ctx, oldLines, newLines)
	for len(edits) > 0 {
		count := 1
		for count < len(edits) && edits[count].Start-edits[count-1].End <= 2*contextLines {
			count++
		}
		writeHunk(out, oldLines, newLines, edits[:count])
		edits = edits[count:]
	}
	return err
}

func quoted(name string) string {
	var escaped []byte
	for _, c := range []byte(name) {
		if c < ' ' || c > '~' || c == '"' || c == '\\' {
			escaped = fmt.Appendf(escaped, `\%03o`, c)
		} else {
			escaped = append(escaped, c)
		}
	}
	if len(escaped) == len(name) && !strings.Contains(name, " /") { // git would take that for the start of another name
		return name
	}
	return `"` + string(escaped) + `"`
}

func label(name string, blob api.Blob) string {
	switch {
	case blob.Mode == 0:
		return "/dev/null"
	case strings.Contains(name, " "):
		return quoted(name) + "\t"
	default:
		return quoted(name)
	}
}

func objectID(v version) []byte {
	id := git.ObjectID(v.Data, v.form)
	if v.Mode == 0 {
		clear(id)
	}
	return id
}

// isText is false of text in another encoding too.
func isText(v version) bool {
	return v.form&api.FormBinary == 0 && bytes.IndexByte(v.Data, 0) < 0 && utf8.Valid(v.Data)
}

func writeHunk(out *bytes.Buffer, oldLines, newLines []string, edits []edit) {
	first, last := edits[0], edits[len(edits)-1]
	above, below := min(contextLines, first.Start), min(contextLines, len(oldLines)-last.End)
	at := first.Start - above
	fmt.Fprintf(out, "@@ -%s +%s @@\n", lineRange(at, last.End+below), lineRange(first.ReplStart-above, last.ReplEnd+below))
	for _, e := range edits {
		writeLines(out, ' ', oldLines[at:e.Start])
		writeLines(out, '-', oldLines[e.Start:e.End])
		writeLines(out, '+', newLines[e.ReplStart:e.ReplEnd])
		at = e.End
	}
	writeLines(out, ' ', oldLines[at:at+below])
}

func lineRange(start, end int) string {
	switch end - start {
	case 0:
		return fmt.Sprintf("%d,0", start)
	case 1:
		return fmt.Sprint(end)
	default:
		return fmt.Sprintf("%d,%d", start+1, end-start)
	}
}

func writeLines(out *bytes.Buffer, sign byte, lines []string) {
	for _, line := range lines {
		out.WriteByte(sign)
		out.WriteString(line)
		if !strings.HasSuffix(line, "\n") {
			out.WriteString("\n\\ No newline at end of file\n")
		}
	}
}
