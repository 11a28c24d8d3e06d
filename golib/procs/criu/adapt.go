package criu

import (
	"errors"
	"os"
	"slices"

	core "github.com/checkpoint-restore/go-criu/v7/crit/images/criu-core"
	"github.com/checkpoint-restore/go-criu/v7/crit/images/inventory"
	"github.com/checkpoint-restore/go-criu/v7/crit/images/mm"
	"github.com/checkpoint-restore/go-criu/v7/crit/images/pstree"
	"github.com/checkpoint-restore/go-criu/v7/crit/images/vma"
	"google.golang.org/protobuf/proto"

	"deltabox/golib/fault"
)

const initPID = 1

// The values of task_state.
const (
	stateAlive = 1
	stateDead  = 2
)

// adapt turns the dump of a whole container into one that restores inside a generation.
func adapt(i images) error {
	// For a file with no name CRIU would make one, and clear it away afterwards from outside the sandbox.
	if _, err := os.Stat(i.path("remap-fpath")); err == nil {
		return fault.New(fault.UnsupportedState, "CRIU cannot dump the processes: it finds a file that has no name")
	}
	if err := errors.Join(shareNamespaces(i), blankThreads(i), dropSharedFiles(i)); err != nil {
		return err
	}
	return edit(i, "pstree", func(processes []*pstree.PstreeEntry) error { return renumberInit(i, processes) })
}

// shareNamespaces records that CRIU was in the sandbox's user, mount, IPC and time namespaces too, so that it makes no new ones.
func shareNamespaces(i images) error {
	_, ids, err := read[core.TaskKobjIdsEntry](i, numbered("ids", initPID))
	if err != nil {
		return err
	}
	for _, name := range i.matching("ipcns-") { // the helper has its own record of these
		if err := os.Remove(i.path(name)); err != nil {
			return err
		}
	}
	return edit(i, "inventory", func(entries []*inventory.InventoryEntry) error {
		own, inside := entries[0].GetRootIds(), ids[0]
		own.UserNsId, own.MntNsId, own.IpcNsId = inside.UserNsId, inside.MntNsId, inside.IpcNsId
		own.TimeNsId = inside.TimeNsId
		return nil
	})
}

// dropSharedFiles leaves out the shared mappings of files and of System V segments, which the helper makes again.
func dropSharedFiles(i images) error {
	const fileShared, systemV, memfd = 1 << 7, 1 << 10, 1 << 14 // bits of an area's status
	for _, name := range i.matching("mm-") {
		err := edit(i, name, func(spaces []*mm.MmEntry) error {
			spaces[0].Vmas = slices.DeleteFunc(spaces[0].Vmas, func(area *vma.VmaEntry) bool {
				return area.GetStatus()&(fileShared|memfd) == fileShared || area.GetStatus()&systemV != 0
			})
			return nil
		})
		if err != nil {
			return err
		}
	}
	return nil
}

// blankThreads gives every thread init's capabilities, and no filter, signal or timer. The helper restores
// those from its own record: CRIU cannot give a filter its listener, or keep a spare's timers still.
func blankThreads(i images) error {
	_, cores, err := read[core.CoreEntry](i, numbered("core", initPID))
	if err != nil {
		return err
	}
	thread, timers := cores[0].GetThreadCore(), cores[0].GetTc().GetTimers()
	thread.SeccompMode, thread.SeccompFilter, thread.SignalsP = nil, nil, nil
	blank := func(entries []*core.CoreEntry) error {
		own := entries[0].GetTc() // only a leader has it
		if own.GetTaskState() == stateDead {
			return nil
		}
		entries[0].ThreadCore = thread
		if own != nil {
			own.TaskState, own.StopSigno, own.ChildSubreaper = proto.Uint32(stateAlive), nil, nil
			own.Timers, own.Rlimits, own.SignalsS, own.OomScoreAdj = timers, &core.TaskRlimitsEntry{}, nil, nil
		}
		return nil
	}
	for _, name := range i.matching("core-") {
		if err := edit(i, name, blank); err != nil {
			return err
		}
	}
	return nil
}

// renumberInit makes a go-between of init, since the new generation has its own.
func renumberInit(i images, processes []*pstree.PstreeEntry) (err error) {
	used := map[uint32]bool{}
	for _, p := range processes {
		used[p.GetPid()], used[p.GetPgid()], used[p.GetSid()] = true, true, true
		for _, id := range p.GetThreads() {
			used[id] = true
		}
	}
	free := uint32(1<<15 - 1) // under the least usual pid_max
	for used[free] {
		free--
	}
	for _, p := range processes {
		for _, id := range []*uint32{p.Pid, p.Ppid, p.Pgid, p.Sid} {
			if *id == initPID {
				*id = free
			}
		}
	}
	processes[0].Threads = []uint32{free}
	for _, kind := range []string{"core", "ids", "mm", "pagemap", "fs"} {
		err = errors.Join(err, os.Rename(i.path(numbered(kind, initPID)), i.path(numbered(kind, free))))
	}
	return err
}
