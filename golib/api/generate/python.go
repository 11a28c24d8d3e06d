package main

import (
	"cmp"
	"fmt"
	"regexp"
	"strings"
)

const pythonStart = `"""One function for each of deltabox.h's, on handles and plain values. Those that can take long give a Call, to wait for."""

from __future__ import annotations

import dataclasses
from collections.abc import Sequence
from typing import Any, NamedTuple

from .call import Call
from .library import Library, Memory, library

_Bytes = bytes  # a field may be named so
`

// python is the raw binding. A result with one field is given as that field.
func (d *declarations) python() string {
	var t text
	t.line("# %s\n%s", notice, pythonStart)
	for _, e := range d.enums {
		for _, c := range e.constants {
			t.line("%s = %s", strings.TrimPrefix(c.name, "DB_"), regexp.MustCompile(`^0(\d)`).ReplaceAllString(c.value, "0o$1"))
		}
	}
	for _, s := range d.structs {
		if !s.isResult() || len(s.fields) > 1 {
			t.pythonClass(s)
		}
		if d.isPassedIn(s) {
			t.pythonWriter(s)
		}
		if !s.input && s.cName != "" {
			t.line("\n\ndef _read_%s(lib: Library, c: Any) -> %s:\n    return %s", snake(s.name), pythonResult(s), pythonStruct(s, s.fields))
		}
	}
	for _, f := range d.functions() {
		t.pythonFunction(f)
	}
	return t.String()
}

func pythonType(f field, sequence string) string {
	name := cmp.Or(map[kind]string{flag: "bool", str: "_Bytes", data: "_Bytes"}[f.kind], "int")
	if f.kind == structure {
		name = f.of.name
	}
	switch {
	case f.list:
		return sequence + "[" + name + "]"
	case f.pointer || f.optional && f.kind != handle:
		return name + " | None"
	default:
		return name
	}
}

func pythonResult(s *structType) string {
	switch {
	case !s.isResult() || len(s.fields) > 1:
		return s.name
	case len(s.fields) == 1:
		return pythonType(s.fields[0], "list")
	default:
		return "None"
	}
}

func (t *text) pythonClass(s *structType) {
	if !s.input {
		t.line("\n\nclass %s(NamedTuple):", s.name)
		for _, f := range s.fields {
			t.line("    %s: %s", f.c, pythonType(f, "list"))
		}
		return
	}
	t.line("\n\n@dataclasses.dataclass\nclass %s:", s.name)
	for _, f := range s.fields {
		unset := cmp.Or(map[kind]string{flag: "False", str: "None", data: `b""`, structure: "None"}[f.kind], "0")
		if f.optional = f.kind == str; f.list {
			unset = "()"
		}
		t.line("    %s: %s = %s", f.c, pythonType(f, "Sequence"), unset)
	}
}

// pythonStruct reads a struct from c, under those names.
func pythonStruct(s *structType, fields []field) string {
	values := join(fields, ", ", func(f field) string {
		from := "c." + f.c
		switch {
		case f.isInlined() && f.pointer:
			return fmt.Sprintf("%s if c.%s.data else None", pythonStruct(f.of, f.inner()), f.inner()[0].c)
		case f.isInlined():
			return pythonStruct(f.of, f.inner())
		case f.list:
			return fmt.Sprintf("[%s for i in range(c.%s)]", pythonRead(f.valueType, from+"[i]"), f.count())
		case f.optional:
			return fmt.Sprintf("%s if %s.data else None", pythonRead(f.valueType, from), from)
		default:
			return pythonRead(f.valueType, from)
		}
	})
	if pythonResult(s) == s.name {
		return s.name + "(" + values + ")"
	}
	return cmp.Or(values, "None")
}

func pythonRead(t valueType, from string) string {
	switch t.kind {
	case str, data:
		return "lib.read(" + from + ")"
	case flag:
		return "bool(" + from + ")"
	case structure:
		return "_read_" + snake(t.of.name) + "(lib, " + from + ")"
	default:
		return "int(" + from + ")"
	}
}

func (t *text) pythonWriter(s *structType) {
	t.line("\n\ndef _write_%s(memory: Memory, value: %s) -> dict[str, Any]:\n    return {", snake(s.name), s.name)
	if s.sized {
		t.line(`        "size": memory.sizeof(%q),`, s.cName)
	}
	write := func(f field, from string) {
		if t.line("        %q: %s,", f.c, pythonWrite(f.valueType, from, s.input)); f.list {
			t.line("        %q: len(%s),", f.count(), from)
		}
	}
	for _, f := range s.fields {
		if !f.isInlined() {
			write(f, "value."+f.c)
			continue
		}
		for i, inner := range f.inner() {
			write(inner, "value."+f.c+"."+f.of.fields[i].c)
		}
	}
	t.line("    }")
}

func pythonWrite(t valueType, from string, input bool) string {
	switch {
	case t.list && t.kind == str:
		return "memory.strings(" + from + ")"
	case t.list:
		return fmt.Sprintf("memory.array(%q, _write_%s, %s)", t.cName, snake(t.of.name), from)
	case t.kind == structure:
		return fmt.Sprintf("memory.struct(%q, _write_%s, %s)", t.cName, snake(t.of.name), from)
	case t.kind == str && input:
		return "memory.string(" + from + ")"
	case t.kind == str || t.kind == data:
		return "memory.buffer(" + from + ")"
	default:
		return from
	}
}

func (t *text) pythonFunction(f *function) {
	parameters := join(f.inputs(), ", ", func(a field) string {
		a.pointer = a.kind == structure
		return a.c + ": " + pythonType(a, "Sequence")
	})
	var passed []string
	for _, a := range f.inputs() {
		switch {
		case a.list:
			passed = append(passed, pythonWrite(a.valueType, a.c, true), "len("+a.c+")")
		case a.kind == data:
			passed = append(passed, a.c, "len("+a.c+")")
		case a.kind == structure || a.kind == str && a.optional:
			passed = append(passed, pythonWrite(a.valueType, a.c, true))
		default:
			passed = append(passed, a.c)
		}
	}
	invoke := func(last ...string) string {
		return "lib.c." + f.cName + "(" + strings.Join(append(passed, last...), ", ") + ")"
	}
	returned, body := "None", invoke()
	switch result := f.result; {
	case f.shape == givesCall:
		returned = "Call[" + pythonResult(result.of) + "]"
		body = fmt.Sprintf("lib.c.%s, [%s], _read_%s", f.cName, strings.Join(passed, ", "), snake(result.of.name))
		if strings.Contains(body, "memory.") {
			body += ", memory"
		}
		body = "return Call(lib, " + body + ")"
	case f.shape == givesResult:
		returned = pythonResult(result.of)
		body = fmt.Sprintf("slot = lib.ffi.new(\"db_result **\")\n    lib.check(%s)\n    return lib.take(slot[0], _read_%s)", invoke("slot"), snake(result.of.name))
	case f.shape == givesValue && result.kind == structure:
		returned = result.of.name
		body = fmt.Sprintf("slot = lib.ffi.new(\"%s *\", [lib.ffi.sizeof(%[1]q)])\n    lib.check(%s)\n    return %s", result.cName, invoke("slot"), pythonRead(result.valueType, "slot"))
	case f.shape == givesValue:
		returned, body = "int", fmt.Sprintf("slot = lib.ffi.new(\"%s *\")\n    lib.check(%s)\n    return int(slot[0])", result.cName, invoke("slot"))
	case f.shape == givesError:
		body = "lib.check(" + body + ")"
	}
	t.line("\n\ndef %s(%s) -> %s:\n    lib = library()", strings.TrimPrefix(f.cName, "db_"), parameters, returned)
	if strings.Contains(body, "memory.") {
		t.line("    memory = Memory(lib)")
	}
	t.line("    %s", body)
}
