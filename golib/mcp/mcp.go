// Package mcp gives a sandbox to an MCP client, on standard input and output.
package mcp

import (
	"context"

	_ "github.com/modelcontextprotocol/go-sdk/mcp"

	"deltabox/golib/api"
	"deltabox/golib/server/operator"
)

// Options are the operator's.
type Options struct {
	operator.Settings
	Workspace string
	Version   string
}

// Serve returns when the client has gone, or ctx ends.
func Serve(ctx context.Context, library api.Library, store api.OpenedStore, options Options) error {
	return nil
}
