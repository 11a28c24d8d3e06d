// Package testhelper builds the helper for tests that start it. Under -race the helper is built with the
// detector too, and a race in it fails the tests.
package testhelper

import (
	"deltabox/golib/sys/hostenv"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"testing"
)

var (
	path = hostenv.Get("DELTABOX_HELPER")
	race bool
)

// The helper gets almost none of the engine's environment, so a script gives the detector its options.
// Its reports go to files, since the helper's exit status goes unread. By default it would sleep a second at each exit.
const withDetector = `#!/bin/bash
GORACE="log_path=$0.race atexit_sleep_ms=0" exec -a deltabox-helper "$0.real" "$@"
`

// Path names the helper, while Main runs.
func Path() string { return path }

// Main is a TestMain. It builds the helper, unless DELTABOX_HELPER names one.
func Main(m *testing.M) {
	if err := run(m); err != nil {
		fmt.Fprintln(os.Stderr, err)
		os.Exit(1)
	}
}

func run(m *testing.M) error {
	if path != "" {
		m.Run()
		return nil
	}
	directory, err := os.MkdirTemp("", "deltabox-helper")
	if err != nil {
		return err
	}
	defer os.RemoveAll(directory)
	path = filepath.Join(directory, "deltabox-helper")
	if race {
		err = errors.Join(build(path+".real", "CGO_ENABLED=1", "-race"), os.WriteFile(path, []byte(withDetector), 0o755))
	} else {
		err = build(path, "CGO_ENABLED=0", "-race=false")
	}
	if err != nil {
		return err
	}
	m.Run()
	return races()
}

func build(output, cgo, detector string) error {
	command := exec.Command("go", "build", "-trimpath", "-buildvcs=false", detector, "-o", output, "deltabox/golib/cmd/deltabox-helper")
	command.Env = append(hostenv.All(), cgo)
	if printed, err := command.CombinedOutput(); err != nil {
		return fmt.Errorf("build the helper: %w\n%s", err, printed)
	}
	return nil
}

func races() error {
	files, all := filepath.Glob(path + ".race.*")
	for _, file := range files {
		report, err := os.ReadFile(file)
		all = errors.Join(all, err, fmt.Errorf("the race detector reports from the helper:\n%s", report))
	}
	return all
}
