// Package cgroup has the kernel limit a sandbox's memory and processes, where a v2 cgroup is delegated to the program.
//
//	the delegated cgroup
//	├─ deltabox-program       the processes that it held: a cgroup that hands controllers down may hold none
//	└─ deltabox-helper-*      one Home for each helper
//	   ├─ templates           no limit
//	   └─ 1, 2, ...           one Group each, with the memory limit
//	      ├─ workload         the limit on processes
//	      └─ anchors
//
// The launcher, which sees the program's processes and outlives serve, makes and removes the Home. Serve does the rest.
package cgroup

import (
	"fmt"
	"os"
	"strconv"
	"sync/atomic"

	"deltabox/golib/fault"
	"deltabox/golib/wire"
)

const (
	programLeaf  = "deltabox-program"
	helperPrefix = "deltabox-helper-"
	templateLeaf = "templates"
	workloadLeaf = "workload"
	anchorLeaf   = "anchors"

	controllers = "+memory +pids"
)

// Home is this helper's part of the delegated cgroup. It lasts as long as serve, and is safe for concurrent use.
type Home struct {
	directory *os.File // keeps root's descriptor open
	root      node
	groups    atomic.Int64
}

// Claim has the launcher make the Home. The error says why there is no usable cgroup.
func Claim(launcher *wire.Client) (*Home, error) {
	answer, files, err := claim.CallForFiles(launcher, false)
	if err != nil {
		return nil, fmt.Errorf("ask the launcher for a cgroup: %w", err)
	}
	if answer.Refusal != "" {
		return nil, blame(fault.New(fault.HostUnsupported, "%s", answer.Refusal), answer.Named)
	}
	return &Home{directory: files[0], root: node{int(files[0].Fd()), "."}}, nil
}

// New makes an empty group, limited to so many bytes and tasks. Zero is no limit.
func (h *Home) New(memory int64, pids int) (*Group, error) {
	if memory < 0 || pids < 0 {
		return nil, fault.New(fault.InvalidArgument, "a limit is negative: memory %d, pids %d", memory, pids)
	}
	group := &Group{home: h, top: h.root.child(strconv.FormatInt(h.groups.Add(1), 10)), memory: memory}
	if err := group.create(pids); err != nil {
		group.Remove()
		return nil, err
	}
	return group, nil
}

// Free moves a template out of the group of the anchor that forked it, beyond the reach of that group's OOM killer.
// On a nil Home it does nothing.
func (h *Home) Free(pid int) error {
	if h == nil {
		return nil
	}
	return h.root.child(templateLeaf).admit(pid)
}
