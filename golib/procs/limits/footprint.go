package limits

import (
	"time"

	"deltabox/golib/api"
	"deltabox/golib/files/layer"
	"deltabox/golib/procs/clock"
	"deltabox/golib/sys/procfs"
)

// Footprint measures the processes under an init, and the files that they have written, as an Enforcer would.
// It stops nothing, and needs no limits to be set.
func Footprint(init int, written []layer.Dir) (taken api.Footprint) {
	for _, dir := range written {
		taken.Disk += layer.VisibleSize(dir)
	}
	all := listProcesses(init)
	taken.Disk += all.deletedBytes()
	if len(all) > 0 {
		top := all.largest()
		taken.Memory = top.resident + top.tables
	}
	if len(all) > 1 {
		taken.Memory = max(taken.Memory, all.shares())
	}
	taken.CPU = cpuTime(init)
	for _, p := range all {
		if taken.CPU += cpuTime(p.host); !p.zombie {
			taken.Processes++
		}
	}
	return taken
}

// cpuTime includes that of the children which the process has waited for.
func cpuTime(host int) (used time.Duration) {
	stat, _ := procfs.ReadStat(host)
	for _, user := range []int{procfs.StatUserTime, procfs.StatChildrenUserTime} {
		used += time.Duration(stat.Number(user)+stat.Number(user+1)) * clock.Tick
	}
	return used
}
