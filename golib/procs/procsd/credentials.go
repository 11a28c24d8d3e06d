package procsd

import (
	"fmt"
	"regexp"
	"strconv"
	"strings"
	"unsafe"

	"golang.org/x/sys/unix"

	"deltabox/golib/files/shim"
	"deltabox/golib/procs/creds"
	"deltabox/golib/procs/seccomp"
	"deltabox/golib/sys/fsops"
	"deltabox/golib/sys/ids"
	"deltabox/golib/sys/procfs"
	"deltabox/golib/sys/ptrace"
)

// asker is the task of a request, which waits and is not stopped.
type asker int

func (a asker) read(address int, into []byte) error {
	return a.transfer(unix.ProcessVMReadv, address, into)
}

func (a asker) write(address int, data []byte) error {
	return a.transfer(unix.ProcessVMWritev, address, data)
}

func (a asker) transfer(call func(int, []unix.Iovec, []unix.RemoteIovec, uint) (int, error), address int, buffer []byte) error {
	if len(buffer) == 0 {
		return nil
	}
	n, err := call(int(a), []unix.Iovec{{Base: &buffer[0], Len: uint64(len(buffer))}}, []unix.RemoteIovec{{Base: uintptr(address), Len: len(buffer)}}, 0)
	if err == nil && n < len(buffer) {
		return unix.EFAULT
	}
	return err
}

func bytesOf[T any](list []T) []byte {
	return unsafe.Slice((*byte)(unsafe.Pointer(unsafe.SliceData(list))), len(list)*int(unsafe.Sizeof(*new(T))))
}

type capabilityData [2]unix.CapUserData

func (d *capabilityData) sets() creds.Capabilities {
	join := func(low, high uint32) uint64 { return uint64(high)<<32 | uint64(low) }
	return creds.Capabilities{
		Effective: join(d[0].Effective, d[1].Effective), Permitted: join(d[0].Permitted, d[1].Permitted),
		Inheritable: join(d[0].Inheritable, d[1].Inheritable),
	}
}

// with adds what the kernel keeps for the thread to its process's credentials.
func (a asker) with(set *creds.Set) (creds.Thread, error) {
	var granted capabilityData
	err := unix.Capget(&unix.CapUserHeader{Version: unix.LINUX_CAPABILITY_VERSION_3, Pid: int32(a)}, &granted[0])
	return creds.Thread{Set: set, Granted: granted.sets()}, err
}

// reply answers a request with what work gives.
func (g *generation) reply(request *seccomp.Request, work func(asker) (int, error)) {
	if ids.Many() {
		g.service.listener.Fail(request, unix.ENOSYS)
		return
	}
	g.whileWaiting(request, func() {
		if result, err := work(asker(request.Task)); err != nil {
			g.service.listener.Fail(request, errnoOf(err))
		} else {
			g.service.listener.Return(request, int64(result))
		}
	})
}

func (g *generation) answerIDs(request *seccomp.Request) {
	g.reply(request, func(a asker) (int, error) {
		set := creds.Find(request.Args[0])
		if set == nil {
			return 0, unix.ESRCH
		}
		return 0, a.write(int(request.Args[1]), bytesOf([]creds.IDs{set.Users, set.Groups}))
	})
}

// credentialsCall is a call that reads or changes emulated credentials.
type credentialsCall struct {
	shim.Call
	asker
	creds.Thread
	pid, tid int // the asker's own numbers
}

// answerCredentials may be asked twice for one call, if a signal or a pause comes before the answer. It then does the same.
func (g *generation) answerCredentials(request *seccomp.Request) {
	g.reply(request, func(a asker) (result int, err error) {
		call := credentialsCall{asker: a, pid: int(request.Args[2]), tid: int(request.Args[3])}
		if err := a.read(int(request.Args[0]), ptrace.Bytes(&call.Call)); err != nil {
			return 0, err
		}
		err = creds.Change(int(a), func(set *creds.Set) (err error) {
			if call.Thread, err = a.with(set); err == nil {
				call.SecureBits = int(request.Args[1])
				result, err = call.make()
			}
			return err
		})
		return result, err
	})
}

func (c *credentialsCall) make() (int, error) {
	first, second, third := uint32(c.Args[0]), uint32(c.Args[1]), uint32(c.Args[2])
	switch uint32(c.Number) {
	case unix.SYS_SETUID:
		return 0, c.SetUsers(creds.SetID(first))
	case unix.SYS_SETGID:
		return 0, c.SetGroups(creds.SetID(first))
	case unix.SYS_SETREUID:
		return 0, c.SetUsers(creds.SetTwo(first, second))
	case unix.SYS_SETREGID:
		return 0, c.SetGroups(creds.SetTwo(first, second))
	case unix.SYS_SETRESUID:
		return 0, c.SetUsers(creds.SetThree(first, second, third))
	case unix.SYS_SETRESGID:
		return 0, c.SetGroups(creds.SetThree(first, second, third))
	case unix.SYS_SETFSUID: // these two give the old id, and never fail
		old := c.Users[creds.Files]
		_ = c.SetUsers(creds.SetForFiles(first))
		return int(old), nil
	case unix.SYS_SETFSGID:
		old := c.Groups[creds.Files]
		_ = c.SetGroups(creds.SetForFiles(first))
		return int(old), nil
	case unix.SYS_GETGROUPS:
		return c.getGroups(int(int32(first)), c.Args[1])
	case unix.SYS_SETGROUPS:
		return 0, c.setGroups(first, c.Args[1])
	case unix.SYS_CAPGET, unix.SYS_CAPSET:
		return c.capabilities(c.Args[0], c.Args[1])
	case unix.SYS_GETRLIMIT:
		return 0, c.write(c.Args[1], ptrace.Bytes(&c.Locks))
	case unix.SYS_SETRLIMIT:
		return 0, c.setLocks(c.Args[1])
	case unix.SYS_PRLIMIT64:
		return c.limit(int(int32(first)), c.Args[2], c.Args[3])
	}
	return 0, unix.ENOSYS
}

func (c *credentialsCall) isOwn(pid int) bool { return pid == 0 || pid == c.pid || pid == c.tid }

func (c *credentialsCall) getGroups(room, address int) (int, error) {
	switch {
	case room == 0:
		return len(c.Others), nil
	case room < len(c.Others):
		return 0, unix.EINVAL
	}
	return len(c.Others), c.write(address, bytesOf(c.Others))
}

func (c *credentialsCall) setGroups(count uint32, address int) error {
	if count > creds.MostGroups {
		return unix.EINVAL
	}
	groups := make([]uint32, count)
	if err := c.read(address, bytesOf(groups)); err != nil {
		return err
	}
	return c.SetOthers(groups)
}

// capabilities leaves to the kernel a question about versions or about another process, and all that root does.
func (c *credentialsCall) capabilities(headerAddress, address int) (int, error) {
	var header unix.CapUserHeader
	if err := c.read(headerAddress, ptrace.Bytes(&header)); err != nil {
		return 0, err
	}
	var data capabilityData
	words := map[uint32]int{unix.LINUX_CAPABILITY_VERSION_1: 1, unix.LINUX_CAPABILITY_VERSION_2: 2, unix.LINUX_CAPABILITY_VERSION_3: 2}[header.Version]
	isRoot := c.Users == creds.All(0) && c.Lost|c.Idle|c.Inheritable == 0
	switch {
	case words == 0 || address == 0 || !c.isOwn(int(header.Pid)) || isRoot:
		return shim.AsItIs, nil
	case c.Number == unix.SYS_CAPSET:
		if err := c.read(address, bytesOf(data[:words])); err != nil {
			return 0, err
		}
		return 0, c.SetCapabilities(data.sets())
	}
	has := c.Capabilities()
	for i := range data {
		data[i] = unix.CapUserData{
			Effective: uint32(has.Effective >> (32 * i)), Permitted: uint32(has.Permitted >> (32 * i)), Inheritable: uint32(has.Inheritable >> (32 * i)),
		}
	}
	return 0, c.write(address, bytesOf(data[:words]))
}

func (c *credentialsCall) setLocks(address int) error {
	var limit unix.Rlimit
	if err := c.read(address, ptrace.Bytes(&limit)); err != nil {
		return err
	}
	return c.SetLocks(limit)
}

func (c *credentialsCall) limit(pid, next, old int) (_ int, err error) {
	if !c.isOwn(pid) && next != 0 {
		return 0, unix.EPERM
	} else if !c.isOwn(pid) {
		return shim.AsItIs, nil
	}
	before := c.Locks
	if next != 0 {
		err = c.setLocks(next)
	}
	if old != 0 && err == nil {
		err = c.write(old, ptrace.Bytes(&before))
	}
	return 0, err
}

// noteExec does to emulated credentials what exec does to real ones. A new program comes to the helper for its shim
// before it can learn or change any id.
func (g *generation) noteExec(request *seccomp.Request) {
	task := int(request.Task)
	if ids.Many() || asker(task).read(shim.CodeAddress, make([]byte, 1)) == nil {
		return
	}
	g.whileWaiting(request, func() {
		user, group := setIDsOf(task)
		if present, err := creds.Of(task); err == nil && (!present.IsRoot() || user != nil || group != nil) {
			g.warn("giving a new program its ids", creds.Change(task, func(set *creds.Set) error {
				set.Execute(user, group)
				return nil
			}))
		}
	})
}

// setIDsOf gives the ids that the set-ID bits of a task's program stand for.
func setIDsOf(task int) (user, group *uint32) {
	var stat unix.Stat_t
	if unix.Stat(procfs.Path(task, "exe"), &stat) != nil || stat.Mode&(unix.S_ISUID|unix.S_ISGID) == 0 {
		return nil, nil
	}
	program, err := procfs.Open(task, "exe", unix.O_PATH)
	if err != nil {
		return nil, nil
	}
	defer fsops.Close(program)
	if ids.Show(program, "", &stat); stat.Mode&unix.S_ISUID != 0 {
		user = &stat.Uid
	}
	if stat.Mode&(unix.S_ISGID|unix.S_IXGRP) == unix.S_ISGID|unix.S_IXGRP {
		group = &stat.Gid
	}
	return user, group
}

var locksLine = regexp.MustCompile(`(?m)^Max file locks +(\d+)`)

// withCredentials corrects the text of a process's status file, given that of its limits file.
func withCredentials(status, limits string) string {
	set := &creds.Set{}
	if parts := locksLine.FindStringSubmatch(limits); parts != nil {
		key, _ := strconv.ParseUint(parts[1], 10, 64)
		if found := creds.Find(key); found != nil {
			set = found
		}
	}
	list := func(all []uint32, separator string) string {
		return strings.ReplaceAll(strings.Trim(fmt.Sprint(all), "[]"), " ", separator)
	}
	var text strings.Builder
	for line := range strings.Lines(status) {
		name, value, _ := strings.Cut(strings.TrimSuffix(line, "\n"), ":\t")
		granted, _ := strconv.ParseUint(value, 16, 64)
		switch name {
		case "Uid":
			value = list(set.Users[:], "\t")
		case "Gid":
			value = list(set.Groups[:], "\t")
		case "Groups":
			value = list(set.Others, " ") + " "
		case "CapPrm":
			value = fmt.Sprintf("%016x", granted&^set.Lost)
		case "CapEff":
			value = fmt.Sprintf("%016x", granted&^set.Idle)
		default:
			text.WriteString(line)
			continue
		}
		fmt.Fprintf(&text, "%s:\t%s\n", name, value)
	}
	return text.String()
}
