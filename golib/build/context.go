package build

import (
	"bytes"
	"context"
	"errors"
	"io"
	"io/fs"
	"os"
	"path/filepath"

	"github.com/moby/patternmatcher/ignorefile"
	"golang.org/x/sys/unix"

	"deltabox/golib/build/dockerfile"
	"deltabox/golib/fault"
	"deltabox/golib/sys/fsops"
)

const (
	maxText    = 16 << 20
	ignoreFile = ".dockerignore"
)

// openContext also gives the Dockerfile's text.
func openContext(ctx context.Context, dir, dockerfileName, store string) (_ *tree, text []byte, err error) {
	root, err := os.OpenRoot(dir)
	if err != nil {
		return nil, nil, fault.New(fault.OS, "open the context %s: %w", dir, causeOf(err))
	}
	defer root.Close()
	if text, err = readText(root, dockerfileName); err != nil {
		return nil, nil, err
	}
	t := &tree{ctx: ctx, name: "the context", store: new(unix.Stat_t)}
	if t.ignored, err = readIgnored(root, dockerfileName); err != nil {
		return nil, nil, err
	}
	if err := unix.Stat(store, t.store); err != nil {
		return nil, nil, fsops.PathError("stat", store, err)
	}
	t.root, err = fsops.OpenDir(unix.AT_FDCWD, dir+"/.")
	return t, text, err
}

func causeOf(err error) error {
	if withPath := new(fs.PathError); errors.As(err, &withPath) {
		return withPath.Err
	}
	return err
}

// readText leaves the context only for a name that the caller has aimed outside it, and never for a link.
func readText(context *os.Root, name string) ([]byte, error) {
	open, shown := context.OpenFile, filepath.Join(context.Name(), name)
	if filepath.IsAbs(name) {
		open, shown = os.OpenFile, name
	} else if !filepath.IsLocal(name) {
		open, name = os.OpenFile, context.Name()+"/"+name
	}
	file, err := open(name, os.O_RDONLY|unix.O_NONBLOCK, 0)
	if errno := unix.Errno(0); errors.As(err, &errno) {
		return nil, fault.New(fault.OS, "read %s: %w", shown, errno)
	} else if err != nil {
		return nil, invalid("%s is behind a link that is absolute or leaves the context", shown)
	}
	defer file.Close()
	if info, err := file.Stat(); err == nil && !info.Mode().IsRegular() {
		return nil, invalid("%s is not a regular file", shown)
	}
	text, err := io.ReadAll(io.LimitReader(file, maxText+1))
	if len(text) > maxText {
		return nil, invalid("%s is over %d MiB", shown, maxText>>20)
	}
	return text, err
}

// readIgnored prefers the Dockerfile's own list to the context's.
func readIgnored(context *os.Root, dockerfileName string) (*patterns, error) {
	for _, name := range []string{dockerfileName + ignoreFile, ignoreFile} {
		text, err := readText(context, name)
		if errors.Is(err, fs.ErrNotExist) {
			continue
		} else if err == nil {
			text, err = dockerfile.Clean(name, text)
		}
		if err != nil {
			return nil, err
		}
		lines, err := ignorefile.ReadAll(bytes.NewReader(text))
		var ignored *patterns
		if err == nil {
			ignored, err = newPatterns(lines)
		}
		if err != nil {
			return nil, invalid("%s: %v", name, err)
		}
		return ignored, nil
	}
	return nil, nil
}
