package proxy

import (
	"context"
	"net/http"
	"net/url"
)

// Admits reports that the rules let a sandbox reach an address.
func (p *Proxy) Admits(ctx context.Context, address *url.URL) bool {
	to, err := targetOf(address)
	return p != nil && err == nil && p.way.rules.screen(ctx, to) == nil
}

// Transport holds requests that the host makes on a sandbox's behalf to the sandbox's rules. adapt may wrap a dialer.
func (p *Proxy) Transport(adapt func(*http.Transport)) http.RoundTripper {
	w := newWay(p.way.rules, p.way.upstream, p.way.roots)
	adapt(w.direct.(*http.Transport))
	adapt(w.proxied.(*http.Transport))
	return w
}
