package main

import (
	"regexp"
	"slices"
	"strings"
)

// kind is how a value crosses to C.
type kind int

const (
	number kind = iota
	flag
	str
	data
	duration
	instant
	handle
	structure
)

// valueType is the type of a field, an argument or a result.
type valueType struct {
	kind
	goName        string // as other packages spell it
	cName         string // of a number, a handle or a struct
	of            *structType
	list, pointer bool
}

// builtIn has the types that package api does not declare.
var builtIn = map[string]valueType{
	"int":           {kind: number, cName: "int"},
	"int64":         {kind: number, cName: "int64_t"},
	"uint32":        {kind: number, cName: "unsigned"},
	"uint64":        {kind: number, cName: "uint64_t"},
	"uint":          {kind: number, cName: "size_t"},
	"bool":          {kind: flag, cName: "int"},
	"string":        {kind: str},
	"[]byte":        {kind: data},
	"time.Duration": {kind: duration, cName: "int64_t"},
	"time.Time":     {kind: instant, cName: "int64_t"},
}

func (t valueType) element() valueType {
	t.list = false
	return t
}

// field is one of a struct, or an argument.
type field struct {
	valueType
	name     string // in Go
	c        string
	doc      string
	optional bool
}

// count is the name of a list's length in C.
func (f field) count() string {
	return regexp.MustCompile(`(x|ss)es$|s$`).ReplaceAllString(f.c, "$1") + "_count"
}

// isInlined reports a struct that lends its fields to the one around it.
func (f field) isInlined() bool { return f.kind == structure && f.cName == "" }

// inner gives an inlined struct's fields, under their paths in Go and their names in C.
func (f field) inner() (fields []field) {
	for _, inner := range f.of.fields {
		inner.name, inner.c = f.name+"."+inner.name, f.c+"_"+inner.c
		fields = append(fields, inner)
	}
	return fields
}

type structType struct {
	name, cName, doc string
	fields           []field
	order            []string
	input, sized     bool
}

func (s *structType) isResult() bool { return s.cName == "db_result" }

// flat gives the fields that it has in C.
func (s *structType) flat() (fields []field) {
	for _, f := range s.fields {
		if f.isInlined() {
			fields = append(fields, f.inner()...)
		} else {
			fields = append(fields, f)
		}
	}
	return fields
}

// shape is how a function gives its outcome.
type shape int

const (
	givesCall   shape = iota // a db_call_t
	givesResult              // an error, and a db_result through its last argument
	givesValue               // an error, and a number or a sized struct through its last argument
	givesError               // only an error
	givesNothing
)

type function struct {
	name, cName, doc string
	owner            string // the interface
	subject          *field // the handle that it is called on, or nil
	arguments        []field
	shape
	result field
	manual bool
}

// export is the name of its Go half.
func (f *function) export() string { return "dbgo" + f.owner + f.name }

// inputs are its arguments, the subject included.
func (f *function) inputs() []field {
	if f.subject == nil {
		return f.arguments
	}
	return append([]field{*f.subject}, f.arguments...)
}

type constant struct{ name, value, doc string }

type enum struct {
	doc       string
	constants []constant
}

type group struct {
	name, doc string
	functions []*function
}

// declarations is package api, in the order of its text.
type declarations struct {
	structs      []*structType
	resultFields []field
	enums        []enum
	groups       []group
	forwarded    []*function // of Workload, and only for Go
}

func (d *declarations) functions() (all []*function) {
	for _, g := range d.groups {
		all = append(all, g.functions...)
	}
	return all
}

// isPassedIn reports a struct that callers give to the library.
func (d *declarations) isPassedIn(s *structType) bool {
	return s.input || slices.ContainsFunc(d.functions(), func(f *function) bool {
		return slices.ContainsFunc(f.arguments, func(a field) bool { return a.of == s })
	})
}

// handleName is "store" for db_store_t.
func handleName(cName string) string {
	return strings.TrimSuffix(strings.TrimPrefix(cName, "db_"), "_t")
}

var wordEnd = regexp.MustCompile(`([a-z0-9])([A-Z])`)

func snake(name string) string { return strings.ToLower(wordEnd.ReplaceAllString(name, "${1}_$2")) }
