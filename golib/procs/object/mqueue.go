package object

import (
	"slices"

	"golang.org/x/sys/unix"

	"deltabox/golib/fault"
)

func init() {
	scopeKinds = append(scopeKinds, refusePOSIXQueues)
	kinds = append(kinds, kind{
		claims: func(d *descriptor) bool {
			return d.is(unix.S_IFREG) && !d.onView && !d.linked && fileSystemOf(d.local()) == queueFileSystem
		},
		capture: func(_ *capturer, d *descriptor) (object, error) { return nil, d.refuse("a POSIX message queue") },
	})
}

const queueFileSystem = 0x19800202 // MQUEUE_MAGIC

// refusePOSIXQueues looks for queues that nobody has open. Their messages cannot be read without being taken.
func refusePOSIXQueues(c *capturer) error {
	const emptySize = 40 // the kernel counts 20 for each entry
	var stat unix.Stat_t
	if unix.Fstatat(c.scope.Tree.Root(), "dev/mqueue", &stat, unix.AT_SYMLINK_NOFOLLOW) != nil || stat.Size == emptySize {
		return nil
	}
	fd, err := openIn(c.scope.Tree, "/dev/mqueue", unix.O_RDONLY|unix.O_DIRECTORY)
	if err != nil {
		return err
	}
	defer unix.Close(fd)
	entries, err := readEntries(fd)
	if entries = slices.DeleteFunc(entries, dirent.isDots); len(entries) > 0 {
		return fault.New(fault.UnsupportedState, "cannot checkpoint: the sandbox has the POSIX message queue /%s, which mq_unlink removes", entries[0].name)
	}
	return err
}
