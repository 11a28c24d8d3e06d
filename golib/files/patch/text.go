package patch

import (
	"bytes"
	"context"
	"crypto/sha1"
	"encoding/hex"
	"fmt"
	"slices"
	"strings"
	"unicode/utf8"

	"deltabox/golib/api"
)

const contextLines = 3

// Text gives a patch that `git apply` takes, also in reverse. It is always UTF-8.
func Text(ctx context.Context, changes []api.Change) ([]byte, error) {
	if err := Check(changes); err != nil {
		return nil, err
	}
	var out bytes.Buffer
	for _, change := range changes {
		steps := []api.Change{change}
		if change.Old.Mode != 0 && change.New.Mode != 0 && isRegular(change.Old) != isRegular(change.New) {
			steps = []api.Change{{Path: change.Path, Old: change.Old}, {Path: change.Path, New: change.New}}
		}
		for _, step := range steps {
			if err := writeChange(ctx, &out, step); err != nil {
				return nil, err
			}
		}
	}
	return out.Bytes(), nil
}

func writeChange(ctx context.Context, out *bytes.Buffer, change api.Change) error {
	if err := ctx.Err(); err != nil {
		return err
	}
	before, after := change.Old, change.New
	fmt.Fprintf(out, "diff --git %s %s\n", quoted("a/"+change.Path), quoted("b/"+change.Path))
	switch {
	case before.Mode == 0:
		fmt.Fprintf(out, "new file mode %o\n", after.Mode)
	case after.Mode == 0:
		fmt.Fprintf(out, "deleted file mode %o\n", before.Mode)
	case before.Mode != after.Mode:
		fmt.Fprintf(out, "old mode %o\nnew mode %o\n", before.Mode, after.Mode)
	}
	same := bytes.Equal(before.Data, after.Data)
	if same && before.Mode != 0 && after.Mode != 0 {
		return nil
	}
	fmt.Fprintf(out, "index %s..%s", objectID(before), objectID(after))
	if before.Mode == after.Mode {
		fmt.Fprintf(out, " %o", before.Mode)
	}
	out.WriteByte('\n')
	switch {
	case same: // an empty file has no hunk
		return nil
	case !isText(before.Data) || !isText(after.Data):
		out.WriteString("GIT binary patch\n")
		if err := writeLiteral(ctx, out, after.Data); err != nil {
			return err
		}
		return writeLiteral(ctx, out, before.Data) // for --reverse
	}
	fmt.Fprintf(out, "--- %s\n+++ %s\n", label("a/"+change.Path, before), label("b/"+change.Path, after))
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

func objectID(blob api.Blob) string {
	if blob.Mode == 0 {
		return strings.Repeat("0", 2*sha1.Size)
	}
	sum := sha1.New()
	fmt.Fprintf(sum, "blob %d\x00", len(blob.Data))
	sum.Write(blob.Data)
	return hex.EncodeToString(sum.Sum(nil))
}

// isText is false of text in another encoding too.
func isText(data []byte) bool { return bytes.IndexByte(data, 0) < 0 && utf8.Valid(data) }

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
