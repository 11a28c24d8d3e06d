// Package languages has those that a named interpreter can be of.
//
// Stored checkpoints hold their names, and their running programs, whose frames are those of package interpreter.
package languages

import (
	"maps"
	"slices"
	"strings"

	"deltabox/golib/engine/repl"
	"deltabox/golib/engine/repl/interpreter"
	"deltabox/golib/engine/repl/shell"
)

var all = map[string]repl.Protocol{
	"python": interpreter.NamedPython,
	"bash":   shell.Named{},
}

// Find gives nil for a language that is not known.
func Find(name string) repl.Protocol { return all[name] }

// Names lists them for a message.
func Names() string { return strings.Join(slices.Sorted(maps.Keys(all)), ", ") }
