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

// KeepIdle makes sure that Go has idleThreads threads to spare, for now.
func KeepIdle() {
	var arrived sync.WaitGroup
	arrived.Add(idleThreads)
	for range idleThreads {
		fault.Go(func() {
			runtime.LockOSThread()
			defer runtime.UnlockOSThread()
			arrived.Done()
			arrived.Wait()
		}, nil)
	}
	arrived.Wait()
}

var occupied struct {
	sync.Mutex
	now, most int
}

// Occupy notes that the caller's thread is taken for long, until leave is called, and makes up for that.
func Occupy() (leave func()) {
	occupied.Lock()
	defer occupied.Unlock()
	if occupied.now++; occupied.now > occupied.most+idleThreads/4 {
		occupied.most = occupied.now
		fault.Go(KeepIdle, nil)
	}
	return func() {
		occupied.Lock()
		defer occupied.Unlock()
		occupied.now--
	}
}
