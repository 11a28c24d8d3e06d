package layout

import (
	"errors"
	"io/fs"
	"math"
	"os"
	"path"

	"golang.org/x/sys/unix"

	"deltabox/golib/sys/fsops"
)

// A mirror makes another user's Python writable. Overlayfs cannot copy up a directory whose owner it cannot
// name, but it takes each from the topmost layer that has it. So empty directories of ours lie on that user's.

// installTargets are where pip writes under a prefix, and how many levels of directories it may find there.
var installTargets = map[string]int{
	"lib*/python*/*-packages": math.MaxInt, "bin": 0, "etc": 3, "include": 1, "man": 1, "share": 2,
}

func targetsIn(prefix string, visit func(name string, depth int)) {
	for pattern, depth := range installTargets {
		names, _ := fs.Glob(os.DirFS(prefix), pattern)
		for _, name := range names {
			visit(name, depth)
		}
	}
}

// LastInstall tells the states of a prefix apart: it changes when a package is added or removed there.
func LastInstall(prefix string) (nanoseconds int64) {
	targetsIn(prefix, func(name string, _ int) {
		stat, _ := fsops.Stat(unix.AT_FDCWD, path.Join(prefix, name))
		nanoseconds = max(nanoseconds, stat.Ctim.Nano())
	})
	return nanoseconds
}

// BuildMirror fills an empty directory with the mirror of a prefix.
func BuildMirror(prefix string, into int) error {
	return fsops.InDir(unix.AT_FDCWD, prefix, func(from int) (err error) {
		targetsIn(prefix, func(name string, depth int) {
			// One that lies behind a link must not be covered: lib64 may lead to lib.
			if source, errOpen := fsops.OpenBeneath(from, name, unix.O_RDONLY|unix.O_DIRECTORY); errOpen == nil {
				defer fsops.Close(source)
				err = errors.Join(err, inDir(into, name, func(target int) error { return mirror(source, target, depth) }))
			}
		})
		return errors.Join(err, unix.Fchmod(into, 0o755))
	})
}

func mirror(source, target, depth int) error {
	stat, err := fsops.Stat(source, "")
	if err != nil {
		return err
	}
	if depth > 0 {
		err = fsops.Each(source, func(e *fsops.Entry) error {
			child, err := fsops.OpenDir(source, e.Name)
			if err != nil {
				return nil // it is no directory, or a private one
			}
			defer fsops.Close(child)
			return inDir(target, e.Name, func(made int) error { return mirror(child, made, depth-1) })
		})
	}
	return errors.Join(err, fsops.SetOwnTimes(target, stat.Atim, stat.Mtim))
}
