package generation

import (
	"errors"
	"slices"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"

	"deltabox/golib/fault"
	"deltabox/golib/helper/procfs"
	"deltabox/golib/helper/ptrace"
	"deltabox/golib/helper/rename"
	"deltabox/golib/helper/seccomp"
	"deltabox/golib/helper/tree"
)

// answerRename lets a rename through, unless overlayfs would refuse it for naming a directory of a
// lower layer. That directory is first rebuilt in the upper.
func (s *Service) answerRename(box *sandbox, request *seccomp.Request) {
	decide := func() {
		_, failed := box.renameFailed.take(request.Task)
		needed := !failed && box.current != nil && len(box.current.toRebuild(request)) > 0
		box.mu.Unlock()
		if needed {
			s.whileFrozen(box, request, rebuildDirectories)
		} else {
			s.listener.Continue(request)
		}
	}
	if box.mu.TryLock() {
		decide()
		return
	}
	fault.Go(func() {
		box.mu.Lock()
		decide()
	}, nil)
}

func (g *generation) toRebuild(request *seccomp.Request) []string {
	return rename.NeedsRebuild(g.stage.Tree(), int(request.Task), int(request.Number), request.Args)
}

func rebuildDirectories(call *interrupted) error {
	g := call.generation
	paths := g.toRebuild(call.Request)
	held, err := heldDirectories(call.frozen, paths)
	if err == nil {
		for _, path := range paths {
			err = errors.Join(err, rename.Rebuild(g.stage.Tree(), path))
		}
		err = errors.Join(err, g.reopenDirectories(held))
	}
	if err != nil {
		call.box.renameFailed.put(call.Task, true) // it then gets the kernel's EXDEV
	}
	return nil
}

// heldDirectory is a descriptor, or working directory, that a rebuild would leave on a deleted directory.
type heldDirectory struct {
	task *ptrace.Task
	fd   int // AT_FDCWD for the working directory
	path string
	info procfs.Fields
}

func heldDirectories(frozen *tree.Frozen, under []string) (held []heldDirectory, err error) {
	for _, p := range frozen.Processes {
		if p.Zombie {
			continue
		}
		fds, err := procfs.Numbers(p.Host, "fd")
		if err != nil {
			return nil, err
		}
		before := len(held)
		for _, fd := range append(fds, unix.AT_FDCWD) {
			if d, is := directoryUnder(p.Leader(), fd, under); is {
				held = append(held, d)
			}
		}
		if len(held) > before {
			if err := ensureStub(p.Leader()); err != nil {
				return nil, err
			}
		}
	}
	return held, nil
}

func directoryUnder(t *ptrace.Task, fd int, under []string) (d heldDirectory, is bool) {
	d = heldDirectory{task: t, fd: fd}
	name := "cwd"
	if fd != unix.AT_FDCWD {
		name = "fd/" + strconv.Itoa(fd)
	}
	d.path, _ = procfs.Link(t.ID, name)
	var stat unix.Stat_t
	if !slices.ContainsFunc(under, func(top string) bool { return strings.HasPrefix(d.path+"/", top+"/") }) ||
		unix.Stat(procfs.Path(t.ID, name), &stat) != nil || stat.Mode&unix.S_IFMT != unix.S_IFDIR || strings.HasSuffix(d.path, procfs.Deleted) {
		return d, false
	}
	if fd != unix.AT_FDCWD {
		d.info, _ = procfs.ReadFields(t.ID, "fdinfo/"+strconv.Itoa(fd))
	}
	return d, true
}

func (g *generation) reopenDirectories(held []heldDirectory) (err error) {
	for _, d := range held {
		err = errors.Join(err, d.reopen(g.stage.Tree().Root()))
	}
	return err
}

func (d *heldDirectory) reopen(root int) error {
	flags := int(d.info.Number("flags", 8))
	how := unix.OpenHow{Flags: uint64(flags&unix.O_PATH | unix.O_DIRECTORY | unix.O_CLOEXEC), Resolve: unix.RESOLVE_IN_ROOT | unix.RESOLVE_NO_SYMLINKS}
	local, err := unix.Openat2(root, d.path, &how)
	if err != nil {
		return err
	}
	defer unix.Close(local)
	if d.info.Number("pos", 10) != 0 {
		// C libraries read ahead, so a directory that has been read from has nearly always been read to its end.
		for buffer := make([]byte, 32<<10); ; {
			if n, _ := unix.Getdents(local, buffer); n <= 0 {
				break
			}
		}
	}
	given, err := d.task.Give([]int{local})
	if err != nil {
		return err
	}
	var b ptrace.Batch
	if d.fd == unix.AT_FDCWD {
		b.Try(unix.SYS_FCHDIR, given[0])
	} else {
		b.Try(unix.SYS_DUP3, given[0], d.fd, flags&unix.O_CLOEXEC)
	}
	b.Try(unix.SYS_CLOSE, given[0])
	return d.task.Run(&b)
}
