package procsd

import (
	"errors"
	"io"
	"math"
	"os"
	"regexp"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"

	"deltabox/golib/files/shim"
	"deltabox/golib/procs/seccomp"
	"deltabox/golib/sys/fsops"
	"deltabox/golib/sys/procfs"
	"deltabox/golib/sys/ptrace"
)

// A stat file of /proc that would give a restore away is replaced by a memfd, whose name has the file's path. So is the
// status file of a process with emulated ids.
const standInName = "deltabox:"

var statFileLink = regexp.MustCompile(`^(/memfd:` + standInName + `)?(/proc(/\d+(/task/\d+)?)?/stat(?:us)?)( \(deleted\))?$`)

// answerStatFile takes a descriptor that the shim has just opened, or is about to read from its start.
func (g *generation) answerStatFile(request *seccomp.Request) {
	listener := g.service.listener
	g.whileWaiting(request, func() {
		link, _ := procfs.Link(int(request.Task), "fd/"+strconv.Itoa(int(int32(request.Args[0]))))
		parts := statFileLink.FindStringSubmatch(link)
		if parts == nil {
			g.warn("showing the owners of System V objects", g.replaceIPCList(request, link))
			listener.Return(request, shim.OtherFile)
			return
		}
		standsIn, path := parts[1] != "", parts[2]
		var err error
		if g.times != nil || isStatus(path) {
			err = g.replaceStatFile(request, path, standsIn)
		}
		if !errors.Is(err, errNotRebuilt) {
			g.warn("correcting the times in a stat file of /proc", err)
		}
		if standsIn && (errors.Is(err, unix.ENOENT) || errors.Is(err, unix.ESRCH)) {
			listener.Fail(request, unix.ESRCH)
		} else {
			listener.Return(request, 0)
		}
	})
}

func (g *generation) replaceStatFile(request *seccomp.Request, path string, standsIn bool) error {
	standIn, err := g.standIn(int(request.Task), path)
	if errors.Is(err, errNotRebuilt) && standsIn {
		return unix.ESRCH // another has taken its number
	} else if err != nil {
		return err
	}
	return g.replace(request, standIn)
}

// replace takes over a descriptor, and puts it in the place of the one that the shim asks about.
func (g *generation) replace(request *seccomp.Request, standIn int) error {
	defer unix.Close(standIn)
	target := int(int32(request.Args[0]))
	info, err := procfs.ReadFields(int(request.Task), "fdinfo/"+strconv.Itoa(target))
	if err != nil {
		return err
	}
	return g.service.listener.Replace(request, target, standIn, info.Number("flags", 8)&unix.O_CLOEXEC != 0)
}

// replaceUnreadStatFiles is for those that a process opened before the checkpoint, when they gave nothing away.
func (r *restore) replaceUnreadStatFiles(process int) error {
	t := r.processes[process].Tasks[0]
	for _, file := range r.saved.objects.Unread(process) {
		if r.saved.times == nil || !statFileLink.MatchString(file.Path) || !shim.Renews(t, file.FD) {
			continue
		}
		standIn, err := r.generation.standIn(t.ID, file.Path)
		if errors.Is(err, errNotRebuilt) {
			continue
		} else if err != nil {
			return err
		}
		given, err := t.Give([]int{standIn})
		unix.Close(standIn)
		if err != nil {
			continue // it has no descriptor to spare
		}
		var b ptrace.Batch
		flags := 0
		if file.CloseOnExec {
			flags = unix.O_CLOEXEC
		}
		b.Call("replace a stat file", unix.SYS_DUP3, given[0], file.FD, flags)
		b.Try(unix.SYS_CLOSE, given[0])
		if err := t.Run(&b); err != nil {
			return err
		}
	}
	return nil
}

var errNotRebuilt = errors.New("the task is younger than the restore")

// standIn gives a read-only memfd with what a task should read in a stat file.
func (g *generation) standIn(reader int, path string) (int, error) {
	text, err := g.statText(reader, path)
	if err != nil {
		return -1, err
	}
	return standInWith(path, text)
}

func standInWith(path, text string) (int, error) {
	memory, err := unix.MemfdCreate(standInName+path, unix.MFD_CLOEXEC)
	if err != nil {
		return -1, err
	}
	defer unix.Close(memory)
	if _, err := unix.Write(memory, []byte(text)); err != nil {
		return -1, err
	}
	return unix.Open(fsops.ProcPath(memory), unix.O_RDONLY|unix.O_CLOEXEC, 0)
}

func isStatus(path string) bool { return strings.HasSuffix(path, "/status") }

func (g *generation) readProc(path string) ([]byte, error) {
	how := unix.OpenHow{Flags: unix.O_RDONLY | unix.O_CLOEXEC, Resolve: unix.RESOLVE_IN_ROOT | unix.RESOLVE_NO_SYMLINKS}
	fd, err := fsops.Open2(g.mounts.Tree().Root(), path, &how)
	if err != nil {
		return nil, err
	}
	file := os.NewFile(uintptr(fd), path)
	defer file.Close()
	return io.ReadAll(file)
}

func (g *generation) statText(reader int, path string) (string, error) {
	read, err := g.readProc(path)
	if err != nil {
		return "", err
	}
	if isStatus(path) {
		limits, err := g.readProc(strings.TrimSuffix(path, "status") + "limits")
		return withCredentials(string(read), string(limits)), err
	}
	if path == "/proc/stat" {
		return g.machineStatAsRemembered(string(read)), nil
	}
	stat := procfs.ParseStat(string(read))
	if !g.correctStat(stat, strings.Contains(path, "/task/")) {
		return "", errNotRebuilt
	}
	// The reader sleeps only for this answer, and in a restore that is being built all are stopped only by the helper.
	status, _ := procfs.ReadFields(reader, "status")
	if status.Inner("NSpid") == stat.Number(procfs.StatID) {
		stat[procfs.StatState] = "R"
	} else if g.builtBy == math.MaxInt && stat[procfs.StatState] == "t" {
		stat[procfs.StatState] = "S"
	}
	return stat.String(), nil
}
