package git

import (
	"bytes"
	"slices"
	"strconv"
	"strings"
)

// An attribute has one of these states, or a value. One that is unspecified is empty.
const set, unset = "\x00set", "\x00unset"

type assignment struct{ name, state string }

// attributeLine is a line of a .gitattributes: a pattern's, or a macro's.
type attributeLine struct {
	dir         string
	pattern     pattern
	macro       string
	assignments []assignment
}

var builtInAttributes = File{Text: []byte("[attr]binary -diff -merge -text")}

func parseAttributes(ignoreCase bool, files ...File) (lines []attributeLine) {
	const blanks = " \t\r\n"
	for _, file := range files {
		for text := range strings.Lines(string(bytes.TrimPrefix(file.Text, byteOrderMark))) {
			text = strings.TrimLeft(text, blanks)
			subject := text[:strings.IndexAny(text+"\n", blanks)]
			rest := text[len(subject):]
			if quoted, err := strconv.QuotedPrefix(text); err == nil && text[0] == '"' {
				subject, _ = strconv.Unquote(quoted)
				rest = text[len(quoted):]
			}
			line := attributeLine{dir: file.Dir, assignments: parseAssignments(rest)}
			switch macro, isMacro := strings.CutPrefix(subject, "[attr]"); {
			case subject == "" || text[0] == '#' || isMacro && (macro == "" || file.Dir != ""):
				continue
			case isMacro:
				line.macro = macro
			default:
				line.pattern = newPattern(subject, ignoreCase)
			}
			lines = append(lines, line)
		}
	}
	return lines
}

func parseAssignments(text string) (all []assignment) {
	for word := range strings.FieldsSeq(text) {
		switch name, value, hasValue := strings.Cut(word, "="); {
		case word[0] == '-':
			all = append(all, assignment{name[1:], unset})
		case word[0] == '!':
			all = append(all, assignment{name[1:], ""})
		case hasValue:
			all = append(all, assignment{name, value})
		default:
			all = append(all, assignment{name, set})
		}
	}
	return all
}

// attributesOf takes the weakest line first.
func attributesOf(path string, lines []attributeLine) map[string]string {
	states, macros := map[string]string{}, map[string][]assignment{}
	for _, line := range lines {
		if line.macro != "" {
			macros[line.macro] = line.assignments
		}
	}
	var fill func([]assignment)
	fill = func(assignments []assignment) {
		for _, a := range slices.Backward(assignments) {
			if _, decided := states[a.name]; !decided {
				if states[a.name] = a.state; a.state == set {
					fill(macros[a.name])
				}
			}
		}
	}
	for _, line := range slices.Backward(lines) {
		if line.macro == "" && line.pattern.matches(path[len(line.dir):]) {
			fill(line.assignments)
		}
	}
	return states
}
