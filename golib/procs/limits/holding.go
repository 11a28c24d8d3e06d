package limits

import (
	"os"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"

	"deltabox/golib/driver"
	"deltabox/golib/sys/procfs"
	"deltabox/golib/sys/quota"
)

// Holding measures the processes under an init, as they run. It needs no limits to be set.
func Holding(init int, resource driver.Resource) driver.Holding {
	all := listProcesses(init)
	const inotify = "anon_inode:inotify"
	switch resource {
	case driver.Tasks:
		return driver.Holding{Held: all.tasks()}
	case driver.DeletedBytes:
		return driver.Holding{Held: all.deletedBytes()}
	case driver.DescriptorsInFlight:
		return driver.Holding{Quota: quota.Soft(unix.RLIMIT_NOFILE), Held: all.sum("socket:", func(d descriptor) int64 {
			return int64(d.info().Number("scm_fds", 10))
		})}
	case driver.InotifyInstances:
		return driver.Holding{Quota: quota.Read("/proc/sys/user/" + quota.InotifyInstances), Held: all.sum(inotify, func(descriptor) int64 { return 1 })}
	case driver.InotifyWatches:
		return driver.Holding{Quota: quota.Read("/proc/sys/user/" + quota.InotifyWatches), Held: all.sum(inotify, func(d descriptor) int64 {
			return int64(strings.Count(string(d.info()), "inotify wd:"))
		})}
	case driver.PipePages:
		return driver.Holding{Quota: quota.Read("/proc/sys/fs/pipe-user-pages-soft"), Held: all.sum("pipe:", descriptor.pipePages)}
	}
	return driver.Holding{}
}

type descriptor struct{ host, fd int }

func (d descriptor) info() procfs.Fields {
	info, _ := procfs.ReadFields(d.host, "fdinfo/"+strconv.Itoa(d.fd))
	return info
}

func (d descriptor) pipePages() int64 {
	process, err := unix.PidfdOpen(d.host, 0)
	if err != nil {
		return 0
	}
	defer unix.Close(process)
	pipe, err := unix.PidfdGetfd(process, d.fd, 0)
	if err != nil {
		return 0
	}
	defer unix.Close(pipe)
	size, _ := unix.FcntlInt(uintptr(pipe), unix.F_GETPIPE_SZ, 0)
	return int64(max(size, 0) / os.Getpagesize())
}

// sum weighs each open file of a kind once, however many descriptors it has.
func (all processes) sum(kind string, weigh func(descriptor) int64) (total int64) {
	anonymous, named := procfs.Distinct[bool]{Resource: procfs.OpenFile}, map[string]bool{}
	for _, p := range all {
		fds, _ := procfs.Numbers(p.host, "fd")
		for _, fd := range fds {
			target, _ := procfs.Link(p.host, "fd/"+strconv.Itoa(fd))
			if !strings.HasPrefix(target, kind) {
				continue
			}
			seen := named[target]
			if named[target] = true; target == kind { // these all have one inode
				_, seen, _ = anonymous.Add(procfs.Ref{Task: p.host, FD: fd}, true)
			}
			if !seen {
				total += weigh(descriptor{p.host, fd})
			}
		}
	}
	return total
}
