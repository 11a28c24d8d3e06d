package daemon

import (
	"cmp"
	"context"
	"net/http"
	"path"
	"slices"
	"strings"
	"time"

	"deltabox/golib/api/call"
	"deltabox/golib/fault"
	"deltabox/golib/server/running"
	"deltabox/golib/server/web"
)

// caller is one request: its sandbox, and the user that it acts for. As in E2B, that user gets what the request makes,
// but does not narrow which files it can reach.
type caller struct {
	ctx       context.Context
	box       *running.Sandbox
	user      string
	keepalive time.Duration // how long a stream may be silent
	env       []string      // the user's, once it has been needed
}

func newCaller(ctx context.Context, user string) *caller {
	box := running.Of(ctx)
	return &caller{ctx: ctx, box: box, user: cmp.Or(user, box.Defaults.User), keepalive: 90 * time.Second}
}

func ask[T any](c *caller, start func() *call.Call[T]) (T, error) {
	return running.Call(c.ctx, c.box, start)
}

// lasting gives a caller whose calls are not cut short, for those that make or free something.
func (c *caller) lasting() *caller {
	copied := *c
	copied.ctx = context.WithoutCancel(c.ctx)
	return &copied
}

func invalid(format string, values ...any) error {
	return web.Fail(http.StatusBadRequest, format, values...)
}

func (c *caller) logIn() (err error) {
	if c.env == nil {
		c.env, err = ask(c, func() *call.Call[[]string] { return c.box.LoginEnv(c.user) })
	}
	if fault.Is(err, fault.InvalidArgument) {
		return web.Fail(http.StatusUnauthorized, "%v", err)
	}
	return err
}

// variable gives the last value that a list has for a name.
func variable(env []string, name string) string {
	for _, entry := range slices.Backward(env) {
		if value, found := strings.CutPrefix(entry, name+"="); found {
			return value
		}
	}
	return ""
}

// resolve makes a path absolute. An empty one is the default directory, and a relative one starts at the user's home.
func (c *caller) resolve(name string) (string, error) {
	if err := c.logIn(); err != nil {
		return "", err
	}
	if name = cmp.Or(name, c.box.Defaults.Dir); path.IsAbs(name) {
		return name, nil
	} else if name == "~" || strings.HasPrefix(name, "~/") {
		name = name[1:]
	}
	return path.Join("/", variable(c.env, "HOME"), name), nil
}

// resolveNamed is for what changes a file, where a path that was left out must not stand for the user's home.
func (c *caller) resolveNamed(name string) (string, error) {
	if name == "" {
		return "", invalid("the path is empty")
	}
	return c.resolve(name)
}
