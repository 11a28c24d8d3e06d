// Package code answers for E2B's code interpreter.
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
	return mux
}

// Prepare readies a sandbox that is about to become a template.
func Prepare(context.Context, *running.Sandbox) error { return nil }
