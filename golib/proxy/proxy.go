// Package proxy is a sandbox's only way out: an HTTP proxy that runs in the engine, outside all checkpointed state.
package proxy

import (
	"cmp"
	"context"
	"crypto/tls"
	"crypto/x509"
	"net"
	"net/http"
	"net/netip"
	"net/url"
	"slices"
	"strings"
	"time"

	"golang.org/x/net/http/httpguts"
	"golang.org/x/net/http/httpproxy"

	"deltabox/golib/api"
	"deltabox/golib/driver"
	"deltabox/golib/fault"
	"deltabox/golib/sys/hostenv"
)

// relay leads to a proxy that runs elsewhere: outside the microVM that this engine is in.
type relay struct {
	env   []string
	serve func(context.Context, Conn)
}

// Relay gives a proxy that passes each connection to serve. env and loopback are those of the other end.
func Relay(env []string, loopback Loopback, serve func(context.Context, Conn)) *Proxy {
	return &Proxy{relay: &relay{env, serve}, loopback: loopback}
}

// Conn is a TCP connection, or one that can end and be reset as that can.
type Conn interface {
	net.Conn
	CloseWrite() error
	SetLinger(seconds int) error
}

// route is a server that the sandbox calls in plain HTTP. The proxy adds headers, and uses the origin's own scheme.
type route struct {
	origin  *url.URL
	headers http.Header
	way     *way
	// asked is the target of its plain address, and reached is that of its origin.
	asked, reached target
}

// Proxy serves any number of sandboxes, under rules that never change. A nil one refuses everything.
type Proxy struct {
	way      *way
	routes   map[target]route // by what the sandbox asks for
	relay    *relay
	loopback Loopback
	warnings warnings
}

// Loopback has the endpoints of a sandbox's loopback that lead to the host's, with the name under which each is listed.
type Loopback map[netip.AddrPort]string

// Loopback has only the entries with a port: one without would send every connect to a closed port to the host.
func (p *Proxy) Loopback() Loopback {
	if p == nil {
		return nil
	}
	return p.loopback
}

func (l Loopback) add(to target) {
	address, _ := netip.ParseAddr(to.host)
	if to.host == "localhost" {
		address = netip.AddrFrom4([4]byte{127, 0, 0, 1})
	}
	if address.Is4() && address.IsLoopback() && to.port != 0 {
		l[netip.AddrPortFrom(address, to.port)] = to.host
	}
}

// way is a set of rules, and the connections that have been made under them.
type way struct {
	rules           rules
	upstream        func(*url.URL) (*url.URL, error)
	roots           *x509.CertPool
	direct, proxied http.RoundTripper
}

func newWay(allowed rules, upstream func(*url.URL) (*url.URL, error), roots *x509.CertPool) *way {
	transport := func() *http.Transport {
		return &http.Transport{
			DialContext: dialer.DialContext, TLSClientConfig: &tls.Config{RootCAs: roots},
			IdleConnTimeout: 20 * time.Second, DisableCompression: true, ForceAttemptHTTP2: true,
		}
	}
	direct, proxied := transport(), transport()
	direct.DialContext = allowed.dial
	proxied.Proxy = func(request *http.Request) (*url.URL, error) { return upstream(request.URL) }
	return &way{allowed, upstream, roots, direct, proxied}
}

// New takes the hosts that a sandbox may reach, and its routes. It gives nil if they allow nothing.
func New(hosts []string, routes []api.Route) (*Proxy, error) {
	if len(hosts)+len(routes) == 0 {
		return nil, nil
	}
	setting := func(name string) string { return cmp.Or(hostenv.Get(name), hostenv.Get(strings.ToUpper(name))) }
	upstream := (&httpproxy.Config{HTTPProxy: setting("http_proxy"), HTTPSProxy: setting("https_proxy"), NoProxy: setting("no_proxy")}).ProxyFunc()
	allowed, err := parseRules(hosts)
	if err != nil {
		return nil, err
	}
	p := &Proxy{way: newWay(allowed, upstream, trustedRoots()), routes: map[target]route{}, loopback: Loopback{}}
	for _, r := range allowed {
		if r.addresses.IsSingleIP() {
			r.name = r.addresses.Addr().String()
		}
		p.loopback.add(target{r.name, r.port})
	}
	for _, given := range routes {
		if err := p.addRoute(given); err != nil {
			return nil, err
		}
	}
	return p, nil
}

// Narrow leaves, of the allowed hosts, only the given ones, unless there are none. It never allows more: a name that
// only a pattern allowed must still lead to a public address. Call it before the proxy is used.
func (p *Proxy) Narrow(hosts []string) error {
	only, err := parseRules(hosts)
	if err != nil || len(only) == 0 {
		return err
	}
	for i, wanted := range only {
		if p == nil || !slices.ContainsFunc(p.way.rules, func(r rule) bool { return r.overlaps(wanted) }) {
			return fault.New(fault.InvalidArgument, "%q is outside the network that sandboxes are allowed", hosts[i])
		}
	}
	for i := range p.way.rules {
		p.way.rules[i].only = only
	}
	return nil
}

// addRoute never repeats what it was given, which holds a secret.
func (p *Proxy) addRoute(given api.Route) error {
	origin, err := url.Parse(given.Origin)
	var to target
	var only rule
	if err == nil {
		to, err = targetOf(origin)
	}
	if err == nil {
		only, err = parseRule(to.String())
	}
	if err != nil || !slices.Contains([]string{"http", "https"}, origin.Scheme) || strings.Contains(to.host, "*") ||
		strings.TrimSuffix(given.Origin, "/") != origin.Scheme+"://"+origin.Host {
		return fault.New(fault.InvalidArgument, `a route's origin must be a scheme and a host alone, like "https://api.example.org"`)
	}
	r := route{origin: origin, reached: to, headers: http.Header{}, way: newWay(rules{only}, p.way.upstream, p.way.roots)}
	for _, header := range given.Headers {
		name, value, found := strings.Cut(header, ":")
		if !found || !httpguts.ValidHeaderFieldName(name) || !httpguts.ValidHeaderFieldValue(value) {
			return fault.New(fault.InvalidArgument, "the route to %s has a header that HTTP cannot carry", origin.Host)
		}
		r.headers.Add(name, strings.TrimSpace(value))
	}
	r.asked, _ = targetOf(&url.URL{Scheme: "http", Host: origin.Host})
	if _, taken := p.routes[r.asked]; taken {
		return fault.New(fault.InvalidArgument, "there are two routes to %s", origin.Host)
	}
	p.routes[r.asked] = r
	p.loopback.add(r.asked)
	return nil
}

// routeTo also takes a route's origin, which some clients ask a proxy for without a tunnel.
func (p *Proxy) routeTo(to target) (route, bool) {
	if r, found := p.routes[to]; found {
		return r, true
	}
	for _, r := range p.routes {
		if r.reached == to {
			return r, true
		}
	}
	return route{}, false
}

// Env is the variables that lead programs to the proxy. A loopback name means the sandbox itself, unless it is listed.
func (p *Proxy) Env() (env []string) {
	if p == nil {
		return nil
	} else if p.relay != nil {
		return p.relay.env
	}
	listed := slices.Clone(p.way.rules)
	for _, r := range p.routes {
		listed = append(listed, r.way.rules...)
	}
	own := slices.DeleteFunc([]string{"localhost", "127.0.0.1", "::1", "0.0.0.0", "deltabox"}, func(host string) bool {
		named, _ := parseRule(host)
		return slices.ContainsFunc(listed, func(r rule) bool { return r.name == host || r.addresses.Overlaps(named.addresses) })
	})
	address := "http://" + driver.ProxyAddress.String()
	for _, pair := range [][2]string{{"http_proxy", address}, {"https_proxy", address}, {"no_proxy", strings.Join(own, ",")}} {
		env = append(env, pair[0]+"="+pair[1], strings.ToUpper(pair[0])+"="+pair[1])
	}
	return env
}

// through gives the host's own proxy for an address, once the rules allow it, or nil.
func (w *way) through(ctx context.Context, address *url.URL) (*url.URL, error) {
	upstream, err := w.upstream(address)
	if upstream == nil || err != nil {
		return nil, err
	}
	to, err := targetOf(address)
	if err == nil {
		err = w.rules.screen(ctx, to)
	}
	return upstream, err
}

func (w *way) RoundTrip(request *http.Request) (*http.Response, error) {
	switch upstream, err := w.through(request.Context(), request.URL); {
	case err != nil:
		return nil, err
	case upstream != nil:
		return w.proxied.RoundTrip(request)
	default:
		return w.direct.RoundTrip(request)
	}
}
