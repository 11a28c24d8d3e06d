// Command generate writes all that follows from package api. Run it at the top of the repository, with `make generate`.
package main

import (
	"fmt"
	"go/format"
	"os"
	"path/filepath"
	"strings"
)

const notice = "Code generated from golib/api by `make generate`. DO NOT EDIT."

func main() {
	files, err := generate(".")
	for path, text := range files {
		if old, _ := os.ReadFile(path); err == nil && string(old) != text {
			err = os.WriteFile(path, []byte(text), 0o644)
		}
	}
	if err != nil {
		fmt.Fprintln(os.Stderr, "generate:", err)
		os.Exit(1)
	}
}

// generate gives the text of each file, by its path from the top of the repository.
func generate(top string) (map[string]string, error) {
	d, err := parse(filepath.Join(top, "golib", "api"))
	if err != nil {
		return nil, err
	}
	files := map[string]string{
		"capi/deltabox.h":                        d.header(),
		"capi/entry_gen.c":                       d.entryPoints(),
		"capi/exports_gen.go":                    d.exports(),
		"python/deltabox/_raw/api.py":            d.python(),
		"golib/engine/native/workload_gen.go":    d.nativeWorkload(),
		"golib/microvm/protocol/workload_gen.go": d.protocolWorkload(),
		"golib/microvm/workload_gen.go":          d.microVMWorkload(),
		"golib/microvm/agent/workload_gen.go":    d.agentWorkload(),
	}
	for path, text := range files {
		if strings.HasSuffix(path, ".go") {
			formatted, err := format.Source([]byte("// " + notice + "\n\n" + text))
			if err != nil {
				return nil, fmt.Errorf("%s: %w", path, err)
			}
			files[path] = string(formatted)
		}
	}
	return files, nil
}

// text gathers lines.
type text struct{ strings.Builder }

func (t *text) line(format string, values ...any) { fmt.Fprintf(t, format+"\n", values...) }

func join[T any](values []T, separator string, spell func(T) string) string {
	var parts []string
	for _, value := range values {
		parts = append(parts, spell(value))
	}
	return strings.Join(parts, separator)
}
