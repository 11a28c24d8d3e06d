package procsd

import (
	"context"
	"errors"

	"golang.org/x/sys/unix"

	"deltabox/golib/fault"
	"deltabox/golib/log"
	"deltabox/golib/sys/ptrace"
)

// step runs work as a step of the log. A panic becomes its error.
func step(ctx context.Context, name string, work func() error) (err error) {
	defer log.Step(ctx, name)(&err)
	defer fault.Recover(&err)
	return work()
}

// logAs has the generation's background work logged under the sandbox of a request.
// A spare learns whose it is only from the first request after its wake.
func (g *generation) logAs(ctx context.Context) {
	if log.Sandbox(ctx) != "" {
		g.logContext.Store(&ctx)
	}
}

func (g *generation) context() context.Context {
	if ctx := g.logContext.Load(); ctx != nil {
		return *ctx
	}
	return context.Background()
}

// warn logs a failure that no call can report, unless all that it says is that a process has ended or cannot be paused now.
func (g *generation) warn(work string, err error) {
	if !hasVanished(err) && !fault.Is(err, fault.SandboxClosed) && !fault.Is(err, fault.UnsupportedState) {
		g.warnOnce(work, err)
	}
}

// warnOnce logs only the first failure of each work, since a workload can repeat it at will.
func (g *generation) warnOnce(work string, err error) {
	if err != nil && !g.ended.Load() {
		if _, repeated := g.warned.LoadOrStore(work, true); !repeated {
			log.Failure(g.context(), work, err)
		}
	}
}

// killFor ends the generation after a failure that would leave it running wrongly. The caller must not have its init grabbed.
func (g *generation) killFor(work string, err error) {
	g.warnKilled(work, err)
	g.init.Kill()
}

func (g *generation) warnKilled(work string, err error) {
	g.warnOnce("the sandbox's processes were killed, since "+work, err)
}

// hasVanished is true of the errors that come of a process which ends, or calls exec, while it is being worked on.
func hasVanished(err error) bool {
	return errors.Is(err, ptrace.ErrGone) || errors.Is(err, unix.ESRCH) || errors.Is(err, unix.ENOENT)
}
