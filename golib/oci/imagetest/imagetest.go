// Package imagetest makes archives for tests, and runs tests in a namespace like a store's.
package imagetest

import (
	"archive/tar"
	"bytes"
	"fmt"
	"os"
	"os/exec"
	"runtime"
	"strings"
	"syscall"
	"testing"
	"time"

	"deltabox/golib/fault"
	"deltabox/golib/sys/ids"
)

const insideVariable = "DELTABOX_IMAGETEST_INSIDE"

// Main is a TestMain that runs the tests again as root of a user namespace.
func Main(m *testing.M) {
	ids.Arrive()
	if os.Getenv(insideVariable) != "" {
		os.Exit(m.Run())
	}
	runtime.LockOSThread() // Pdeathsig follows the thread
	command := exec.Command("/proc/self/exe", os.Args[1:]...)
	command.Env = append(os.Environ(), insideVariable+"=1")
	command.Stdout, command.Stderr = os.Stdout, os.Stderr
	command.SysProcAttr = &syscall.SysProcAttr{Pdeathsig: syscall.SIGKILL, Cloneflags: syscall.CLONE_NEWNS}
	err := ids.Start(command)
	if err == nil {
		err = command.Wait()
	}
	if err != nil {
		fmt.Fprintln(os.Stderr, "run the tests in a user namespace:", err)
		os.Exit(1)
	}
}

// Must ends the test at an error.
func Must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// Refused requires an error that has the code and holds the text.
func Refused(t testing.TB, err error, code fault.Code, text string) {
	t.Helper()
	if !fault.Is(err, code) || !strings.Contains(err.Error(), text) {
		t.Errorf("got %v, want code %d and %q", err, code, text)
	}
}

// Modified is the time of the entries that Parse makes.
var Modified = time.Unix(1_700_000_000, 0)

// Entry is a member of an archive.
type Entry struct {
	tar.Header
	Data string
}

// Parse reads "directory/", "link -> target", "hard link => target" or "file=data".
func Parse(text string) Entry {
	entry := Entry{Header: tar.Header{Mode: 0o644, ModTime: Modified, Format: tar.FormatPAX}}
	if name, data, found := strings.Cut(text, "="); found && !strings.HasPrefix(data, "> ") {
		entry.Typeflag, entry.Name, entry.Data = tar.TypeReg, name, data
	} else if name, target, found := strings.Cut(text, " => "); found {
		entry.Typeflag, entry.Name, entry.Linkname = tar.TypeLink, name, target
	} else if name, target, found := strings.Cut(text, " -> "); found {
		entry.Typeflag, entry.Name, entry.Linkname = tar.TypeSymlink, name, target
	} else {
		entry.Typeflag, entry.Name, entry.Mode = tar.TypeDir, text, 0o755
	}
	return entry
}

// Tar packs entries that are given as for Parse.
func Tar(t testing.TB, texts ...string) []byte {
	t.Helper()
	entries := make([]Entry, len(texts))
	for i, text := range texts {
		entries[i] = Parse(text)
	}
	return Pack(t, entries...)
}

// Pack makes a tar archive.
func Pack(t testing.TB, entries ...Entry) []byte {
	t.Helper()
	var packed bytes.Buffer
	archive := tar.NewWriter(&packed)
	for _, entry := range entries {
		entry.Size = int64(len(entry.Data))
		Must(t, archive.WriteHeader(&entry.Header))
		_, err := archive.Write([]byte(entry.Data))
		Must(t, err)
	}
	Must(t, archive.Close())
	return packed.Bytes()
}
