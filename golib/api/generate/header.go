package main

import (
	_ "embed"
	"fmt"
	"slices"
	"strings"
	"text/template"
)

//go:embed header.tmpl
var headerTemplate string

func (d *declarations) header() string {
	var results, options, functions, whole text
	for _, e := range d.enums {
		options.comment(e.doc)
		options.line("enum {")
		for _, c := range e.constants {
			options.line("\t%s = %s,%s", c.name, c.value, trailing(c.doc))
		}
		options.line("};\n")
	}
	for _, s := range d.structs {
		if s.input {
			options.cStruct(s, s.inOrder())
		} else if s.cName != "" && !s.isResult() {
			results.cStruct(s, s.inOrder())
		}
	}
	results.cStruct(&structType{cName: "db_result", doc: "What a call gives. Each function names the fields that it fills; the others are zero."}, d.resultFields)
	for _, g := range d.groups {
		functions.line("/* ---- %s ---- */\n", g.name)
		functions.comment(g.doc)
		for _, f := range g.functions {
			functions.line("")
			functions.comment(f.doc + f.filledFields())
			functions.line("%s;", f.prototype())
		}
		functions.line("")
	}
	parts := map[string]string{"Notice": notice, "Results": results.String(), "Options": options.String(), "Functions": functions.String()}
	_ = template.Must(template.New("").Parse(headerTemplate)).Execute(&whole, parts) // writing to memory cannot fail
	return whole.String()
}

// entryPoints are C's, since a child of fork() has none of Go's threads and would hang in it.
func (d *declarations) entryPoints() string {
	var t text
	t.line("/* %s */\n#include \"_cgo_export.h\"\n#include \"internal.h\"", notice)
	for _, f := range d.functions() {
		call := fmt.Sprintf("%s(%s)", f.export(), join(f.parameters(), ", ", func(p parameter) string {
			if bare, isConstant := strings.CutPrefix(p.cType, "const "); isConstant {
				return "(" + bare + ")" + p.name // cgo knows no const
			}
			return p.name
		}))
		t.line("\n%s\n{", f.prototype())
		switch f.shape {
		case givesCall:
			t.line("\treturn dbc_forked() ? 0 : %s;", call)
		case givesNothing:
			t.line("\tif (!dbc_forked())\n\t\t%s;", call)
		case givesResult:
			t.line("\tif (result != NULL)\n\t\t*result = NULL;")
			fallthrough
		default:
			t.line("\treturn dbc_forked() ? dbc_forked_error() : %s;", call)
		}
		t.line("}")
	}
	return t.String()
}

func (s *structType) inOrder() []field {
	fields := s.flat()
	slices.SortStableFunc(fields, func(a, b field) int { return slices.Index(s.order, a.c) - slices.Index(s.order, b.c) })
	return fields
}

func (t *text) cStruct(s *structType, fields []field) {
	t.comment(s.doc)
	if t.line("typedef struct %s {", s.cName); s.sized {
		t.line("\tsize_t size; /* set by the caller */")
	}
	for _, f := range fields {
		if t.line("\t%s;%s", cField(f, s.input), trailing(f.doc)); f.list {
			t.line("\tsize_t %s;", f.count())
		}
	}
	t.line("} %s;\n", s.cName)
}

// cField declares a field. A caller's strings are C's, and the library's are db_bytes.
func cField(f field, input bool) string {
	switch {
	case f.kind == str && input && f.list:
		return "const char *const *" + f.c
	case f.kind == str && input:
		return "const char *" + f.c
	case f.kind == str || f.kind == data:
		f.cName = "db_bytes"
	}
	if f.list || f.pointer {
		return "const " + f.cName + " *" + f.c
	}
	return f.cName + " " + f.c
}

type parameter struct{ cType, name string }

func (f *function) parameters() (all []parameter) {
	for _, a := range f.inputs() {
		switch {
		case a.list:
			all = append(all, parameter{"const " + a.cName + " *", a.c}, parameter{"size_t", a.count()})
		case a.kind == str:
			all = append(all, parameter{"const char *", a.c})
		case a.kind == data:
			all = append(all, parameter{"const char *", a.c}, parameter{"size_t", "size"})
		case a.kind == structure:
			all = append(all, parameter{"const " + a.cName + " *", a.c})
		default:
			all = append(all, parameter{a.cName, a.c})
		}
	}
	switch f.shape {
	case givesResult:
		return append(all, parameter{"db_result **", "result"})
	case givesValue:
		return append(all, parameter{f.result.cName + " *", f.result.c})
	default:
		return all
	}
}

func (f *function) prototype() string {
	returned, special := map[shape]string{givesCall: "db_call_t ", givesNothing: "void "}[f.shape]
	if !special {
		returned = "db_error *"
	}
	parameters := join(f.parameters(), ", ", func(p parameter) string { return p.cType + " " + p.name })
	return returned + f.cName + "(" + strings.ReplaceAll(parameters, "* ", "*") + ")"
}

// filledFields names them, unless the comment does.
func (f *function) filledFields() string {
	if f.result.of == nil || !f.result.of.isResult() || len(f.result.of.fields) == 0 || strings.Contains(f.doc, "Gives") {
		return ""
	}
	return " Gives " + join(f.result.of.flat(), ", ", func(filled field) string { return "`" + filled.c + "`" }) + "."
}

func trailing(doc string) string {
	if doc == "" {
		return ""
	}
	return " /* " + doc + " */"
}

func (t *text) comment(doc string) {
	const width = 112
	if len(doc) <= width {
		t.line("/* %s */", doc)
		return
	}
	line := "/*\n *"
	for word := range strings.FieldsSeq(doc) {
		if len(line)+len(word) > width {
			t.line("%s", line)
			line = " *"
		}
		line += " " + word
	}
	t.line("%s\n */", line)
}
