package dockerfile

import (
	"bufio"
	"bytes"
	"errors"
	"regexp"
	"slices"
	"strings"

	"github.com/moby/buildkit/frontend/dockerfile/instructions"
	"github.com/moby/buildkit/frontend/dockerfile/parser"
	"github.com/moby/buildkit/frontend/dockerfile/shell"

	"deltabox/golib/fault"
)

// file is a Dockerfile whose syntax is right.
type file struct {
	name   string
	lexer  *shell.Lex
	args   []instructions.ArgCommand // before the first FROM
	stages []instructions.Stage
}

var ownSyntax = regexp.MustCompile(`(^|/)docker/dockerfile(-upstream)?([:@]|$)`)

func invalid(format string, args ...any) error {
	return fault.New(fault.InvalidArgument, format, args...)
}

// Clean undoes what editors on Windows do to a text file. A carriage return would otherwise end up in scripts.
func Clean(name string, text []byte) ([]byte, error) {
	if bytes.IndexByte(text, 0) >= 0 {
		return nil, invalid("%s holds a NUL byte: it is not text, or it was saved as UTF-16 and not as UTF-8", name)
	}
	return bytes.ReplaceAll(bytes.TrimPrefix(text, []byte("\ufeff")), []byte("\r\n"), []byte("\n")), nil
}

func parse(name string, text []byte) (*file, error) {
	text, err := Clean(name, text)
	if err != nil {
		return nil, err
	}
	f := &file{name: name}
	for i, line := range bytes.Split(text, []byte("\n")) {
		if len(line) >= bufio.MaxScanTokenSize { // the parser would blame the line before
			return nil, Place{File: name, Line: i + 1}.Blame(invalid("it is over %d bytes long", bufio.MaxScanTokenSize-1))
		}
	}
	if syntax, _, where, found := parser.DetectSyntax(text); found && !ownSyntax.MatchString(syntax) {
		return nil, f.place(where, "").Blame(invalid("the syntax %s is not supported: only docker/dockerfile is", syntax))
	}
	parsed, err := parser.Parse(bytes.NewReader(text))
	if err != nil {
		return nil, f.blame(err)
	}
	f.lexer = shell.NewLex(parsed.EscapeToken)
	if f.stages, f.args, err = instructions.Parse(parsed.AST, nil); err != nil {
		return nil, f.blame(err)
	}
	if len(f.stages) == 0 {
		return nil, invalid("%s has no FROM", name)
	}
	return f, nil
}

var parsersPrefix = regexp.MustCompile(`^dockerfile parse error (on )?line \d+: `)

// blame takes an error of BuildKit's.
func (f *file) blame(err error) error {
	var where []parser.Range
	if located := new(parser.LocationError); errors.As(err, &located) && len(located.Locations) > 0 {
		where = located.Locations[0]
	}
	return f.place(where, "").Blame(invalid("%s", parsersPrefix.ReplaceAllString(err.Error(), "")))
}

func (f *file) place(where []parser.Range, text string) Place {
	place := Place{File: f.name, Line: 1, Text: strings.Join(strings.Fields(text), " ")}
	if len(where) > 0 {
		place.Line = max(where[0].Start.Line, 1)
	}
	return place
}

// stageNamed gives the last of that name, or -1.
func stageNamed(stages []instructions.Stage, name string) int {
	for i, stage := range slices.Backward(stages) {
		if stage.Name != "" && strings.EqualFold(stage.Name, name) {
			return i
		}
	}
	return -1
}

// variables are in the order in which they were first set.
type variables []string

func (v variables) with(name, value string) variables {
	v = slices.Clone(v)
	if at := slices.IndexFunc(v, func(entry string) bool { return strings.HasPrefix(entry, name+"=") }); at >= 0 {
		v[at] = name + "=" + value
		return v
	}
	return append(v, name+"="+value)
}

func (v variables) get(name string) (string, bool) { return shell.EnvsFromSlice(v).Get(name) }

func (v variables) expander(lexer *shell.Lex) instructions.SingleWordExpander {
	return func(word string) (string, error) {
		expanded, _, err := lexer.ProcessWord(word, shell.EnvsFromSlice(v))
		if err != nil {
			return "", invalid("%v", err)
		}
		return expanded, nil
	}
}
