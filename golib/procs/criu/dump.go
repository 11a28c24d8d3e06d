package criu

import (
	"fmt"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"
	"google.golang.org/protobuf/proto"

	"deltabox/golib/sys/procfs"
	"deltabox/golib/sys/threads"
)

// Dump is a generation to dump. PIDs are the helper's.
type Dump struct {
	Directory string
	Init      int
	// Processes leaves out init and zombies.
	Processes []int
}

const pidNamespaceKey = "pid-namespace"

func (d *Dump) run(s *session) error {
	options, err := s.options(d.Directory)
	if err != nil {
		return err
	}
	options.Pid, options.LeaveRunning = proto.Int32(int32(d.Init)), proto.Bool(true)
	// A generation gets its mounts and namespaces from the helper, so they are all external.
	var stat unix.Stat_t
	if err := unix.Stat(procfs.Path(d.Init, "ns/pid"), &stat); err != nil {
		return fmt.Errorf("find the sandbox's PID namespace: %w", err)
	}
	options.External = []string{fmt.Sprintf("pid[%d]:%s", stat.Ino, pidNamespaceKey)}
	mounts, err := mountsOf(d.Init)
	if err != nil {
		return err
	}
	for id, path := range mounts {
		options.External = append(options.External, fmt.Sprintf("mnt[%s]:mount-%d", path, id))
	}
	files, err := d.findUnreachable(mounts)
	if err != nil {
		return err
	}
	for key := range files {
		options.External = append(options.External, key)
	}
	err = threads.Once(func() error {
		// CRIU does not dump the namespaces that it is in. It takes System V mappings only with their namespace.
		if err := enter(d.Init, "net", "uts"); err != nil {
			return fmt.Errorf("enter the sandbox's namespaces: %w", err)
		}
		return s.outcome("dump", s.Dump(options, nil))
	})
	if err != nil {
		return err
	}
	if err := d.placeUnreachable(files); err != nil {
		return err
	}
	return adapt(images(d.Directory))
}

var unescapeMount = strings.NewReplacer(`\040`, " ", `\011`, "\t", `\012`, "\n", `\134`, `\`)

// mountsOf gives the path of each mount that a process can reach.
func mountsOf(pid int) (map[uint64]string, error) {
	text, err := procfs.Read(pid, "mountinfo")
	mounts := map[uint64]string{}
	for line := range strings.Lines(text) {
		words := strings.Split(line, " ")
		id, _ := strconv.ParseUint(words[0], 10, 64)
		mounts[id] = unescapeMount.Replace(words[4])
	}
	return mounts, err
}
