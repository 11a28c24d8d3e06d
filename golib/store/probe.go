package store

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os/exec"
	"syscall"
	"time"

	"deltabox/golib/api"
	"deltabox/golib/api/call"
	"deltabox/golib/sys/hostenv"
)

const probePatience = time.Minute

// Probe reports a helper that cannot run, or that ends without a word, as a failure of the check "platform".
func (l *Library) Probe(options api.StoreOptions) *call.Call[api.Checks] {
	options, err := l.complete(options)
	if err != nil {
		return call.Failed[api.Checks](err)
	}
	return call.Go(nil, func(ctx context.Context, _ call.Progress) (all api.Checks, _ error) {
		limited, cancel := context.WithTimeout(ctx, probePatience)
		defer cancel()
		helper := exec.CommandContext(limited, options.Helper, "probe", options.Path)
		var stderr bytes.Buffer
		helper.Env, helper.Stderr, helper.WaitDelay = hostenv.All(), &stderr, time.Second
		stdout, err := helper.Output()
		for line := range bytes.Lines(stdout) {
			var tried struct{ Step, Error string }
			if err := json.Unmarshal(line, &tried); err != nil {
				return all, fmt.Errorf("read the probe's answer: %w", err)
			}
			if all.Checks = append(all.Checks, api.Check{Name: tried.Step, Error: tried.Error}); tried.Error != "" {
				return all, nil
			}
		}
		if err != nil && !errors.Is(err, syscall.ECHILD) { // a host that ignores SIGCHLD gets no exit status
			reason := fmt.Sprintf("cannot run the helper %s: %v %s", options.Helper, err, bytes.TrimSpace(stderr.Bytes()))
			all.Checks = append(all.Checks, api.Check{Name: "platform", Error: reason})
		}
		return all, ctx.Err()
	})
}
