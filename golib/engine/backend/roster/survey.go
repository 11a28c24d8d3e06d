package roster

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"io"
	"net"
	"os"
	"slices"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"
	"golang.org/x/sys/unix"

	"deltabox/golib/api"
	"deltabox/golib/fault"
	"deltabox/golib/sys/fsops"
	"deltabox/golib/sys/rundir"
)

const (
	// patience is how long a program may take over each line of its answer.
	patience = 2 * time.Second
	// maxAnswer has room for more sandboxes than a machine has PIDs for.
	maxAnswer = 256 << 20
	// maxAsked keeps within the usual limit on descriptors.
	maxAsked = 256
)

// errSilent is the outcome for a program that lives, and has not said which sandboxes it has.
var errSilent = errors.New("it does not answer")

// Survey asks all the programs that use a store, at once. It changes nothing there, and a missing store has none.
func Survey(ctx context.Context, store string) (found api.Survey, _ error) {
	runDirs, err := rundir.List(store)
	if errors.Is(err, os.ErrNotExist) {
		return found, nil
	} else if err != nil {
		return found, fault.New(fault.OS, "read the store: %w", err)
	}
	var mu sync.Mutex // guards found
	var all errgroup.Group
	all.SetLimit(maxAsked)
	for _, path := range runDirs {
		all.Go(func() (err error) {
			defer fault.Recover(&err)
			part, err := visit(ctx, path)
			if err != nil {
				return fault.New(fault.OS, "ask the program that has %s: %w", path, err)
			}
			mu.Lock()
			defer mu.Unlock()
			found.Live, found.Silent = append(found.Live, part.Live...), append(found.Silent, part.Silent...)
			return nil
		})
	}
	if err := cmp.Or(all.Wait(), ctx.Err()); err != nil {
		return api.Survey{}, cmp.Or(ctx.Err(), err)
	}
	slices.SortFunc(found.Live, func(a, b api.LiveSandbox) int { return cmp.Or(a.Created.Compare(b.Created), cmp.Compare(a.ID, b.ID)) })
	slices.SortFunc(found.Silent, func(a, b api.Program) int { return a.PID - b.PID })
	// A program has a run directory for each backend.
	found.Silent = slices.CompactFunc(found.Silent, func(a, b api.Program) bool { return a.PID == b.PID && a.PID != 0 })
	return found, nil
}

// visit tries again while its patience lasts, since the program may be just opening the store, or closing it.
func visit(ctx context.Context, path string) (found api.Survey, _ error) {
	dir, err := fsops.OpenDir(unix.AT_FDCWD, path)
	if errors.Is(err, unix.ENOENT) {
		return found, nil
	} else if err != nil {
		return found, err
	}
	defer fsops.Close(dir)
	for deadline := time.Now().Add(patience); rundir.InUse(dir) && ctx.Err() == nil; time.Sleep(turn) {
		if time.Now().After(deadline) {
			if owner, lives := holderOf(dir); lives {
				found.Silent = []api.Program{owner}
			}
			break
		}
		if found.Live, err = ask(ctx, dir, deadline); !errors.Is(err, errSilent) {
			return found, err
		}
	}
	return found, nil
}

func ask(ctx context.Context, dir int, deadline time.Time) ([]api.LiveSandbox, error) {
	conn, err := net.DialUnix("unix", nil, address(dir))
	switch {
	case errors.Is(err, unix.ECONNREFUSED): // the program has ended, and its helper is clearing up
		return nil, nil
	case errors.Is(err, unix.ENOENT) || errors.Is(err, unix.EAGAIN): // it does not listen, or has a full queue
		return nil, errSilent
	case err != nil:
		return nil, err
	}
	defer conn.Close()
	defer context.AfterFunc(ctx, func() { conn.Close() })()
	lines := json.NewDecoder(io.LimitReader(conn, maxAnswer))
	var entries []entry
	if conn.SetDeadline(deadline) != nil || lines.Decode(&entries) != nil {
		return nil, errSilent
	}
	owner, err := listenerOf(conn)
	if err != nil {
		return nil, err
	}

	reports := map[int]report{}
	for range entries {
		var next report
		if err := cmp.Or(conn.SetDeadline(time.Now().Add(patience)), lines.Decode(&next)); errors.Is(err, os.ErrDeadlineExceeded) {
			break
		} else if err != nil {
			return nil, errSilent
		}
		reports[next.Index] = next
	}
	var live []api.LiveSandbox
	for index, e := range entries {
		if told := reports[index]; !told.Ended {
			live = append(live, api.LiveSandbox{
				ID: e.ID, Owner: owner, Created: e.Created, InMicrovm: e.InMicrovm,
				Measured: told.Measured, Memory: told.Memory, Disk: told.Disk, Processes: told.Processes,
			})
		}
	}
	return live, nil
}
