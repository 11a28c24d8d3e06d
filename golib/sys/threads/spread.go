package threads

import (
	"runtime"
	"sync"
	"sync/atomic"

	"deltabox/golib/fault"
)

// mostSpread bounds the processors that one operation takes, since many operations run at once.
const mostSpread = 4

// Spread calls work for each index below count, and gives the first error. It takes another processor for each share of
// indexes, which should be worth some tens of microseconds. The caller works too, and waits for no thread that has yet to start.
func Spread(count, share int, work func(index int) error) error {
	var next atomic.Int64
	var failure atomic.Pointer[error]
	var working sync.RWMutex
	run := func() {
		working.RLock()
		defer working.RUnlock()
		err := guarded(func() error {
			for index := int(next.Add(1)) - 1; index < count; index = int(next.Add(1)) - 1 {
				if err := work(index); err != nil {
					return err
				}
			}
			return nil
		})
		if err != nil {
			next.Store(int64(count))
			failure.CompareAndSwap(nil, &err)
		}
	}
	for range min(count/share, runtime.NumCPU(), mostSpread) - 1 {
		fault.Go(run, nil)
	}
	run()
	working.Lock()
	defer working.Unlock()
	if err := failure.Load(); err != nil {
		return *err
	}
	return nil
}
