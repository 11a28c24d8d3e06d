package proxy

import (
	"context"
	"sync"

	"deltabox/golib/log"
)

const (
	// GatewayHeader marks a request for a program that will get an error number, and no reason. So that is logged.
	GatewayHeader = "Deltabox-Gateway"
	// UnreachableHeader marks a failed CONNECT that neither the rules nor the server refused.
	UnreachableHeader = "Deltabox-Unreachable"

	maxWarnings = 100
)

// warnings is the reasons that have been warned of.
type warnings struct {
	mu   sync.Mutex
	said map[string]bool
}

// Report logs why a connection or a look-up got nowhere. It warns of each reason once, and of only so many, since a
// program may try for ever. The rest are at the debug level.
func (p *Proxy) Report(ctx context.Context, reason error) {
	const work = "a sandbox's use of the network"
	if p.warnings.isNew(reason.Error()) {
		log.Failure(ctx, work, reason)
	} else {
		log.Step(ctx, work)(&reason)
	}
}

func (w *warnings) isNew(reason string) bool {
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.said[reason] || len(w.said) == maxWarnings {
		return false
	}
	if w.said == nil {
		w.said = map[string]bool{}
	}
	w.said[reason] = true
	return true
}
