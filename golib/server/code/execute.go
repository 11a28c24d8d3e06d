package code

import (
	"context"
	"net/http"
	"strings"

	"deltabox/golib/api"
	"deltabox/golib/api/call"
	"deltabox/golib/server/running"
	"deltabox/golib/server/web"
)

// The limits of /execute.
const (
	MaxRequest    = 16 << 20 // bytes of JSON, with the code and its variables
	MaxExecutions = 256      // of one sandbox that run, wait for their turn, or wait for their client
)

type execution struct {
	Code     *string           `json:"code"`
	Context  string            `json:"context_id"`
	Language string            `json:"language"`
	Env      map[string]string `json:"env_vars"`
}

func (e execution) check() error {
	for name := range e.Env {
		if strings.Contains(name, "=") {
			return web.Fail(http.StatusBadRequest, "%.40q is not the name of a variable", name)
		}
	}
	if e.Code == nil {
		return web.Fail(http.StatusBadRequest, "the request has no code")
	} else if e.Context != "" && e.Language != "" {
		return web.Fail(http.StatusBadRequest, "a request can name a context or a language, but not both")
	}
	return nil
}

func (c *contexts) execute(w http.ResponseWriter, r *http.Request) error {
	if !c.executions.TryAcquire(1) {
		return web.Fail(http.StatusTooManyRequests, "a sandbox can have %d executions at once", MaxExecutions)
	}
	defer c.executions.Release(1)
	var wanted execution
	if err := web.Read(r, MaxRequest, &wanted); err != nil {
		return err
	} else if err := wanted.check(); err != nil {
		return err
	}
	if wanted.Context == "" {
		wanted.Context = languageOf(wanted.Language)
		if _, err := c.add(r.Context(), wanted.Context, wanted.Context, ""); err != nil {
			return err
		}
	}
	// The output comes by the stream alone.
	options := api.RunOptions{Interpreter: wanted.Context, Env: running.Defaults{Env: wanted.Env}.Environ(), Stream: true, MaxOutput: 1}
	run := running.Begin(c.box, func() *call.Call[api.Result] { return c.box.RunCode([]byte(*wanted.Code), options) })
	defer context.AfterFunc(r.Context(), run.Cancel)()

	answer := newAnswer(w)
	result, err := answer.relay(run)
	if ended := c.box.Ended(); ended != nil {
		err = ended // a pause may have come too early to keep what the code did
	}
	switch err = explain(err, wanted.Context); {
	case err == nil:
		answer.finish(result)
	case !answer.begun && answer.received == 0:
		return err
	case web.From(err).Status == http.StatusBadGateway:
		answer.sendOutput(everything)
		answer.flush()
		panic(http.ErrAbortHandler) // that is how the SDKs learn that a sandbox has gone
	default:
		answer.finish(api.Result{Error: errorOf(err)})
	}
	return nil
}
