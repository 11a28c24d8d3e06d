// Package rename lets a sandbox rename any directory.
//
// Overlayfs answers EXDEV for a directory that a lower layer has, and after a checkpoint that is every
// one. Its cure, redirect_dir, is not open to a user namespace. So the rename calls stop at a seccomp
// listener, which asks NeedsRebuild. If that names a directory, Rebuild makes it a plain upper one under
// the same name. The caller's own system call then goes on, and the kernel makes every check.
package rename

import (
	"bytes"
	"os"
	"path"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"

	"deltabox/golib/helper/view"
	"deltabox/golib/helper/view/fsops"
	"deltabox/golib/helper/view/mountfd"
)

// operand is one of a rename's two names, as the caller passed it.
type operand struct {
	dir     int32
	address uint64
}

// NeedsRebuild gives the absolute paths of the directories that would make a rename, renameat or
// renameat2 fail with EXDEV. tid is the calling thread, as the helper sees it. The tree must be present.
//
// The caller may change its arguments meanwhile. That gains it nothing: a rebuild grants no right.
func NeedsRebuild(tree *view.Tree, tid, number int, args [6]uint64) []string {
	from, to := operand{int32(args[0]), args[1]}, operand{int32(args[2]), args[3]}
	var flags uint32
	switch number {
	case unix.SYS_RENAME:
		from, to = operand{unix.AT_FDCWD, args[0]}, operand{unix.AT_FDCWD, args[1]}
	case unix.SYS_RENAMEAT2:
		flags = uint32(args[4])
	}
	source := from.absolute(tid)
	lower := appendIfLower(nil, tree, source)
	exchange := flags&unix.RENAME_EXCHANGE != 0
	if lower == nil && !exchange {
		return nil
	}
	target := to.absolute(tid)
	if exchange {
		lower = appendIfLower(lower, tree, target)
	}
	if lower == nil || isFutile(tree, source, target, flags) {
		return nil
	}
	return lower
}

// absolute gives the path from the root, or "" if the call will fail by itself.
func (o operand) absolute(tid int) string {
	name := strings.TrimRight(readString(tid, o.address), "/")
	if name == "" || name[0] == '/' {
		return name
	}
	link := "/cwd"
	if o.dir != unix.AT_FDCWD {
		link = "/fd/" + strconv.Itoa(int(o.dir))
	}
	dir, err := os.Readlink("/proc/" + strconv.Itoa(tid) + link)
	if err != nil {
		return ""
	}
	return dir + "/" + name
}

func readString(tid int, address uint64) string {
	const chunk = 256 // aligned, so that none crosses into a page that may be missing
	var text []byte
	for len(text) < unix.PathMax {
		part := make([]byte, chunk-address%chunk)
		local := unix.Iovec{Base: &part[0], Len: uint64(len(part))}
		remote := unix.RemoteIovec{Base: uintptr(address), Len: len(part)}
		if n, err := unix.ProcessVMReadv(tid, []unix.Iovec{local}, []unix.RemoteIovec{remote}, 0); err != nil || n != len(part) {
			break
		}
		part, _, ended := bytes.Cut(part, []byte{0})
		if text = append(text, part...); ended {
			return string(text)
		}
		address += uint64(len(part))
	}
	return ""
}

func open(tree *view.Tree, name string, flags int) (int, error) {
	return fsops.Open2(tree.Root(), name, &unix.OpenHow{
		Flags:   uint64(flags | unix.O_CLOEXEC),
		Resolve: unix.RESOLVE_IN_ROOT | unix.RESOLVE_NO_MAGICLINKS,
	})
}

func appendIfLower(paths []string, tree *view.Tree, name string) []string {
	if last := path.Base(name); last == "." || last == ".." {
		return paths
	}
	dir, err := open(tree, name, unix.O_PATH|unix.O_DIRECTORY|unix.O_NOFOLLOW)
	if err != nil {
		return paths
	}
	defer fsops.Close(dir)
	if resolved, err := os.Readlink(fsops.ProcPath(dir)); err == nil && tree.IsLower(resolved) && !tree.HasMountIn(resolved) {
		paths = append(paths, resolved)
	}
	return paths
}

// isFutile spots the usual renames that fail for another reason, to save copying a tree for nothing.
func isFutile(tree *view.Tree, source, target string, flags uint32) bool {
	var mounts [2]uint64
	for i, name := range []string{source, target} {
		parentName, _ := path.Split(name)
		parent, err := open(tree, parentName, unix.O_PATH|unix.O_DIRECTORY)
		if err != nil {
			return true
		}
		mounts[i], _ = mountfd.ID(parent)
		fsops.Close(parent)
	}
	if mounts[0] != mounts[1] {
		return true
	}
	existing, err := open(tree, target, unix.O_PATH|unix.O_NOFOLLOW)
	fsops.Close(existing)
	return err == nil && flags&unix.RENAME_NOREPLACE != 0
}
