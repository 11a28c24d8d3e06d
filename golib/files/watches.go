package files

import (
	"context"
	"maps"
	"slices"
	"sync"
	"time"

	"deltabox/golib/fault"
	"deltabox/golib/files/filesrpc"
	"deltabox/golib/files/frozen"
)

const (
	// maxWatches bounds the user's inotify instances that a program takes. A Python needs one to three.
	maxWatches = 8
	// watchLinger is how long they outlast the program's last store.
	watchLinger = 30 * time.Second
)

// watchSet has the watches of all the program's stores, so that only the first has to scan the host's Python.
// A helper starts each, since it scans, but events can be read only once.
type watchSet struct {
	mu     sync.Mutex
	all    []*frozen.Watch // the oldest first
	stores int
	linger *time.Timer
}

var watches watchSet

func (s *watchSet) countStore(change int) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.linger != nil {
		s.linger.Stop()
	}
	if s.stores += change; s.stores == 0 {
		s.linger = time.AfterFunc(watchLinger, s.closeIfIdle)
	}
}

func (s *watchSet) closeIfIdle() {
	defer fault.Recover(new(error)) // a timer calls it
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.stores == 0 {
		s.drop(func(*frozen.Watch) bool { return true })
	}
}

// drop needs the lock.
func (s *watchSet) drop(isDone func(*frozen.Watch) bool) {
	s.all = slices.DeleteFunc(s.all, func(w *frozen.Watch) bool {
		done := isDone(w)
		if done {
			w.Close()
		}
		return done
	})
}

func (s *watchSet) add(added *frozen.Watch) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.drop(func(w *frozen.Watch) bool { return w.Series == added.Series })
	if s.all = append(s.all, added); len(s.all) > maxWatches {
		oldest := s.all[0]
		s.drop(func(w *frozen.Watch) bool { return w == oldest })
	}
}

func (s *watchSet) unchanged() map[string]string {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.drop((*frozen.Watch).Changed)
	copies := map[string]string{}
	for _, w := range s.all {
		copies[w.Series] = w.Copy
	}
	return copies
}

// watcher is one store's part in the set.
type watcher struct {
	closed sync.Once

	mu    sync.Mutex // guards the rest
	told  map[string]string
	calls int
}

// Close comes once the helper has ended.
func (f *Files) Close() { f.watcher.closed.Do(func() { watches.countStore(-1) }) }

// watchingPython goes around each call in which the helper may look at the host's Python.
func (f *Files) watchingPython(ctx context.Context) (end func()) {
	w := &f.watcher
	w.mu.Lock()
	defer w.mu.Unlock()
	if copies := watches.unchanged(); !maps.Equal(copies, w.told) {
		filesrpc.Unchanged.Notify(f.client.For(ctx), copies)
		w.told = copies
	}
	w.calls++
	return func() {
		w.mu.Lock()
		defer w.mu.Unlock()
		if w.calls--; w.calls == 0 { // any other still counts on the helper's own watches
			f.takeWatches(ctx)
		}
	}
}

// takeWatches may fail, as when the program has no descriptor left. That costs only another scan.
func (f *Files) takeWatches(ctx context.Context) {
	described, descriptors, _ := filesrpc.TakeWatches.CallForFiles(f.client.For(ctx), true)
	for i, descriptor := range descriptors {
		watches.add(described[i].Resume(descriptor))
	}
}
