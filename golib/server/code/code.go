// Package code answers for E2B's code interpreter. Each context is one of the sandbox's named interpreters, so it goes
// wherever the sandbox's state does, and the server remembers nothing of it.
package code

import (
	"context"
	"net/http"

	"deltabox/golib/server/running"
	"deltabox/golib/server/web"
)

// Port is the one that the SDKs name.
const Port = 49999

// Routes serve the sandbox in each request's context.
func Routes() *http.ServeMux {
	mux := http.NewServeMux()
	mux.Handle("/", web.NoRoute)
	mux.HandleFunc("GET /health", func(w http.ResponseWriter, _ *http.Request) { _ = web.Reply(w, http.StatusOK, "OK") })
	for pattern, handle := range map[string]func(*contexts, http.ResponseWriter, *http.Request) error{
		"POST /execute":                    (*contexts).execute,
		"POST /contexts":                   (*contexts).create,
		"GET /contexts":                    (*contexts).list,
		"POST /contexts/{context}/restart": (*contexts).restart,
		"DELETE /contexts/{context}":       (*contexts).remove,
	} {
		mux.Handle(pattern, web.Handler(func(w http.ResponseWriter, r *http.Request) error {
			all := running.Attached(running.Of(r.Context()), newContexts)
			if err := all.setUp(r.Context()); err != nil {
				return err
			}
			return handle(all, w, r)
		}))
	}
	return mux
}

// Prepare readies a sandbox that is about to become a template: its only interpreter that runs is the default context's.
func Prepare(ctx context.Context, box *running.Sandbox) error {
	// No route reaches the first interpreter, and each fork would pay for it.
	if _, err := running.Call(ctx, box, box.RestartInterpreter); err != nil {
		return err
	}
	// Those of the template that this one grew from may have another user, directory or runtime.
	all := newContexts(box)
	inherited, err := running.Call(ctx, box, box.ListInterpreters)
	if err != nil {
		return err
	}
	for _, old := range inherited {
		if err := all.end(ctx, old.Name, true); err != nil {
			return err
		}
	}
	if err := all.setUp(ctx); err != nil {
		return err
	}
	if all.start(ctx, defaultLanguage) != nil {
		// A template needs no Python. If its code is ever run, that says what is wrong.
		_ = all.end(ctx, defaultLanguage, false)
	}
	return context.Cause(ctx)
}
