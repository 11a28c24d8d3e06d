package access

import (
	"errors"
	"os"
	"path"
	"strings"

	"golang.org/x/sys/unix"

	"deltabox/golib/files/identity"
	"deltabox/golib/sys/fsops"
	"deltabox/golib/sys/mountfd"
)

// Find opens a file of any kind with O_PATH. flags may have O_NOFOLLOW.
func (r Root) Find(name string, flags int) (int, error) {
	fd, err := r.open(name, unix.O_PATH|flags&unix.O_NOFOLLOW, 0)
	return fd, named("stat", name, err)
}

// Mkdir makes a directory, and with parents those above it too.
func (r Root) Mkdir(name string, mode uint32, parents bool) error {
	parentName, last := split(name)
	if parents && last == "." && len(parentName) > 1 {
		return r.Mkdir(parentName, mode, parents)
	}
	mkdir := func(parent int) error {
		err := unix.Mkdirat(parent, last, mode&^umask)
		if err == nil {
			r.Owner.Offer(parent, last)
		}
		return named("mkdir", name, err)
	}
	if parents {
		return r.inNewDir(parentName, mkdir)
	}
	parent, err := r.open(parentName, unix.O_PATH|unix.O_DIRECTORY, 0)
	if err != nil {
		return named("mkdir", name, err)
	}
	defer fsops.Close(parent)
	return mkdir(parent)
}

// operand is one side of a rename.
type operand struct {
	parent int
	mount  uint64
	// last keeps a trailing slash, which makes the kernel want a directory. It follows no link even so.
	last, realPath string
}

func (r Root) findOperand(name string) (o operand, err error) {
	parentName, last := split(name)
	if o.parent, err = r.open(parentName, unix.O_PATH|unix.O_DIRECTORY, 0); err != nil {
		return operand{parent: -1}, err
	}
	resolved, errPath := os.Readlink(fsops.ProcPath(o.parent))
	if o.last, o.realPath = last, path.Join(resolved, last); strings.HasSuffix(name, "/") {
		o.last += "/"
	}
	if last == "." || last == ".." {
		return o, unix.EBUSY
	}
	o.mount, err = mountfd.ID(o.parent)
	return o, errors.Join(err, errPath, refuseKernel(o.parent))
}

// inspect runs work on the operand's file, if there is one.
func (o operand) inspect(work func(fd int) error) error {
	fd, err := unix.Openat(o.parent, strings.TrimSuffix(o.last, "/"), unix.O_PATH|unix.O_NOFOLLOW|unix.O_CLOEXEC, 0)
	if err != nil {
		return nil // the rename itself will say
	}
	defer fsops.Close(fd)
	return work(fd)
}

// Renaming is what a rename needs of the mounts.
type Renaming struct {
	// HasMount reports a mount point at or under a real path.
	HasMount func(string) bool
	// Prepare does for a file what the shim would have done, and gives the number that it shows.
	Prepare func(fd int, intent identity.Intent) (number uint64, err error)
}

// Rename is rename(2). If overlayfs refuses to move a directory of a lower layer, it gives that one's real path and no error.
func (r Root) Rename(oldName, newName string, with Renaming) (lower string, err error) {
	var operands [2]operand
	for i, name := range []string{oldName, newName} {
		operands[i], err = r.findOperand(name)
		defer fsops.Close(operands[i].parent)
		if err != nil {
			break
		}
	}
	if err == nil {
		lower, err = rename(operands[0], operands[1], with)
	}
	return lower, named("rename", oldName+" to "+newName, err)
}

func rename(from, to operand, with Renaming) (lower string, err error) {
	if from.mount != to.mount {
		return "", unix.EXDEV
	}
	var numbers [2]uint64
	for i, o := range []operand{from, to} {
		err := o.inspect(func(fd int) (err error) {
			// The kernel guards only the mount points of the caller's own namespace.
			if mount, _ := mountfd.ID(fd); mount != o.mount || with.HasMount(o.realPath) {
				return unix.EBUSY
			}
			numbers[i], err = with.Prepare(fd, []identity.Intent{identity.ToMove, identity.ToRemove}[i])
			return err
		})
		if err != nil {
			return "", err
		}
	}
	switch err := unix.Renameat(from.parent, from.last, to.parent, to.last); {
	case errors.Is(err, unix.EXDEV):
		return from.realPath, nil
	case errors.Is(err, unix.ESTALE) && numbers[0] == numbers[1]: // overlayfs had taken two names of one file for two files
		return "", nil
	default:
		return "", err
	}
}
