package gateway

import (
	"fmt"
	"net/netip"
	"slices"
	"testing"

	dns "golang.org/x/net/dns/dnsmessage"

	"deltabox/golib/driver"
)

func TestEachNameKeepsAnAddressOfItsOwn(t *testing.T) {
	names := NewNames(nil)
	for i := range maxNames {
		if address, room := names.addressOf(fmt.Sprint(i, ".test")); !room || !standIns.Contains(address) || address == driver.NameServer.Addr() {
			t.Fatalf("name %d got %s", i, address)
		}
	}
	restored := NewNames(names.Save())
	for _, name := range names.Save() {
		address, _ := restored.addressOf(name.Host)
		if host, _ := restored.HostAt(netip.AddrFrom4(name.Address)); host != name.Host || address.As4() != name.Address {
			t.Fatalf("%v became %s and %s", name, host, address)
		}
	}
	if _, room := restored.addressOf("more.test"); room {
		t.Error("there is no limit")
	}
}

func TestForksDoNotShareLaterNames(t *testing.T) {
	source := NewNames(make([]Name, 0, 8))
	source.addressOf("first.test")
	one, other := NewNames(source.Save()), NewNames(source.Save())
	one.addressOf("one.test")
	other.addressOf("other.test")
	if got := one.Save(); len(got) != 2 || got[1].Host != "one.test" || len(source.Save()) != 1 {
		t.Errorf("got %v", got)
	}
}

func TestAPacketThatIsCutShortIsPassedOver(t *testing.T) {
	p := packet{from: netip.MustParseAddrPort("127.0.0.1:1"), to: netip.MustParseAddrPort("192.0.2.1:2")}
	whole := p.acceptance(driver.Handshake{Server: driver.Opening{WindowScale: 5}, SegmentSize: 1000})
	for size := range len(whole) + 1 {
		var h driver.Handshake
		parsed, ok := parsePacket(whole[:size:size])
		if ok {
			h, ok = parsed.handshake(0)
		}
		if ok && h.SegmentSize != 1000 || size == len(whole) && h.Client.WindowScale != 5 {
			t.Errorf("%d bytes gave %+v", size, h)
		}
	}
}

func TestOddQueriesDoNotReachTheProxy(t *testing.T) {
	g := &Gateway{Names: NewNames(nil)} // it has none
	question := func(name string, of dns.Type) []dns.Question {
		return []dns.Question{{Name: dns.MustNewName(name), Type: of, Class: dns.ClassINET}}
	}
	for _, c := range []struct {
		questions []dns.Question
		want      dns.RCode
	}{
		{nil, dns.RCodeFormatError},
		{slices.Repeat(question("a.test.", dns.TypeA), 2), dns.RCodeFormatError},
		{question("a.test.", dns.TypeNS), dns.RCodeNotImplemented},
		{question("a b\r\n.test.", dns.TypeA), dns.RCodeNameError},
		{question("*.test.", dns.TypeA), dns.RCodeNameError},
		{question("192.0.2.1.", dns.TypeA), dns.RCodeNameError},
		{question("1.2.0.192.in-addr.arpa.", dns.TypePTR), dns.RCodeNameError},
	} {
		query, _ := (&dns.Message{Questions: c.questions}).Pack()
		var reply dns.Message
		if err := reply.Unpack(g.answer(t.Context(), query, udpAnswerSize)); err != nil || reply.RCode != c.want {
			t.Errorf("%v got %v, %v", c.questions, reply.RCode, err)
		}
	}
}
