package threads

import (
	"runtime"
	"sync"

	"deltabox/golib/fault"
)

// Go aborts if it needs a thread and is refused one, as when other programs have used up the user's. It never ends an
// idle thread, so those that are made early serve then.

// idleThreads is enough to close sandboxes and to roll a few back at once.
const idleThreads = 24

// KeepIdle makes those threads, or fewer if the user has room for few more tasks.
func KeepIdle(room int64) {
	occupied.Lock()
	defer occupied.Unlock()
	occupied.idle = int(max(min(idleThreads, room/8), 0))
	makeIdle(occupied.idle)
}

// makeIdle soon leaves Go with at least count threads to spare.
func makeIdle(count int) {
	var arrived sync.WaitGroup
	arrived.Add(count)
	for range count {
		fault.Go(func() {
			runtime.LockOSThread()
			defer runtime.UnlockOSThread()
			arrived.Done()
			arrived.Wait()
		}, nil)
	}
}

var occupied struct {
	sync.Mutex
	now, most, idle int
}

// Occupy notes that the caller's thread is taken for long, until leave is called, and makes up for that.
func Occupy() (leave func()) {
	occupied.Lock()
	defer occupied.Unlock()
	if occupied.now++; occupied.now > occupied.most+idleThreads/4 {
		occupied.most = occupied.now
		makeIdle(occupied.idle)
	}
	return func() {
		occupied.Lock()
		defer occupied.Unlock()
		occupied.now--
	}
}
