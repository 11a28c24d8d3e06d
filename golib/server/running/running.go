// Package running is a sandbox as the server's handlers see it: from its start, resume or rollback until the next
// pause, rollback or kill.
package running

import (
	"context"
	"maps"
	"slices"
	"sync"

	"deltabox/golib/api"
	"deltabox/golib/api/call"
)

// Defaults are what a command gets unless its request says otherwise. They are stored with each snapshot.
type Defaults struct {
	User string            `json:"user"`
	Dir  string            `json:"dir,omitempty"` // empty is the user's home
	Env  map[string]string `json:"env,omitempty"`
}

// WithEnv lays variables over these.
func (d Defaults) WithEnv(env map[string]string) Defaults {
	merged := map[string]string{}
	maps.Copy(merged, d.Env)
	maps.Copy(merged, env)
	d.Env = merged
	return d
}

// Environ gives the variables as NAME=value.
func (d Defaults) Environ() (list []string) {
	for _, name := range slices.Sorted(maps.Keys(d.Env)) {
		list = append(list, name+"="+d.Env[name])
	}
	return list
}

// Sandbox is safe for concurrent use. Begin each call on it, or on one of its processes, through Call or Begin.
type Sandbox struct {
	api.Sandbox
	Defaults Defaults
	// Life ends with this state. Its cause is the error for the requests that are then in flight.
	Life context.Context
	End  context.CancelCauseFunc

	changing sync.RWMutex
	attached sync.Map // by type
}

// New leaves the closing of the sandbox to its caller.
func New(box api.Sandbox, defaults Defaults) *Sandbox {
	life, end := context.WithCancelCause(context.Background())
	return &Sandbox{Sandbox: box, Defaults: defaults, Life: life, End: end}
}

// Replace runs a pause or a rollback, and ends the state with that cause if it succeeds. Meanwhile no call begins, so
// none can reach the next state, and no client is told of work that the pause's checkpoint may lack.
func (s *Sandbox) Replace(cause error, change func() error) error {
	s.changing.Lock()
	defer s.changing.Unlock()
	err := change()
	if err == nil {
		s.End(cause)
	}
	return err
}

// Ended waits for a Replace, and is nil while the state lasts.
func (s *Sandbox) Ended() error {
	s.changing.RLock()
	defer s.changing.RUnlock()
	return context.Cause(s.Life)
}

// Begin starts a call in this state, or fails if that has ended.
func Begin[T any](s *Sandbox, start func() *call.Call[T]) *call.Call[T] {
	s.changing.RLock()
	defer s.changing.RUnlock()
	if ended := context.Cause(s.Life); ended != nil {
		return call.Failed[T](ended)
	}
	return start()
}

// Call is Begin, and then waits. A call that the state's end has cut short fails with the cause of that.
func Call[T any](ctx context.Context, s *Sandbox, start func() *call.Call[T]) (T, error) {
	result, err := Begin(s, start).Within(ctx)
	if err != nil {
		if ended := s.Ended(); ended != nil {
			return result, ended
		}
	}
	return result, err
}

// Attached gives this state's own T, which is made at the first use.
func Attached[T any](s *Sandbox, create func(*Sandbox) T) T {
	once, _ := s.attached.LoadOrStore((*T)(nil), sync.OnceValue(func() T { return create(s) }))
	return once.(func() T)()
}

type key struct{}

// With puts the sandbox that a request has been admitted to into its context.
func With(ctx context.Context, s *Sandbox) context.Context { return context.WithValue(ctx, key{}, s) }

// Of gives it back.
func Of(ctx context.Context) *Sandbox { return ctx.Value(key{}).(*Sandbox) }
