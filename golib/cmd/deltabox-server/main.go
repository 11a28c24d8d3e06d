// Command deltabox-server is what `deltabox serve` and `deltabox mcp` become. It takes the command, and its options in JSON.
package main

import (
	"context"
	"crypto/rand"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"os/signal"
	"path/filepath"
	"strings"
	"syscall"

	"deltabox/golib/api"
	"deltabox/golib/mcp"
	"deltabox/golib/server"
	"deltabox/golib/store"
	"deltabox/golib/sys/hostenv"
)

const (
	keyVariable = "DELTABOX_API_KEY"
	shortestKey = 16
)

func main() {
	if err := run(os.Args[1:]); err != nil && !errors.Is(err, context.Canceled) {
		fmt.Fprintln(os.Stderr, "deltabox:", err)
		os.Exit(1)
	}
}

func run(arguments []string) error {
	if len(arguments) != 2 {
		return errors.New("this program is started by `deltabox serve` and `deltabox mcp`")
	}
	self, err := os.Executable()
	if err != nil {
		return err
	}
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM, syscall.SIGHUP)
	defer stop()
	context.AfterFunc(ctx, stop) // a second signal ends it at once
	programs := filepath.Dir(self)
	library := store.NewLibrary(filepath.Join(programs, "deltabox-helper"))

	if arguments[0] == "mcp" {
		var options mcp.Options
		if err := json.Unmarshal([]byte(arguments[1]), &options); err != nil {
			return err
		}
		return withStore(ctx, library, options.Store, func(opened api.OpenedStore) error { return mcp.Serve(ctx, library, opened, options) })
	}
	options := server.Options{Programs: programs}
	if err := json.Unmarshal([]byte(arguments[1]), &options); err != nil {
		return err
	}
	key, shown, err := findKey()
	if options.Key = key; err != nil {
		return err
	}
	return withStore(ctx, library, options.Store, func(opened api.OpenedStore) error {
		return server.Serve(ctx, library, opened, options, func(address string) {
			fmt.Printf("export E2B_API_URL=http://%[1]s\nexport E2B_SANDBOX_URL=http://%[1]s\nexport E2B_API_KEY=%s\n", address, shown)
		})
	})
}

func withStore(ctx context.Context, library api.Library, path string, work func(api.OpenedStore) error) error {
	opened, err := library.OpenStore(api.StoreOptions{Path: path}).Within(ctx)
	if err != nil {
		return err
	}
	err = work(opened)
	_, unclosed := opened.Store.Close().Await()
	return errors.Join(err, unclosed)
}

// findKey gives what to print for it too. The operator's own stays out of their logs.
func findKey() (key, shown string, _ error) {
	if key = strings.TrimSpace(hostenv.Get(keyVariable)); key == "" {
		var random [20]byte
		_, _ = rand.Read(random[:]) // it never fails
		key = fmt.Sprintf("e2b_%x", random)
		return key, key, nil
	} else if len(key) < shortestKey {
		return "", "", fmt.Errorf("%s must have at least %d characters: make one with `echo e2b_$(openssl rand -hex 20)`", keyVariable, shortestKey)
	}
	return key, "$" + keyVariable, os.Unsetenv(keyVariable)
}
