package server

import (
	"cmp"
	"context"
	"crypto/subtle"
	"errors"
	"net/http"
	"net/url"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"deltabox/golib/server/daemon"
	"deltabox/golib/server/fleet"
	"deltabox/golib/server/running"
	"deltabox/golib/server/web"
)

// The headers of E2B's protocol.
const (
	keyHeader     = "X-Api-Key"
	bearerHeader  = "Authorization"
	tokenHeader   = "X-Access-Token"
	trafficHeader = "E2b-Traffic-Access-Token"
	idHeader      = "E2b-Sandbox-Id"
	portHeader    = "E2b-Sandbox-Port"
)

// maxInFlight bounds the requests to one sandbox, so that its client cannot take all the connections.
const maxInFlight = 1024

// door admits each request, and passes it on.
type door struct {
	key     string
	rate    int
	fleet   *fleet.Fleet
	watch   *watch
	withKey *allowance

	open, control *http.ServeMux
	inside        map[int]*http.ServeMux // the ports for which the server itself answers
}

func (d *door) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	v := d.watch.begin(w, r)
	defer d.watch.end(v)
	if err := d.admit(v, r); err != nil {
		if !v.admitted {
			w.Header().Set("Connection", "close") // a stranger keeps none of the connections
		}
		web.Refuse(v, err)
	}
	v.WriteHeader(http.StatusOK) // for a handler that has written nothing
}

func (d *door) admit(v *visit, r *http.Request) error {
	id, port, err := addressee(r)
	if err != nil {
		return err
	} else if id != "" {
		return d.admitToSandbox(v, r, id, port)
	}
	if r.URL.Path == "/files" && r.URL.Query().Has("signature") {
		// With one address for all sandboxes, only the signature says which is meant.
		for _, box := range d.fleet.All() {
			if spec := box.Spec(); !errors.Is(checkSignature(r, spec.Token), errUnsigned) {
				return d.admitToSandbox(v, r, spec.ID, daemon.Port)
			}
		}
		return errUnsigned
	}
	if _, pattern := d.open.Handler(r); pattern != "" {
		v.serve(d.open, r)
		return nil
	}
	if !isSecret(cmp.Or(credential(r, keyHeader), credential(r, bearerHeader)), d.key) {
		return web.Fail(http.StatusUnauthorized, "the request lacks the server's key, or has another: set E2B_API_KEY")
	}
	v.admitted = true
	return d.withKey.spend(v, func() { v.serve(d.control, r) })
}

func (d *door) admitToSandbox(v *visit, r *http.Request, id string, port int) error {
	box, err := d.fleet.Get(id)
	if err != nil {
		return fleet.NotFound(http.StatusBadGateway, id)
	}
	spec := box.Spec()
	if v.sandbox, v.port = id, port; !d.takeSecrets(r, spec.Token) {
		if port != daemon.Port || r.URL.Path != "/files" {
			return web.Fail(http.StatusUnauthorized, "the request lacks the sandbox's token, or has another: send it in %s", tokenHeader)
		} else if err := checkSignature(r, spec.Token); err != nil {
			return err
		}
	}
	v.admitted = true
	state, err := box.Running(r.Context(), true)
	if err != nil && web.From(err).Status == http.StatusNotFound {
		return fleet.NotFound(http.StatusBadGateway, id)
	} else if err != nil {
		return err
	}
	ctx, cancel := context.WithCancelCause(running.With(r.Context(), state))
	defer cancel(nil)
	defer v.follow(state, cancel)()
	r = r.WithContext(ctx)
	return running.Attached(state, func(*running.Sandbox) *allowance { return newAllowance(d.rate, maxInFlight) }).spend(v, func() {
		if own := d.inside[port]; own != nil {
			v.serve(own, r)
		} else {
			v.route = "port"
			forward(v, r, port, spec.Network.HostMask)
		}
	})
}

// takeSecrets reports whether a request has the key or the token, and removes them, so that no sandbox learns them.
func (d *door) takeSecrets(r *http.Request, token string) (found bool) {
	for _, name := range []string{keyHeader, tokenHeader, trafficHeader, bearerHeader} {
		if given := credential(r, name); isSecret(given, token) || isSecret(given, d.key) {
			r.Header.Del(name)
			found = true
		}
	}
	return found
}

func credential(r *http.Request, header string) string {
	return strings.TrimPrefix(r.Header.Get(header), "Bearer ")
}

func isSecret(given, secret string) bool {
	return subtle.ConstantTimeCompare([]byte(given), []byte(secret)) == 1
}

// portHost is a name that the SDKs' getHost gives.
var portHost = regexp.MustCompile(`^(\d+)-(\w+)\.localhost$`)

// addressee gives the sandbox and the port that a request is for, or no id. It refuses what a web page can send: a browser
// says where a request comes from, and a page that has pointed its own name at loopback shows in the Host.
func addressee(r *http.Request) (id string, port int, err error) {
	host := strings.ToLower((&url.URL{Host: r.Host}).Hostname())
	id, number := r.Header.Get(idHeader), cmp.Or(r.Header.Get(portHeader), strconv.Itoa(daemon.Port))
	if named := portHost.FindStringSubmatch(host); named != nil {
		id, number = named[2], named[1]
	} else if !slices.Contains([]string{"localhost", "127.0.0.1", "::1"}, host) {
		return "", 0, web.Fail(http.StatusForbidden, "the server answers only under the names localhost and 127.0.0.1")
	}
	// Python's WebSocket clients name the server itself as their origin. No page is served from there without a secret.
	if origin := r.Header.Get("Origin"); origin != "" && origin != "http://"+r.Host || cmp.Or(r.Header.Get("Sec-Fetch-Site"), "none") != "none" {
		return "", 0, web.Fail(http.StatusForbidden, "the server takes no requests from web pages")
	}
	if port, err = strconv.Atoi(number); err != nil || port < 1 || port > 65535 {
		return "", 0, web.Fail(http.StatusBadRequest, "%.20q is not a port", number)
	}
	return id, port, nil
}
