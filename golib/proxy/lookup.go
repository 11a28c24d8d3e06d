package proxy

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net"
	"net/http"
	"net/netip"
	"net/url"
	"slices"
	"strings"
)

// MethodLookUp asks for the Records of http://NAME/KIND, in JSON. KIND is a field's name, or empty to ask only whether
// the name has an address. A name that does not exist gets a 404.
const MethodLookUp = "LOOKUP"

// Records has no addresses: the proxy looks those up again for each connection, when it knows the port.
type Records struct {
	MX  []*net.MX
	SRV []*net.SRV
	TXT [][]byte
}

// IsName reports a name, in lower case, that a rule could allow.
func IsName(host string) bool {
	_, notAddress := netip.ParseAddr(host)
	return notAddress != nil && hostName.MatchString(host) && host[0] != '*'
}

func (p *Proxy) answerLookUp(w http.ResponseWriter, request *http.Request, host string) error {
	found, err := p.lookUp(request.Context(), host, strings.TrimPrefix(request.URL.Path, "/"))
	if isNotFound(err) {
		w.WriteHeader(http.StatusNotFound)
		return nil
	} else if err != nil {
		return err
	}
	_ = json.NewEncoder(w).Encode(found) // the asker may have gone
	return nil
}

func isNotFound(err error) bool {
	failure, is := errors.AsType[*net.DNSError](err)
	return is && failure.IsNotFound
}

func (p *Proxy) lookUp(ctx context.Context, host, kind string) (found Records, err error) {
	for asked := range p.routes {
		if asked.host == host && kind == "" {
			return found, nil // a failure is told in the answer to the request
		}
	}
	if !IsName(host) || !p.way.rules.knows(host) {
		if kind != "" { // clients ask for these in passing, under names of their own making
			return found, &net.DNSError{IsNotFound: true}
		}
		return found, refusal(fmt.Sprintf("%s is not in this sandbox's network", host))
	}
	resolver := net.DefaultResolver
	switch kind {
	case "":
		if _, err = resolver.LookupNetIP(ctx, "ip", host); err != nil && p.way.hasUpstream(host) {
			err = nil // behind a proxy, this machine may know no outside names
		}
		return found, err
	case "MX":
		found.MX, err = resolver.LookupMX(ctx, host+".")
	case "SRV":
		_, found.SRV, err = resolver.LookupSRV(ctx, "", "", host+".")
	case "TXT":
		var texts []string
		texts, err = resolver.LookupTXT(ctx, host+".")
		for _, text := range texts {
			found.TXT = append(found.TXT, []byte(text))
		}
	default:
		return found, refusal("no such kind of record is served")
	}
	if isNotFound(err) { // Go says so too of a name that only lacks such records
		err = nil
	}
	return found, err
}

func (w *way) hasUpstream(host string) bool {
	return slices.ContainsFunc([]string{"http", "https"}, func(scheme string) bool {
		upstream, _ := w.upstream(&url.URL{Scheme: scheme, Host: host})
		return upstream != nil
	})
}
