package code

import (
	"cmp"
	"context"
	"crypto/rand"
	"net/http"
	"path"
	"strings"
	"sync"
	"time"

	"golang.org/x/sync/semaphore"

	"deltabox/golib/api"
	"deltabox/golib/api/call"
	"deltabox/golib/fault"
	"deltabox/golib/server/running"
	"deltabox/golib/server/web"
)

// defaultLanguage is also the id of the default context, since each language's own is named after it.
const defaultLanguage = "python"

// startLimit is how long an interpreter may take to start.
const startLimit = time.Minute

var abbreviations = map[string]string{"": defaultLanguage, "js": "javascript", "ts": "typescript"}

// contexts are those of one running state.
type contexts struct {
	box        *running.Sandbox
	executions *semaphore.Weighted

	mu      sync.Mutex
	isSetUp bool
}

func newContexts(box *running.Sandbox) *contexts {
	return &contexts{box: box, executions: semaphore.NewWeighted(MaxExecutions)}
}

// shownContext is a context as the SDKs read it.
type shownContext struct {
	ID       string `json:"id"`
	Language string `json:"language"`
	Dir      string `json:"cwd"`
}

func show(i api.Interpreter) shownContext { return shownContext{i.Name, i.Language, i.Dir} }

func languageOf(given string) string {
	given = strings.ToLower(strings.TrimSpace(given))
	return cmp.Or(abbreviations[given], given)
}

// setUp hands over this sandbox's variables, since its interpreters may have started in another. A state with no
// contexts gets the two that E2B's begin with.
func (c *contexts) setUp(ctx context.Context) error {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.isSetUp {
		return nil
	}
	_, err := running.Call(ctx, c.box, func() *call.Call[api.Nothing] { return c.box.SetInterpreterEnv(c.box.Defaults.Environ()) })
	if err != nil {
		return err
	}
	existing, err := running.Call(ctx, c.box, c.box.ListInterpreters)
	if err == nil && len(existing) == 0 {
		for _, language := range []string{defaultLanguage, "javascript"} {
			_, _ = c.add(ctx, language, language, "") // it may lack the runtime, which its first use will say
		}
		err = context.Cause(ctx)
	}
	c.isSetUp = err == nil
	return err
}

// add gives the context of that id, which it makes if there is none.
func (c *contexts) add(ctx context.Context, id, language, dir string) (api.Interpreter, error) {
	if !path.IsAbs(dir) {
		dir = path.Join(c.box.Defaults.Dir, dir)
	}
	wanted := api.Interpreter{Name: id, Language: language, Dir: dir, User: c.box.Defaults.User}
	added, err := running.Call(ctx, c.box, func() *call.Call[api.Interpreter] { return c.box.AddInterpreter(wanted) })
	if fault.Is(err, fault.HostUnsupported) {
		// JavaScript's SDK shows the message of no other status.
		err = web.Fail(http.StatusNotFound, "the sandbox cannot run %.40s: %v", language, err)
	}
	return added, err
}

// start returns once a context is ready for code.
func (c *contexts) start(ctx context.Context, id string) error {
	options := api.RunOptions{Interpreter: id, Timeout: startLimit, MaxOutput: 4096}
	result, err := running.Call(ctx, c.box, func() *call.Call[api.Result] { return c.box.RunCode(nil, options) })
	if err != nil {
		return err
	} else if result.TimedOut {
		return web.Fail(http.StatusInternalServerError, "the interpreter has not started in %v", startLimit)
	} else if failure := failureOf(result); failure != nil {
		return web.Fail(http.StatusNotFound, "the interpreter cannot start: %s\n%s", failure.Value, result.Stderr)
	}
	return nil
}

func (c *contexts) end(ctx context.Context, id string, remove bool) error {
	_, err := running.Call(ctx, c.box, func() *call.Call[api.Nothing] { return c.box.EndInterpreter(id, remove) })
	return explain(err, id)
}

// explain puts a missing interpreter in the SDKs' words.
func explain(err error, id string) error {
	if fault.Is(err, fault.StaleHandle) {
		return web.Fail(http.StatusNotFound, "context %.64q was not found", id)
	}
	return err
}

func (c *contexts) create(w http.ResponseWriter, r *http.Request) error {
	var wanted shownContext
	if err := web.Read(r, web.MaxJSON, &wanted); err != nil {
		return err
	}
	id := strings.ToLower(rand.Text())
	added, err := c.add(r.Context(), id, languageOf(wanted.Language), wanted.Dir)
	if err == nil {
		err = c.start(r.Context(), id)
	}
	if err != nil {
		_ = c.end(context.WithoutCancel(r.Context()), id, true) // it may not have been added
		return err
	}
	return web.Reply(w, http.StatusOK, show(added))
}

func (c *contexts) list(w http.ResponseWriter, r *http.Request) error {
	all, err := running.Call(r.Context(), c.box, c.box.ListInterpreters)
	if err != nil {
		return err
	}
	shown := []shownContext{}
	for _, each := range all {
		shown = append(shown, show(each))
	}
	return web.Reply(w, http.StatusOK, shown)
}

func (c *contexts) restart(w http.ResponseWriter, r *http.Request) error {
	if err := c.end(r.Context(), r.PathValue("context"), false); err != nil {
		return err
	}
	return web.Reply(w, http.StatusOK, nil)
}

func (c *contexts) remove(w http.ResponseWriter, r *http.Request) error {
	if err := c.end(r.Context(), r.PathValue("context"), true); err != nil {
		return err
	}
	return web.Reply(w, http.StatusOK, nil)
}
