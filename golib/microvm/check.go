package microvm

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strings"
	"syscall"

	"deltabox/golib/driver"
	"deltabox/golib/engine/output"
	"deltabox/golib/fault"
	"deltabox/golib/microvm/parcel"
	"deltabox/golib/microvm/protocol"
)

// replyLimit is a little more than the engine itself would give.
func replyLimit(request protocol.Request) int64 {
	const slack = 64 * protocol.Small
	printed := int64(2 * output.DefaultLimit)
	if request.Command != nil {
		printed = max(printed, 2*int64(request.Command.MaxOutput))
	}
	switch request.Op {
	case protocol.Run, protocol.Shell, protocol.Wait, protocol.ReadOutput, protocol.ListFiles, protocol.Processes:
		return printed + slack
	case protocol.RunCode:
		return printed + 1<<30 + slack
	case protocol.ReadFile:
		return 2<<30 + slack
	case protocol.Diff:
		return 512<<20 + slack
	default:
		return protocol.Small
	}
}

// believed gives a guest's error a code that exists.
func believed(told *protocol.Failure) error {
	const longest = 16 << 10
	err := &fault.Error{Code: told.Code, Message: told.Message[:min(len(told.Message), longest)], Errno: syscall.Errno(told.Errno)}
	if err.Code < fault.Internal || err.Code > fault.OS {
		err.Code = fault.Internal
	}
	return err
}

// check refuses a last reply that could mislead the host's own code. The rest is the workload's text in any case.
func check(request protocol.Request, reply *protocol.Reply) error {
	if reply.Error != nil {
		return nil
	}
	switch request.Op {
	case protocol.Run, protocol.Shell, protocol.RunCode, protocol.Wait, protocol.ReadOutput:
		if reply.Result == nil || reply.Result.Exceeded < driver.NoLimit || reply.Result.Exceeded > driver.DiskLimit {
			return errors.New("it has no result")
		}
	case protocol.ListFiles:
		for _, name := range reply.Names {
			if !parcel.IsName(name) {
				return fmt.Errorf("%.100q is not a file's name", name)
			}
		}
	case protocol.Diff:
		return checkChanges(reply.Changes)
	default:
	}
	return nil
}

// checkChanges matters most: a diff is applied to the host's files.
func checkChanges(changes []driver.Change) error {
	slices.SortFunc(changes, func(a, b driver.Change) int { return cmp.Compare(a.Path, b.Path) })
	modes := []uint32{0, driver.FileMode, driver.ProgramMode, driver.LinkMode}
	for i, change := range changes {
		for name := range strings.SplitSeq(change.Path, "/") {
			if !parcel.IsName(name) || strings.EqualFold(name, ".git") {
				return fmt.Errorf("%.100q is not a path of the workspace", change.Path)
			}
		}
		if i > 0 && changes[i-1].Path == change.Path || change.Old.Mode|change.New.Mode == 0 ||
			!slices.Contains(modes, change.Old.Mode) || !slices.Contains(modes, change.New.Mode) {
			return fmt.Errorf("the change to %.100q is none", change.Path)
		}
	}
	return nil
}
