package object

import (
	"regexp"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"

	"deltabox/golib/sys/procfs"
)

func init() { kinds = append(kinds, kind{claims: isDeadProcFile, capture: captureDeadProcFile}) }

// deadProcFile is a file or directory in /proc of a task that has ended. Using it gives ESRCH or ENOENT.
type deadProcFile struct {
	pid   int    `stored:"pid"`
	name  string `stored:"name"` // below the task's directory
	flags int    `stored:"flags"`
}

var taskFilePath = regexp.MustCompile(`^/proc/(?:\d+/task/)?(\d+)(/.*)?$`)

func isDeadProcFile(d *descriptor) bool {
	return !d.onView && !d.linked && strings.HasPrefix(d.link, "/proc/") && fileSystemOf(d.local()) == unix.PROC_SUPER_MAGIC
}

func captureDeadProcFile(_ *capturer, d *descriptor) (object, error) {
	parts := taskFilePath.FindStringSubmatch(strings.TrimSuffix(d.link, procfs.Deleted))
	if parts == nil {
		return nil, d.refuse("a file of /proc that is gone")
	}
	f := &deadProcFile{name: parts[2], flags: d.flags & reopenFlags}
	f.pid, _ = strconv.Atoi(parts[1])
	return f, nil
}

func (f *deadProcFile) rebuild(r *rebuilder) (int, error) {
	return r.openOfDead(f.pid, func(pid int) (int, error) {
		directory := "/proc/" + strconv.Itoa(pid)
		if fd, err := openIn(r.scope.Tree, directory+f.name, f.flags); err == nil {
			return fd, nil
		}
		// Not every task has every entry, and once it has ended they all answer alike.
		return openIn(r.scope.Tree, directory+"/stat", f.flags&^unix.O_DIRECTORY)
	})
}
