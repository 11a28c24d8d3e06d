package native

import (
	"sync"

	"golang.org/x/sys/unix"

	"deltabox/golib/driver"
	"deltabox/golib/engine/spare"
	"deltabox/golib/sys/quota"
)

const (
	maxSpareBytes = 1 << 30
	maxSpareTasks = 4096
	maxSpares     = 64
)

// workloadTasks is about how many tasks a store may have before its workloads are refused more.
var workloadTasks = sync.OnceValue(func() int64 { return quota.ShareTasks().Workloads })

// defaultBudgets takes a share of the memory, the PIDs and the descriptors that this program may use.
func defaultBudgets() (checkpoints driver.Cost, spares spare.Budget) {
	memory, tasks, descriptors := quota.Memory(), workloadTasks(), quota.Soft(unix.RLIMIT_NOFILE)
	// A template takes a descriptor of the helper's. A spare holds the host's ends of its channels: five, and more with jobs.
	checkpoints = driver.Cost{Bytes: memory / 4, Tasks: int(min(tasks, descriptors) / 4)}
	spares = spare.Budget{Bytes: spareShare(checkpoints.Bytes), Tasks: int(min(tasks/8, maxSpareTasks)), Count: int(min(descriptors/32, maxSpares))}
	return checkpoints, spares
}

// spareShare is the part of a memory budget that spares may take.
func spareShare(memory int64) int64 { return min(memory/4, maxSpareBytes) }
