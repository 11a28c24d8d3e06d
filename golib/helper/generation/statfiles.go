package generation

import (
	"errors"
	"io"
	"os"
	"regexp"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"

	"deltabox/golib/helper/procfs"
	"deltabox/golib/helper/seccomp"
	"deltabox/golib/helper/shim"
	"deltabox/golib/helper/view/fsops"
)

// A stat file of /proc that would give a clone away is replaced by a memfd, whose name has the file's path.
const standInName = "deltabox:"

var statFileLink = regexp.MustCompile(`^(/memfd:` + standInName + `)?(/proc(/\d+(/task/\d+)?)?/stat)( \(deleted\))?$`)

// answerStatFile takes a descriptor that the shim has just opened, or is about to read from its start.
func (g *generation) answerStatFile(request *seccomp.Request) {
	listener := g.service.listener
	g.whileWaiting(request, func() {
		link, _ := procfs.Link(int(request.Task), "fd/"+strconv.Itoa(int(int32(request.Args[0]))))
		parts := statFileLink.FindStringSubmatch(link)
		if parts == nil {
			listener.Return(request, shim.OtherFile)
			return
		}
		standsIn, path := parts[1] != "", parts[2]
		var err error
		if g.past != nil {
			err = g.replaceStatFile(request, path, standsIn)
		}
		if standsIn && (errors.Is(err, unix.ENOENT) || errors.Is(err, unix.ESRCH)) {
			listener.Fail(request, unix.ESRCH)
		} else {
			listener.Return(request, 0)
		}
	})
}

func (g *generation) replaceStatFile(request *seccomp.Request, path string, standsIn bool) error {
	how := unix.OpenHow{Flags: unix.O_RDONLY | unix.O_CLOEXEC, Resolve: unix.RESOLVE_IN_ROOT | unix.RESOLVE_NO_SYMLINKS}
	fd, err := fsops.Open2(g.stage.Tree().Root(), path, &how)
	if err != nil {
		return err
	}
	file := os.NewFile(uintptr(fd), path)
	defer file.Close()
	read, err := io.ReadAll(file)
	if err != nil {
		return err
	}
	var text string
	if path == "/proc/stat" {
		text = g.machineStatAsRemembered(string(read))
	} else {
		stat := procfs.ParseStat(string(read))
		if rebuilt := g.correctStat(stat, strings.Contains(path, "/task/")); !rebuilt && standsIn {
			return unix.ESRCH // another has taken its number
		} else if !rebuilt {
			return nil
		}
		if status, _ := procfs.ReadFields(int(request.Task), "status"); status.Inner("NSpid") == stat.Number(procfs.StatID) {
			stat[procfs.StatState] = "R" // it sleeps only for this answer
		}
		text = stat.String()
	}
	return g.giveText(request, standInName+path, text)
}

// giveText puts a read-only memfd in the place of the request's descriptor.
func (g *generation) giveText(request *seccomp.Request, name, text string) error {
	target := int(int32(request.Args[0]))
	info, err := procfs.ReadFields(int(request.Task), "fdinfo/"+strconv.Itoa(target))
	if err != nil {
		return err
	}
	memory, err := unix.MemfdCreate(name, unix.MFD_CLOEXEC)
	if err != nil {
		return err
	}
	defer unix.Close(memory)
	if _, err := unix.Write(memory, []byte(text)); err != nil {
		return err
	}
	readOnly, err := unix.Open(fsops.ProcPath(memory), unix.O_RDONLY|unix.O_CLOEXEC, 0)
	if err != nil {
		return err
	}
	defer unix.Close(readOnly)
	return g.service.listener.Replace(request, target, readOnly, info.Number("flags", 8)&unix.O_CLOEXEC != 0)
}
