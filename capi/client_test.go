package main

import (
	"context"
	"os"
	"os/exec"
	"path/filepath"
	"testing"
	"time"
)

func TestClientInC(t *testing.T) {
	ctx, cancel := context.WithTimeout(t.Context(), 5*time.Minute)
	defer cancel()
	run := func(cgo string, arguments ...string) {
		t.Helper()
		command := exec.CommandContext(ctx, arguments[0], arguments[1:]...)
		command.Env = append(os.Environ(), "CGO_ENABLED="+cgo)
		if output, err := command.CombinedOutput(); err != nil {
			t.Fatalf("%q: %v\n%s", arguments, err, output)
		}
	}
	directory := t.TempDir()
	in := func(name string) string { return filepath.Join(directory, name) }
	run("1", "go", "build", "-trimpath", "-buildvcs=false", "-buildmode=c-shared", "-o", in("libdeltabox.so"), ".")
	run("0", "go", "build", "-trimpath", "-buildvcs=false", "-o", in("deltabox-helper"), "deltabox/golib/cmd/deltabox-helper")
	run("", "cc", "-Wall", "-Wextra", "-Werror", "-pthread", "-I.", "testdata/client.c", "-o", in("client"),
		"-L"+directory, "-Wl,-rpath,$ORIGIN", "-ldeltabox")
	run("", "sh", "-c", `ulimit -S -n 500 && exec "$@"`, "sh", in("client"), in("store"), in("archive"), in("copy"))
}
