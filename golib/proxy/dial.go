package proxy

import (
	"bufio"
	"cmp"
	"context"
	"crypto/tls"
	"encoding/base64"
	"errors"
	"fmt"
	"net"
	"net/http"
	"net/netip"
	"net/url"
	"slices"
	"time"
)

var dialer = net.Dialer{Timeout: 30 * time.Second}

// refusal is the rules' no.
type refusal string

func (r refusal) Error() string { return string(r) }

func targetOf(address *url.URL) (target, error) {
	port, err := parsePort(cmp.Or(address.Port(), map[string]string{"http": "80", "https": "443"}[address.Scheme]))
	if err != nil || address.Hostname() == "" {
		return target{}, refusal(fmt.Sprintf("%q is not an HTTP or HTTPS address", address))
	}
	return target{canonical(address.Hostname()), port}, nil
}

func ownAddresses() (own []netip.Addr) {
	all, _ := net.InterfaceAddrs()
	for _, address := range all {
		if prefix, err := netip.ParsePrefix(address.String()); err == nil {
			own = append(own, prefix.Addr())
		}
	}
	return own
}

// resolve gives the addresses of a target that the rules allow.
func (all rules) resolve(ctx context.Context, to target) ([]netip.Addr, error) {
	literal, err := netip.ParseAddr(to.host)
	addresses := []netip.Addr{literal}
	if err != nil && !all.mayResolve(to) {
		return nil, refusal(fmt.Sprintf("%s is not in this sandbox's network", to))
	} else if err != nil {
		if addresses, err = net.DefaultResolver.LookupNetIP(ctx, "ip", to.host); err != nil {
			return nil, err
		}
	}
	own, first := ownAddresses(), addresses[0].Unmap()
	if addresses = slices.DeleteFunc(addresses, func(address netip.Addr) bool { return !all.allow(to, address, own) }); len(addresses) == 0 {
		return nil, refusal(fmt.Sprintf("%s, at %s, is not in this sandbox's network: an address that is not public must be listed", to, first))
	}
	return addresses, nil
}

// dial connects to the very addresses that were judged, so that a second lookup cannot give others.
func (all rules) dial(ctx context.Context, _, address string) (net.Conn, error) {
	to, err := targetOf(&url.URL{Host: address})
	if err != nil {
		return nil, err
	}
	addresses, err := all.resolve(ctx, to)
	for _, allowed := range addresses {
		var conn net.Conn
		if conn, err = dialer.DialContext(ctx, "tcp", netip.AddrPortFrom(allowed.Unmap(), to.port).String()); err == nil {
			return conn, nil
		}
	}
	return nil, err
}

// screen judges a target that the host's own proxy will reach. Behind one, this machine may know no outside names.
func (all rules) screen(ctx context.Context, to target) error {
	_, err := all.resolve(ctx, to)
	if errors.As(err, new(*net.DNSError)) {
		return nil
	}
	return err
}

// tunnelThrough has the host's own proxy connect to a target.
func (w *way) tunnelThrough(ctx context.Context, upstream *url.URL, to target) (conn net.Conn, buffered *bufio.Reader, err error) {
	at, err := targetOf(upstream)
	if err != nil {
		return nil, nil, fmt.Errorf("the host's proxy is of a kind that cannot be used: %s", upstream.Scheme)
	}
	dial := dialer.DialContext
	if upstream.Scheme == "https" {
		dial = (&tls.Dialer{NetDialer: &dialer, Config: &tls.Config{RootCAs: w.roots}}).DialContext
	}
	if conn, err = dial(ctx, "tcp", at.String()); err != nil {
		return nil, nil, err
	}
	defer context.AfterFunc(ctx, func() { conn.Close() })()
	request := &http.Request{Method: http.MethodConnect, URL: &url.URL{Opaque: to.String()}, Host: to.String(), Header: http.Header{}}
	if user := upstream.User; user != nil {
		password, _ := user.Password()
		request.Header.Set("Proxy-Authorization", "Basic "+base64.StdEncoding.EncodeToString([]byte(user.Username()+":"+password)))
	}
	buffered = bufio.NewReader(conn)
	var reply *http.Response
	if err = request.Write(conn); err == nil {
		reply, err = http.ReadResponse(buffered, request)
	}
	if err == nil && reply.StatusCode != http.StatusOK {
		err = fmt.Errorf("the host's proxy answered %s", reply.Status)
	}
	if err != nil {
		conn.Close()
	}
	return conn, buffered, err
}
