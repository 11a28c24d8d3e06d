package session

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"path"
	"strings"
	"syscall"

	"deltabox/golib/driver"
)

// candidates gives the paths that execvp(3) would try for a program, with that environment.
func candidates(name string, env []string) (paths []string) {
	if strings.Contains(name, "/") {
		return []string{name}
	}
	search := "/bin:/usr/bin"
	for _, entry := range env {
		if value, found := strings.CutPrefix(entry, "PATH="); found {
			search = value
		}
	}
	for directory := range strings.SplitSeq(search, ":") {
		paths = append(paths, cmp.Or(directory, ".")+"/"+name)
	}
	return paths
}

// exitCodeFor is what a shell exits with after such a refusal.
func exitCodeFor(refused *driver.NotExecuted) int {
	if refused.Errno == syscall.ENOENT {
		return 127
	}
	return 126
}

// explainRefusal names the cause where the kernel's error hides it: a missing interpreter looks like a missing program.
func (s *Session) explainRefusal(ctx context.Context, err error, name, dir string, paths []string) error {
	var refused *driver.NotExecuted
	if !errors.As(err, &refused) || refused.Errno != syscall.ENOENT && refused.Errno != syscall.ENOEXEC {
		return err
	}
	for _, candidate := range paths {
		if start, found := s.startOf(ctx, dir, candidate); found {
			refused.Path, refused.Cause = candidate, causeOf(refused.Errno, start)
			return err
		}
	}
	if refused.Errno == syscall.ENOENT && !strings.Contains(name, "/") {
		refused.Path, refused.Cause = name, "command not found on the PATH"
	}
	return err
}

// causeOf says what is wrong with a program that exists and starts with these bytes.
func causeOf(errno syscall.Errno, start []byte) string {
	line, _, _ := bytes.Cut(start, []byte("\n"))
	switch isScript := bytes.HasPrefix(line, []byte("#!")); {
	case bytes.HasPrefix(line, []byte("\uFEFF#!")):
		return "it has a byte order mark before its #!"
	case isScript && bytes.HasSuffix(line, []byte("\r")):
		return fmt.Sprintf("its line %q ends with a carriage return", line)
	case isScript:
		return fmt.Sprintf("its line %q names no interpreter that can run", line)
	case errno == syscall.ENOEXEC:
		return "it is no program for this machine, and has no #! line"
	default:
		return "its dynamic loader is missing"
	}
}

// startOf reads as much of a program as the kernel does to find its interpreter.
func (s *Session) startOf(ctx context.Context, dir, name string) (start []byte, found bool) {
	if !path.IsAbs(name) {
		name = dir + "/" + name
	}
	file, err := s.view.Open(ctx, name, os.O_RDONLY, 0)
	if err != nil {
		return nil, false
	}
	defer file.Close()
	start, err = io.ReadAll(io.LimitReader(file, 256))
	return start, err == nil
}
