// Package mcp gives sandboxes to an MCP client, on standard input and output.
package mcp

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/signal"
	"strings"
	"syscall"

	sdk "github.com/modelcontextprotocol/go-sdk/mcp"

	"deltabox/golib/api"
	"deltabox/golib/server/operator"
)

// Options are the operator's.
type Options struct {
	operator.Settings
	Workspace *string
	Version   string
}

// Serve returns when the client has gone, or ctx ends. Closing the store ends the sandboxes.
func Serve(ctx context.Context, library api.Library, store api.OpenedStore, options Options) error {
	workspace, err := checkWorkspace(options.Workspace)
	if err != nil {
		return err
	}
	// Otherwise a client that has gone would kill this program at its next write, perhaps halfway through an apply.
	signal.Notify(make(chan os.Signal, 1), syscall.SIGPIPE)

	s := newSession(ctx, library, store.Store, options.Settings, workspace)
	defer s.end()
	server := sdk.NewServer(&sdk.Implementation{Name: "deltabox", Title: "DeltaBox", Version: options.Version}, &sdk.ServerOptions{
		Instructions: s.instructions(),
		Capabilities: &sdk.ServerCapabilities{Tools: &sdk.ToolCapabilities{}},
	})
	s.addTools(server)
	// The transport's own limit would end the session, and all its work. The tools refuse what is too long.
	if err := server.Run(ctx, &sdk.StdioTransport{MaxLineLength: -1}); !errors.Is(err, syscall.EPIPE) {
		return err
	}
	return nil
}

func (s *session) instructions() string {
	files := "Its workspace starts empty, and is lost when this server stops."
	if s.host.path != "" {
		files = fmt.Sprintf("Its /workspace is a copy of the user's directory %s, made at your first call. "+
			"The user does not see your changes until you call `apply`, and you do not see theirs until you call `reset`.", s.host.path)
	}
	network := "There is no network but the sandbox's own loopback, so packages cannot be downloaded."
	if len(s.settings.Network) > 0 {
		network = "Through a proxy it can reach these hosts, where * is every public one: " + strings.Join(s.settings.Network, ", ") +
			". A rollback cannot undo what was sent to them."
	}
	return fmt.Sprintf(`These tools work in a private Linux sandbox, named %q. %s Commands start in the workspace, and relative paths lead there. %s

A checkpoint saves all files, Python variables and running processes in milliseconds. Take one before a risky step, and roll back rather than undo by hand. To try several approaches, fork, and pass each fork's name as `+"`sandbox`"+`. Calls that you send together run in any order, so wait for a checkpoint before the step that it guards.`,
		defaultSandbox, files, network)
}
