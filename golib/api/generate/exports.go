package main

import (
	"fmt"
	"strings"
)

// exports is the Go half of each function, and the conversions of the structs that those take and give.
func (d *declarations) exports() string {
	var t text
	t.line("package main\n\n// #include \"internal.h\"\nimport \"C\"\n")
	t.line("import (\n\"deltabox/golib/api\"\n\"deltabox/golib/api/call\"\n)")
	for _, f := range d.functions() {
		if !f.manual {
			t.export(f)
		}
	}
	for _, s := range d.structs {
		if d.isPassedIn(s) {
			t.reader(s)
		}
		if !s.input && s.cName != "" {
			t.writer(s)
		}
	}
	return t.String()
}

func cgoType(cType string) string {
	bare := strings.TrimPrefix(cType, "const ")
	return strings.Repeat("*", strings.Count(bare, "*")) + "C." + strings.Replace(strings.TrimRight(bare, " *"), "unsigned", "uint", 1)
}

// table is the one for a kind of handle.
func (t valueType) table() string { return handleName(t.cName) + "Handles" }

func (t *text) export(f *function) {
	returned := "*C.db_error"
	if f.shape == givesCall {
		returned = "C.db_call_t"
	}
	parameters := join(f.parameters(), ", ", func(p parameter) string { return "c_" + p.name + " " + cgoType(p.cType) })
	t.line("\n//export %[1]s\nfunc %[1]s(%s) %s {", f.export(), parameters, returned)

	subject, failed := "library", "return none, a.err"
	if f.subject != nil {
		subject = f.subject.name
	}
	invocation := fmt.Sprintf("%s.%s(%s)", subject, f.name, join(f.arguments, ", ", func(a field) string { return a.name }))
	switch result := f.result; {
	case f.shape == givesCall:
		t.line("return start(%s, func(a *arguments) *call.Call[%s] {", result.writer(), result.goName)
		failed = "return nil"
	case f.shape == givesResult:
		t.line("return giveResult(c_result, %s, func(a *arguments) (none %s, _ error) {", result.writer(), result.goName)
	case result.kind == structure:
		t.line("return giveSized(c_%s, %s, func(a *arguments) (none %s, _ error) {", result.c, result.writer(), result.goName)
	default:
		t.line("return giveNumber(c_%s, func(a *arguments) (none %s, _ error) {", result.c, result.goName)
	}
	for _, a := range f.inputs() {
		t.line("%s := %s", a.name, readArgument(a))
	}
	if f.shape == givesCall {
		t.line("a.beginStep(%q, %s)", strings.TrimPrefix(f.cName, "db_"), subject)
	}
	t.line("if a.err != nil {\n%s\n}\nreturn %s\n})\n}", failed, invocation)
}

func (f field) writer() string {
	if f.goName != "api."+f.of.name {
		return fmt.Sprintf("func(b *builder, value %s) { b.write%s(api.%[2]s(value)) }", f.goName, f.of.name)
	}
	return "(*builder).write" + f.of.name
}

func readArgument(a field) string {
	from := "c_" + a.c
	switch {
	case a.list:
		return readField(a, "c_", false)
	case a.kind == handle:
		return fmt.Sprintf("lookUp(a, %s, %s, %t)", a.table(), from, a.optional)
	case a.kind == str && !a.optional:
		return fmt.Sprintf("a.text(%q, %s)", a.c, from)
	case a.kind == data:
		return fmt.Sprintf("a.bytes(%q, C.db_bytes{data: %s, size: c_size})", a.c, from)
	case a.kind == duration:
		return "duration(" + from + ")"
	case a.kind == structure:
		return fmt.Sprintf("a.read%s(widen(a, %s))", a.of.name, from)
	default:
		return readField(a, "c_", true)
	}
}

func readField(f field, prefix string, input bool) string {
	from := prefix + f.c
	switch {
	case f.list && f.kind == str:
		return fmt.Sprintf("a.texts(%q, %s, %s)", f.c, from, prefix+f.count())
	case f.list:
		return fmt.Sprintf("readList(a, %q, %s, %s, a.read%s)", f.c, from, prefix+f.count(), f.of.name)
	case f.pointer:
		return fmt.Sprintf("readOptional(a, %s, a.read%s)", from, f.of.name)
	case f.kind == str && input:
		return "C.GoString(" + from + ")"
	case f.kind == str:
		return fmt.Sprintf("string(a.bytes(%q, %s))", f.c, from)
	case f.kind == data:
		return fmt.Sprintf("a.bytes(%q, %s)", f.c, from)
	case f.kind == flag:
		return from + " != 0"
	case f.kind == duration:
		return fmt.Sprintf("a.timeout(%q, %s)", f.c, from)
	case f.cName == "size_t":
		return "uint(min(" + from + ", maxBuffer))"
	default:
		return f.goName + "(" + from + ")"
	}
}

func (t *text) reader(s *structType) {
	t.line("\nfunc (a *arguments) read%s(given C.%s) (value api.%[1]s) {", s.name, s.cName)
	for _, f := range s.flat() {
		t.line("value.%s = %s", f.name, readField(f, "given.", s.input))
	}
	t.line("return value\n}")
}

func (t *text) writer(s *structType) {
	if s.isResult() {
		t.line("\nfunc (b *builder) write%s(value api.%[1]s) {", s.name)
		t.writeFields("b.", s.fields)
		t.line("}")
		return
	}
	t.line("\nfunc (b *builder) write%s(value api.%[1]s) (written C.%s) {", s.name, s.cName)
	t.writeFields("written.", s.fields)
	t.line("return written\n}")
}

func (t *text) writeFields(prefix string, fields []field) {
	for _, f := range fields {
		to, from := prefix+f.c, "value."+f.name
		mayBeUnset := f.optional || f.pointer || f.kind == handle && !f.list
		if mayBeUnset && f.kind == str {
			t.line(`if %s != "" {`, from)
		} else if mayBeUnset {
			t.line("if %s != nil {", from)
		}
		switch {
		case f.isInlined():
			t.writeFields(prefix, f.inner())
		case f.list:
			element := writeValue(f.element(), "element")
			cType := cgoType(strings.Fields(cField(field{valueType: f.element()}, false))[0])
			t.line("%s, %s = array(b, %s, func(element %s) %s { return %s })", to, prefix+f.count(), from, f.goName, cType, element)
		default:
			t.line("%s = %s", to, writeValue(f.valueType, from))
		}
		if mayBeUnset {
			t.line("}")
		}
	}
}

func writeValue(t valueType, from string) string {
	switch t.kind {
	case str, data:
		return "keep(b, " + from + ")"
	case flag:
		return "flag(" + from + ")"
	case structure:
		return "b.write" + t.of.name + "(" + from + ")"
	case handle:
		from = t.table() + ".Put(" + from + ")"
	case instant:
		from += ".UnixNano()"
	case duration:
		from += ".Milliseconds()"
	default:
	}
	return cgoType(t.cName) + "(" + from + ")"
}
