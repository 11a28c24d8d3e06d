package main

import (
	"fmt"
	"slices"
	"strings"
)

// The calls of api.Workload pass through the native backend to its session, and through a microVM's link to the
// native backend there.

func (d *declarations) workload() []*function {
	return append(slices.DeleteFunc(d.functions(), func(f *function) bool { return f.owner != "Workload" }), d.forwarded...)
}

func (t valueType) inGo() string {
	if t.list {
		return "[]" + t.goName
	}
	return t.goName
}

func (f *function) goSignature() string {
	parameters := join(f.arguments, ", ", func(a field) string { return a.name + " " + a.inGo() })
	return fmt.Sprintf("%s(%s) *call.Call[%s]", f.name, parameters, f.result.goName)
}

func exported(a field) string { return strings.ToUpper(a.name[:1]) + a.name[1:] }

// goFile imports those of the packages that the body uses.
func goFile(name, body string) string {
	var t text
	t.line("package %s\n\nimport (", name)
	for _, path := range []string{"time", "deltabox/golib/api", "deltabox/golib/api/call", "deltabox/golib/engine/backend", "deltabox/golib/microvm/protocol"} {
		if strings.Contains(body, path[strings.LastIndex(path, "/")+1:]+".") {
			t.line("%q", path)
		}
	}
	t.line(")\n\n%s", body)
	return t.String()
}

func (d *declarations) nativeWorkload() string {
	return goFile("native", join(d.workload(), "\n\n", func(f *function) string {
		arguments := join(f.arguments, ", ", func(a field) string { return a.name })
		return fmt.Sprintf("func (b *sandbox) %s {\nreturn b.current().%s(%s)\n}", f.goSignature(), f.name, arguments)
	}))
}

func (d *declarations) protocolWorkload() string {
	return goFile("protocol", join(d.workload(), "\n\n", func(f *function) string {
		fields := join(f.arguments, "\n", func(a field) string { return exported(a) + " " + a.inGo() })
		return fmt.Sprintf("const %[1]s Method[%[1]sArguments, %s] = %[1]q\n\ntype %[1]sArguments struct {\n%[3]s\n}", f.name, f.result.goName, fields)
	}))
}

func (d *declarations) microVMWorkload() string {
	return goFile("microvm", join(d.workload(), "\n\n", func(f *function) string {
		options := "api.RunOptions{}"
		if i := slices.IndexFunc(f.arguments, func(a field) bool { return a.goName == "api.RunOptions" }); i >= 0 {
			options = f.arguments[i].name
		}
		fields := join(f.arguments, ", ", func(a field) string { return exported(a) + ": " + a.name })
		return fmt.Sprintf("func (b *sandbox) %s {\nreturn forward(b, protocol.%s, protocol.%[2]sArguments{%s}, %s)\n}", f.goSignature(), f.name, fields, options)
	}))
}

func (d *declarations) agentWorkload() string {
	return goFile("agent", "func init() {\n"+join(d.workload(), "\n", func(f *function) string {
		return fmt.Sprintf("onSandbox(protocol.%[1]s, func(_ *exchange, box backend.Sandbox, a protocol.%[1]sArguments) *call.Call[%s] {\nreturn box.%[1]s(%[3]s)\n})",
			f.name, f.result.goName, join(f.arguments, ", ", func(a field) string { return "a." + exported(a) }))
	})+"\n}")
}
