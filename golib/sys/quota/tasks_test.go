package quota

import (
	"math"
	"testing"
)

func TestWorkloadsAreRefusedFirst(t *testing.T) {
	for _, limit := range []int64{300, 1024, 4096, 96345, 4 << 20, math.MaxInt64} {
		for _, used := range []int64{0, 20, limit / 4} {
			tasks, kept := share(limit, used), min(limit/8, 64)
			if tasks.Restores-tasks.Workloads < kept || tasks.User-used-tasks.Restores < kept || limit-tasks.User < kept {
				t.Errorf("%d of %d in use: %+v leaves somebody fewer than %d", used, limit, tasks, kept)
			}
		}
		if busy := share(limit, limit); busy.Workloads < limit/4 {
			t.Errorf("a store opened with all %d in use gets only %d", limit, busy.Workloads)
		}
	}
}

func TestTheShareSeldomChanges(t *testing.T) {
	if quiet, busy := share(96345, 10), share(96345, 5000); quiet.Workloads != busy.Workloads || quiet.Workloads < 96345*3/4 {
		t.Errorf("%+v, then %+v", quiet, busy)
	}
}
