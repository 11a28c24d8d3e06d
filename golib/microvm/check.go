package microvm

import (
	"cmp"
	"errors"
	"fmt"
	"reflect"
	"slices"
	"syscall"

	"deltabox/golib/api"
	"deltabox/golib/engine/output"
	"deltabox/golib/fault"
	"deltabox/golib/files/patch"
	"deltabox/golib/microvm/protocol"
	"deltabox/golib/microvm/transfer"
)

// replyLimit is a little more than the native backend itself would give.
func replyLimit(method string, options api.RunOptions, result any) int64 {
	const slack = 64 * protocol.Small
	printed := 2 * max(output.DefaultLimit, int64(options.MaxOutput))
	switch result.(type) {
	case *api.Nothing, *api.Stats, *api.Footprint, *bool, *int, *int64:
		return protocol.Small
	case *api.Data:
		return 2<<30 + slack
	case *api.Diff:
		return 512<<20 + slack
	}
	if method == string(protocol.RunCode) { // its values and displays
		return printed + 1<<30 + slack
	}
	return printed + slack
}

// believed gives a guest's error a code that exists.
func believed(told *protocol.Failure) error {
	const longest = 16 << 10
	err := &fault.Error{Code: told.Code, Message: told.Message[:min(len(told.Message), longest)], Errno: syscall.Errno(told.Errno)}
	if err.Code < fault.Internal || err.Code > fault.Last {
		err.Code = fault.Internal
	}
	return err
}

// check refuses a result that could mislead the host's own code. The rest is the workload's text in any case.
func check(result any) error {
	switch result := result.(type) {
	case *api.Result:
		if result.Exceeded < 0 || result.Exceeded > api.LimitDisk {
			return errors.New("it names a limit that there is not")
		}
	case *api.Names:
		for _, name := range result.Names {
			if !transfer.IsName(name) {
				return fmt.Errorf("%.100q is not a file's name", name)
			}
		}
	case *api.Stats:
		for counts, i := reflect.ValueOf(*result), 0; i < counts.NumField(); i++ {
			if count := counts.Field(i).Int(); count < 0 || count > maxMemoryMiB<<20 {
				return fmt.Errorf("it has counted %d of something", count)
			}
		}
	case *api.Footprint:
		counts := []int64{result.Memory, result.Disk, result.FreeDisk, result.Processes}
		if slices.Min(counts) < 0 || slices.Max(counts) > 1<<60 || result.CPU < 0 {
			return fmt.Errorf("it has measured %+v", *result)
		}
	case *api.Diff: // this matters most: a diff is applied to the host's files
		slices.SortFunc(result.Changes, func(a, b api.Change) int { return cmp.Compare(a.Path, b.Path) })
		if err := patch.Check(result.Changes); err != nil {
			return errors.New(err.Error()) // its code would blame the caller
		}
	}
	return nil
}
