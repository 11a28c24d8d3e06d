package proxy

import (
	"net"
	"net/netip"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"deltabox/golib/fault"
)

// rule is one entry of the allowed hosts: a name, a pattern of names, or a range of addresses.
type rule struct {
	name      string // "*" is every public host, and "*.example.org" every one under that name
	addresses netip.Prefix
	port      uint16 // zero is any
	only      rules  // if there are any, a target must match one of these too
}

type rules []rule

var hostName = regexp.MustCompile(`^(\*|(\*\.)?[a-z0-9_-]+(\.[a-z0-9_-]+)*)$`)

func canonical(host string) string { return strings.TrimSuffix(strings.ToLower(host), ".") }

func parseRule(text string) (r rule, err error) {
	host := text
	if name, port, splitErr := net.SplitHostPort(text); splitErr == nil {
		host = name
		r.port, err = parsePort(port)
	}
	host = canonical(strings.Trim(host, "[]"))
	if address, notOne := netip.ParseAddr(host); notOne == nil {
		r.addresses = netip.PrefixFrom(address.Unmap(), address.Unmap().BitLen())
	} else if r.addresses, notOne = netip.ParsePrefix(host); notOne != nil {
		r.name = host
	}
	if err != nil || !r.addresses.IsValid() && !hostName.MatchString(host) {
		return r, fault.New(fault.InvalidArgument,
			`%q is not a host to allow: give one like "pypi.org", "*.github.com", "10.1.0.0/16" or "127.0.0.1:8080"`, text)
	}
	return r, nil
}

func parseRules(hosts []string) (all rules, _ error) {
	for _, text := range hosts {
		r, err := parseRule(text)
		if err != nil {
			return nil, err
		}
		all = append(all, r)
	}
	return all, nil
}

func parsePort(text string) (uint16, error) {
	port, err := strconv.ParseUint(text, 10, 16)
	if err == nil && port == 0 {
		err = strconv.ErrRange
	}
	return uint16(port), err
}

// target is where a sandbox asks to go.
type target struct {
	host string // canonical
	port uint16
}

func (t target) String() string { return net.JoinHostPort(t.host, strconv.Itoa(int(t.port))) }

func (all rules) any(to target, matches func(rule) bool) bool {
	return slices.ContainsFunc(all, func(r rule) bool { return (r.port == 0 || r.port == to.port) && matches(r) && r.leaves(to) })
}

func (r rule) leaves(to target) bool {
	literal, _ := netip.ParseAddr(to.host)
	return len(r.only) == 0 || r.only.any(to, func(o rule) bool { return o.covers(to.host) || o.addresses.Contains(literal.Unmap()) })
}

// knows reports a name that the rules allow on some port.
func (all rules) knows(host string) bool {
	return slices.ContainsFunc(all, func(r rule) bool { return r.covers(host) && (len(r.only) == 0 || r.only.knows(host)) })
}

// overlaps reports that some target may match both.
func (r rule) overlaps(other rule) bool {
	return (r.port == 0 || other.port == 0 || r.port == other.port) &&
		(r.name != "" && (r.covers(other.name) || other.covers(r.name)) || other.name == "*" || r.addresses.Overlaps(other.addresses))
}

// list reports a target that has an entry of its own, as against a pattern or a range.
func (all rules) list(to target) bool {
	own, err := parseRule(to.String())
	return err == nil && all.any(to, func(r rule) bool { return r.name == own.name && r.addresses == own.addresses })
}

// mayResolve keeps a name that is not allowed from being looked up, which would itself carry data out.
func (all rules) mayResolve(to target) bool {
	return all.any(to, func(r rule) bool { return r.covers(to.host) })
}

func (r rule) covers(host string) bool {
	suffix, isPattern := strings.CutPrefix(r.name, "*")
	return r.name == host || isPattern && strings.HasSuffix(host, suffix)
}

// allow judges one address of a target. own has this machine's addresses.
func (all rules) allow(to target, address netip.Addr, own []netip.Addr) bool {
	address = address.Unmap().WithZone("")
	switch {
	case all.any(to, func(r rule) bool { return r.addresses.Contains(address) }):
		return true
	case !address.IsGlobalUnicast() && !address.IsLoopback(), within(address, metadata):
		return false
	case address.IsLoopback(), address.IsPrivate(), within(address, internal), slices.Contains(own, address):
		return all.any(to, func(r rule) bool { return r.name == to.host })
	default:
		return all.mayResolve(to)
	}
}

var (
	// metadata is the clouds' services of credentials that are not link-local.
	metadata = []string{"fd00:ec2::/32", "fd20:ce::254/128", "100.100.100.200/32", "168.63.129.16/32", "192.0.0.0/24"}
	// internal is what is no more public than the private ranges, and the IPv6 ranges that can hold any IPv4 address.
	internal = []string{
		"0.0.0.0/8", "100.64.0.0/10", "198.18.0.0/15", "240.0.0.0/4",
		"::/96", "64:ff9b::/96", "64:ff9b:1::/48", "2001::/32", "2002::/16", "fec0::/10",
	}
)

func within(address netip.Addr, ranges []string) bool {
	return slices.ContainsFunc(ranges, func(text string) bool { return netip.MustParsePrefix(text).Contains(address) })
}
