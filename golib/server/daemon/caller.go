package daemon

import (
	"cmp"
	"context"
	"net/http"
	"path"
	"strings"
	"time"

	"deltabox/golib/api"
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
	home      string        // the user's, once it has been needed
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

// resolve makes a path absolute. An empty one is the default directory, and a relative one starts at the user's home.
func (c *caller) resolve(name string) (string, error) {
	if c.home == "" {
		home, err := ask(c, func() *call.Call[api.Name] { return c.box.Home(c.user) })
		if fault.Is(err, fault.InvalidArgument) {
			return "", web.Fail(http.StatusUnauthorized, "%v", err)
		} else if err != nil {
			return "", err
		}
		c.home = path.Join("/", home.Name)
	}
	if name = cmp.Or(name, c.box.Defaults.Dir); path.IsAbs(name) {
		return name, nil
	} else if name == "~" || strings.HasPrefix(name, "~/") {
		name = name[1:]
	}
	return path.Join(c.home, name), nil
}

// resolveNamed is for what changes a file, where a path that was left out must not stand for the user's home.
func (c *caller) resolveNamed(name string) (string, error) {
	if name == "" {
		return "", invalid("the path is empty")
	}
	return c.resolve(name)
}
