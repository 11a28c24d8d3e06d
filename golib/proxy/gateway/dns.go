package gateway

import (
	"context"
	"encoding/json"
	"fmt"
	"io"
	"math"
	"net"
	"net/http"
	"net/netip"
	"slices"
	"strings"
	"time"

	dns "golang.org/x/net/dns/dnsmessage"

	"deltabox/golib/proxy"
)

const (
	udpAnswerSize = 512
	// answerLife is in seconds. An address lasts for ever, but the other records are the real ones.
	answerLife = 60
	// streamPatience is how long a connection to the name server may be idle.
	streamPatience = 10 * time.Second
)

// answerStream serves DNS over TCP, and closes the connection.
func (g *Gateway) answerStream(ctx context.Context, conn net.Conn) {
	defer conn.Close()
	defer context.AfterFunc(ctx, func() { conn.Close() })()
	for {
		var size [2]byte
		_ = conn.SetDeadline(time.Now().Add(streamPatience))
		if _, err := io.ReadFull(conn, size[:]); err != nil {
			return
		}
		query := make([]byte, bigEndian.Uint16(size[:]))
		if _, err := io.ReadFull(conn, query); err != nil {
			return
		}
		answer := g.answer(ctx, query, math.MaxUint16)
		if answer == nil {
			return
		}
		_ = conn.SetDeadline(time.Now().Add(streamPatience))
		_, _ = conn.Write(append(bigEndian.AppendUint16(nil, uint16(len(answer))), answer...)) // a failure shows in the reading
	}
}

// answer gives nil for what is not a query.
func (g *Gateway) answer(ctx context.Context, query []byte, room int) []byte {
	var parser dns.Parser
	header, err := parser.Start(query)
	if err != nil || header.Response {
		return nil
	}
	reply := dns.Message{Header: dns.Header{
		ID: header.ID, OpCode: header.OpCode, Response: true, RecursionDesired: header.RecursionDesired, RecursionAvailable: true,
	}}
	switch questions, err := parser.AllQuestions(); {
	case err != nil || len(questions) != 1:
		reply.RCode = dns.RCodeFormatError
	case header.OpCode != 0 || questions[0].Class != dns.ClassINET:
		reply.Questions, reply.RCode = questions, dns.RCodeNotImplemented
	default:
		var records []dns.ResourceBody
		reply.Questions = questions
		records, reply.RCode = g.lookUp(ctx, strings.TrimSuffix(strings.ToLower(questions[0].Name.String()), "."), questions[0].Type)
		for _, body := range records {
			reply.Answers = append(reply.Answers, dns.Resource{Header: dns.ResourceHeader{Name: questions[0].Name, Class: dns.ClassINET, TTL: answerLife}, Body: body})
		}
	}
	packed, err := reply.Pack()
	if err != nil || len(packed) > room {
		if reply.Answers, reply.Truncated = nil, err == nil; err != nil {
			reply.RCode = dns.RCodeServerFailure
		}
		packed, _ = reply.Pack()
	}
	return packed
}

// kinds is the types of record that the proxy is asked for. A name has no IPv6 address inside, and no hints for HTTPS,
// which would have real addresses.
var kinds = map[dns.Type]string{
	dns.TypeA: "", dns.TypeAAAA: "", dns.TypeCNAME: "", dns.TypeHTTPS: "", dns.TypeSVCB: "", dns.TypeALL: "",
	dns.TypeMX: "MX", dns.TypeSRV: "SRV", dns.TypeTXT: "TXT",
}

func (g *Gateway) lookUp(ctx context.Context, host string, of dns.Type) ([]dns.ResourceBody, dns.RCode) {
	kind, served := kinds[of]
	switch {
	case of == dns.TypePTR:
		return g.lookUpAddress(host)
	case !proxy.IsName(host):
		return nil, dns.RCodeNameError
	case !served:
		return nil, dns.RCodeNotImplemented
	}
	found, code := g.askForRecords(ctx, host, kind)
	if code != dns.RCodeSuccess || of != dns.TypeA && of != dns.TypeALL {
		return bodiesOf(found), code
	}
	address, room := g.Names.addressOf(host)
	if !room {
		g.Report(fmt.Errorf("a sandbox can look up only %d different names", maxNames))
		return nil, dns.RCodeServerFailure
	}
	return []dns.ResourceBody{&dns.AResource{A: address.As4()}}, code
}

// askForRecords says that a name which is not allowed does not exist. On any other answer, programs would try again.
func (g *Gateway) askForRecords(ctx context.Context, host, kind string) (found proxy.Records, _ dns.RCode) {
	reply, end, err := g.ask(ctx, proxy.MethodLookUp, "http://"+host+"/"+kind)
	defer end.Conn.Close()
	switch {
	case err != nil:
	case reply.StatusCode == http.StatusForbidden, reply.StatusCode == http.StatusNotFound:
		return found, dns.RCodeNameError
	case reply.StatusCode == http.StatusOK && json.NewDecoder(reply.Body).Decode(&found) == nil:
		return found, dns.RCodeSuccess
	}
	return proxy.Records{}, dns.RCodeServerFailure
}

func bodiesOf(found proxy.Records) (bodies []dns.ResourceBody) {
	for _, mx := range found.MX {
		bodies = append(bodies, &dns.MXResource{Pref: mx.Pref, MX: nameOf(mx.Host)})
	}
	for _, srv := range found.SRV {
		bodies = append(bodies, &dns.SRVResource{Priority: srv.Priority, Weight: srv.Weight, Port: srv.Port, Target: nameOf(srv.Target)})
	}
	for _, text := range found.TXT {
		body := &dns.TXTResource{}
		for ; len(text) > math.MaxUint8; text = text[math.MaxUint8:] {
			body.TXT = append(body.TXT, string(text[:math.MaxUint8]))
		}
		body.TXT = append(body.TXT, string(text))
		bodies = append(bodies, body)
	}
	return bodies
}

// nameOf gives, for one that is too long, a name that Pack refuses.
func nameOf(host string) dns.Name {
	name, _ := dns.NewName(strings.TrimSuffix(host, ".") + ".")
	return name
}

// lookUpAddress knows only the addresses that stand for names, and asks nobody.
func (g *Gateway) lookUpAddress(reversed string) ([]dns.ResourceBody, dns.RCode) {
	parts := strings.Split(strings.TrimSuffix(reversed, ".in-addr.arpa"), ".")
	slices.Reverse(parts)
	address, _ := netip.ParseAddr(strings.Join(parts, "."))
	if host, found := g.Names.HostAt(address); found {
		return []dns.ResourceBody{&dns.PTRResource{PTR: nameOf(host)}}, dns.RCodeSuccess
	}
	return nil, dns.RCodeNameError
}
