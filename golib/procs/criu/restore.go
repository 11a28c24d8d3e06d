package criu

import (
	"cmp"

	gocriu "github.com/checkpoint-restore/go-criu/v7"
	"github.com/checkpoint-restore/go-criu/v7/rpc"
	"google.golang.org/protobuf/proto"

	"deltabox/golib/sys/procfs"
)

// Restore is a dump, and the init of the generation to restore it in.
type Restore struct {
	Directory string
	Init      int
	PagerWork string // Tool.Restore sets it
}

type restored struct {
	gocriu.NoNotify
	pid int
}

func (r *restored) PostRestore(pid int32) error {
	r.pid = int(pid)
	return nil
}

func (r *Restore) run(s *session) (int, error) {
	s.work = cmp.Or(r.PagerWork, s.work)
	options, err := s.options(r.Directory)
	if err != nil {
		return 0, err
	}
	options.LazyPages = proto.Bool(r.PagerWork != "")
	if options.InheritFd, err = openCopies(r.Directory); err != nil {
		return 0, err
	}
	pids, err := inheritable(procfs.Path(r.Init, "ns/pid"))
	if err != nil {
		return 0, err
	}
	options.InheritFd = append(options.InheritFd, &rpc.InheritFd{Key: proto.String(pidNamespaceKey), Fd: pids})
	for _, kind := range []string{"net", "ipc", "uts", "mnt"} {
		options.JoinNs = append(options.JoinNs, &rpc.JoinNamespace{Ns: &kind, NsFile: proto.String(procfs.Path(r.Init, "ns/"+kind))})
	}
	var notified restored
	err = s.outcome("restore", s.Restore(options, &notified))
	return notified.pid, err
}
