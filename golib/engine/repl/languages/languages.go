// Package languages has those that a named interpreter can be of.
//
// Stored checkpoints hold their names, and their running programs, whose frames are those of package interpreter.
package languages

import (
	"context"
	_ "embed" // for the programs
	"fmt"
	"maps"
	"slices"
	"strings"

	"deltabox/golib/api"
	"deltabox/golib/engine/repl"
	"deltabox/golib/engine/repl/interpreter"
	"deltabox/golib/engine/repl/shell"
)

var (
	//go:embed node.js
	nodeSource []byte
	//go:embed serve.R
	rSource []byte
	//go:embed Serve.java
	javaSource string
)

var all = map[string]repl.Protocol{
	"python":     interpreter.NamedPython,
	"bash":       shell.Named{},
	"javascript": interpreter.Named{Runs: func() repl.Program { return node(false) }},
	"typescript": interpreter.Named{Runs: func() repl.Program { return node(true) }},
	"r":          interpreter.Named{Runs: r},
	"java":       javaProtocol{interpreter.Named{Runs: java}},
}

// Find gives nil for a language that is not known.
func Find(name string) repl.Protocol { return all[name] }

// Names lists them for a message.
func Names() string { return strings.Join(slices.Sorted(maps.Keys(all)), ", ") }

func program(name string, greeting []byte, args ...string) repl.Program {
	return repl.Program{Name: name, Args: args, Greeting: greeting, RequestFD: interpreter.RequestFD, StderrFD: 2, AnnouncesEach: true}
}

// node needs its internals for their parser.
func node(typed bool) repl.Program {
	const start = `{const fs=require("fs"),b=Buffer.alloc(%d);for(let n=0;n<b.length;)n+=fs.readSync(%d,b,n,b.length-n);` +
		`eval(b+"")(%t,%[2]d,%[4]d,%d)}`
	return program("node", nodeSource, "--expose-internals", "-e",
		fmt.Sprintf(start, len(nodeSource), interpreter.RequestFD, typed, repl.ReplyFD, api.MaxNamedReply))
}

// r keeps its own names out of the user's way, and the user's out of its own.
func r() repl.Program {
	const start = `local({f=file("/proc/self/fd/%d","rb",raw=TRUE);` +
		`eval(parse(text=rawToChar(readBin(f,"raw",%d))))(f,"/proc/self/fd/%d")},new.env(parent=baseenv()))`
	return program("Rscript", rSource, "-e", fmt.Sprintf(start, interpreter.RequestFD, len(rSource), repl.ReplyFD))
}

// java runs source only from a file, which the program removes.
func java() repl.Program {
	const start = `f=$(mktemp -d)/Serve.java && printf %%s "$1" >"$f" && exec "$0" -Dfile.encoding=UTF-8 -XX:+UseSerialGC ` +
		`-XX:-UsePerfData "$f" /proc/self/fd/%d /proc/self/fd/%d "$f"`
	launched := program("java", nil, javaSource)
	launched.Launcher = []string{"/bin/sh", "-c", fmt.Sprintf(start, interpreter.RequestFD, repl.ReplyFD)}
	return launched
}

// javaProtocol interrupts by a request, since Java has no public way to catch a signal.
type javaProtocol struct{ interpreter.Named }

func (javaProtocol) Interrupt(context.Context, repl.Target, repl.Force) []byte {
	return interpreter.Stop()
}
