package threads

import (
	"errors"
	"slices"
	"testing"

	"golang.org/x/sys/unix"
)

func TestSpreadDoesEachIndexOnceAndReportsAFailure(t *testing.T) {
	calls := make([]int, 1000)
	if err := Spread(len(calls), 1, func(i int) error { calls[i]++; return nil }); err != nil || slices.Min(calls) != 1 || slices.Max(calls) != 1 {
		t.Errorf("indexes were done from %d to %d times: %v", slices.Min(calls), slices.Max(calls), err)
	}
	err := Spread(len(calls), 1, func(i int) error {
		if i == 500 {
			return unix.EIO
		}
		return nil
	})
	if !errors.Is(err, unix.EIO) {
		t.Errorf("the failure came back as %v", err)
	}
}
