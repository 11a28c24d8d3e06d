package ids

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"strconv"
	"syscall"

	"golang.org/x/sys/unix"

	"deltabox/golib/sys/hostenv"
)

const (
	// ownRange is how many ids root's sandboxes have that are no account of the host. The host's follow them.
	ownRange = 1_000_000
	// ownStart is where they lie on the host: the start of a range that systemd leaves unused.
	ownStart = 0x7000_0000
	allIDs   = 1<<32 - 1

	// waitVariable has the descriptor that closes once the maps are written. It is "done" after the second exec.
	waitVariable = "DELTABOX_AWAITING_IDS"
)

// Start starts a command of this program as root of a new user namespace. The program must call Arrive.
func Start(command *exec.Cmd) error {
	if command.SysProcAttr == nil {
		command.SysProcAttr = &syscall.SysProcAttr{}
	}
	attributes := command.SysProcAttr
	attributes.Cloneflags |= unix.CLONE_NEWUSER
	if os.Geteuid() == 0 {
		setgroups, _ := os.ReadFile("/proc/self/setgroups")
		attributes.UidMappings, attributes.GidMappings = forRoot(users()), forRoot(groups())
		attributes.GidMappingsEnableSetgroups = string(setgroups) == "allow\n"
		attributes.Credential = &syscall.Credential{}
		return command.Start()
	}
	if uids, gids := subordinate(); uids != nil && gids != nil {
		return startWithSubordinates(command, uids, gids)
	}
	attributes.UidMappings, attributes.GidMappings = table{{HostID: os.Geteuid(), Size: 1}}, table{{HostID: os.Getegid(), Size: 1}}
	return command.Start()
}

// OnRootsDisk gives the id that a file of a sandbox's user has outside, where root runs the sandbox.
func OnRootsDisk(id int) int { return ownStart + id%ownRange }

// RootsTag is the Tag of the namespace that the root of a whole machine makes.
func RootsTag() string {
	all := forRoot(table{{Size: allIDs}})
	return tag(all, all)
}

// forRoot maps every id, so that the helper can reach what root can. The root of a container that has
// only some ids has no range to spare, and keeps its own.
func forRoot(own table) (all table) {
	if len(own) == 1 && own[0].Size == allIDs {
		const rest = ownStart + ownRange
		return table{
			{ContainerID: 0, HostID: ownStart, Size: ownRange},
			{ContainerID: ownRange, HostID: 0, Size: ownStart},
			{ContainerID: rest, HostID: rest, Size: allIDs - rest},
		}
	}
	for _, extent := range own {
		all = append(all, syscall.SysProcIDMap{ContainerID: extent.ContainerID, HostID: extent.ContainerID, Size: extent.Size})
	}
	return all
}

func startWithSubordinates(command *exec.Cmd, uids, gids []string) error {
	theirs, ours, err := os.Pipe()
	if err != nil {
		return err
	}
	defer theirs.Close()
	defer ours.Close()
	command.Env = append(command.Environ(), waitVariable+"="+strconv.Itoa(3+len(command.ExtraFiles)))
	command.ExtraFiles = append(command.ExtraFiles, theirs)
	if err := command.Start(); err != nil {
		return err
	}
	pid := strconv.Itoa(command.Process.Pid)
	if err := errors.Join(writeMap(pid, "uid", os.Geteuid(), uids), writeMap(pid, "gid", os.Getegid(), gids)); err != nil {
		_ = command.Process.Kill()
		_ = command.Wait()
		return err
	}
	return nil
}

// writeMap falls back to the user's own id where the set-user-ID program cannot work, as under no_new_privs.
func writeMap(pid, kind string, own int, extents []string) error {
	if exec.Command("new"+kind+"map", append([]string{pid, "0", strconv.Itoa(own), "1"}, extents...)...).Run() == nil {
		return nil
	}
	if kind == "gid" {
		if err := os.WriteFile("/proc/"+pid+"/setgroups", []byte("deny"), 0); err != nil {
			return err
		}
	}
	return os.WriteFile("/proc/"+pid+"/"+kind+"_map", fmt.Appendf(nil, "0 %d 1", own), 0)
}

// Arrive returns once the program has its ids and capabilities. In one that Start did not start, it does nothing.
func Arrive() {
	switch value := hostenv.Get(waitVariable); value {
	case "":
	case "done":
		// The kernel reset both when the capabilities grew.
		_ = unix.Prctl(unix.PR_SET_DUMPABLE, 1, 0, 0, 0)
		_ = unix.Prctl(unix.PR_SET_PDEATHSIG, uintptr(unix.SIGKILL), 0, 0, 0)
		_ = os.Unsetenv(waitVariable)
	default:
		fd, _ := strconv.Atoi(value)
		pipe := os.NewFile(uintptr(fd), "maps")
		_, _ = pipe.Read(make([]byte, 1))
		pipe.Close()
		// The first exec came before there was a uid 0, and so gave no capability.
		_ = os.Setenv(waitVariable, "done")
		fmt.Fprintln(os.Stderr, "deltabox: start again in the user namespace:", syscall.Exec("/proc/self/exe", os.Args, hostenv.All()))
		os.Exit(1)
	}
}
