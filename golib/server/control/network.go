package control

import (
	"bytes"
	"encoding/json"
	"net/http"
	"slices"
	"strings"

	"golang.org/x/net/http/httpguts"

	"deltabox/golib/server/fleet"
	"deltabox/golib/server/web"
)

const (
	everywhere = "0.0.0.0/0"
	maxAllowed = 1024
)

type networkRequest struct {
	AllowOut, DenyOut    []string
	MaskRequestHost      string
	AllowPublicTraffic   bool
	ExposeLocalhostPorts bool  // they always are
	Internet             *bool `json:"allow_internet_access"`

	Rules, EgressProxy, DNSServers, HTTPSPorts json.RawMessage
}

// UnmarshalJSON refuses what it does not know, which may be a restriction that the client counts on.
func (n *networkRequest) UnmarshalJSON(text []byte) error {
	type plain networkRequest
	decoder := json.NewDecoder(bytes.NewReader(text))
	decoder.DisallowUnknownFields()
	return decoder.Decode((*plain)(n))
}

func (p *Plane) networkOf(asked networkRequest, internet *bool) (network fleet.Network, _ error) {
	network.HostMask, network.Restricted = asked.MaskRequestHost, isFalse(internet) || slices.Contains(asked.DenyOut, everywhere)
	hasNetwork := len(p.Fleet.Bounds(fleet.Wishes{}).Network) > 0
	switch {
	case !isEmpty(asked.Rules) || !isEmpty(asked.EgressProxy) || !isEmpty(asked.DNSServers) || !isEmpty(asked.HTTPSPorts):
		return network, web.Unsupported("a network's rules, egressProxy, dnsServers or httpsPorts")
	case asked.AllowPublicTraffic:
		return network, web.Unsupported("public traffic: a sandbox's ports always need its token")
	case len(asked.DenyOut) > 0 && !network.Restricted && hasNetwork:
		return network, web.Unsupported("denying a part of the network: deny " + everywhere + ", and list the rest in allowOut")
	case len(asked.AllowOut) > maxAllowed:
		return network, web.Fail(http.StatusBadRequest, "allowOut can have %d entries", maxAllowed)
	case !httpguts.ValidHostHeader(strings.ReplaceAll(network.HostMask, "${PORT}", "1")):
		return network, web.Fail(http.StatusBadRequest, "maskRequestHost is not a host")
	}
	if network.Restricted = network.Restricted && !slices.Contains(asked.AllowOut, everywhere); network.Restricted {
		network.Allowed = asked.AllowOut
	}
	return network, p.Fleet.CheckAllowed(slices.DeleteFunc(slices.Clone(asked.AllowOut), func(host string) bool { return host == everywhere }))
}

func (p *Plane) setNetwork(w http.ResponseWriter, r *http.Request, box *fleet.Sandbox) error {
	var asked networkRequest
	if err := web.Read(r, web.MaxJSON, &asked); err != nil {
		return err
	}
	network, err := p.networkOf(asked, asked.Internet)
	if err != nil {
		return err
	}
	return done(w, box.SetNetwork(r.Context(), network))
}
