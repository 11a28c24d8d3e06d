package shell

import (
	_ "embed" // for the prelude
	"fmt"
	"slices"
	"strings"

	"deltabox/golib/engine/repl"
)

//go:embed named.bash
var namedPrelude []byte

// Named is the protocol of a named shell.
type Named struct{ Protocol }

// Program implements repl.Protocol.
func (n Named) Program() repl.Program {
	program := n.Protocol.Program()
	program.Greeting = slices.Concat(program.Greeting, namedPrelude)
	return program
}

// Request implements repl.Protocol.
func (n Named) Request(cell repl.Cell) []byte {
	request := []byte("__deltabox_unhide\n")
	export := func(kind string, entries []string) {
		for _, entry := range entries {
			name, value, _ := strings.Cut(entry, "=")
			request = fmt.Appendf(request, "__deltabox_export %s %s %s\n", kind, quote(name), quote(value))
		}
	}
	export("lasting", cell.Lasting)
	export("passing", cell.Passing)
	// Bash would cut a word at a NUL, and run what came before it.
	if strings.ContainsRune(cell.Source, 0) {
		cell.Source = `\builtin echo 'deltabox: a command cannot hold a NUL byte' >&2; \builtin false`
	}
	cell.Source = strings.ReplaceAll(strings.TrimPrefix(cell.Source, "\uFEFF"), "\r\n", "\n") // as Windows saves a script
	return append(request, n.Protocol.Request(cell)...)
}
