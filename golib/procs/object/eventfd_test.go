package object

import (
	"math"
	"strconv"
	"testing"

	"golang.org/x/sys/unix"

	"deltabox/golib/sys/procfs"
)

// Kernels that show the mode never take this path in a sandbox.
func TestTryingAnEventfdFindsItsModeAndKeepsItsCount(t *testing.T) {
	for _, semaphore := range []bool{false, true} {
		for _, count := range []uint64{0, 1, 2, 3, math.MaxUint64 - 1} {
			fd, err := (&counter{count: count, semaphore: semaphore}).rebuild(nil)
			if err != nil {
				t.Fatal(err)
			}
			found, err := countsByOnes(fd, count)
			info, _ := procfs.ReadFields(self, "fdinfo/"+strconv.Itoa(fd))
			if left := info.Number("eventfd-count", 16); err != nil || found != semaphore || left != count {
				t.Errorf("semaphore %t at %d: found %t, left %d, error %v", semaphore, count, found, left, err)
			}
			unix.Close(fd)
		}
	}
}
