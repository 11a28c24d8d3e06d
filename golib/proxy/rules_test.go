package proxy

import (
	"net/netip"
	"strings"
	"testing"

	"deltabox/golib/fault"
)

// These are decisions alone: nothing is looked up, and nothing is connected to.
func TestWhatAListAllows(t *testing.T) {
	own := []netip.Addr{netip.MustParseAddr("203.0.113.9")}
	for _, c := range []struct {
		list, host, addresses string
		allowed               bool
	}{
		{"*", "example.org", "203.0.113.1 2001:db8::1", true},
		{"*", "example.org", "127.0.0.1 127.9.9.9 ::1 0.0.0.0 :: 0.1.2.3 10.1.2.3 172.16.0.1 192.168.1.1 100.64.0.1 fd12::1", false},
		{"*", "example.org", "169.254.1.1 fe80::1%eth0 ::ffff:127.0.0.1 ::ffff:10.0.0.1 64:ff9b::7f00:1 2002:7f00:1:: ::127.0.0.1", false},
		{"*", "example.org", "224.0.0.1 255.255.255.255 203.0.113.9", false},
		{"Example.org.", "example.org", "203.0.113.1 10.1.2.3 127.0.0.1", true},
		{"example.org", "example.org", "169.254.1.1 0.0.0.0 fd00:ec2::1", false},
		{"example.org", "evil-example.org", "203.0.113.1", false},
		{"example.org", "www.example.org", "203.0.113.1", false},
		{"*.example.org", "a.b.example.org", "203.0.113.1", true},
		{"*.example.org", "a.example.org", "10.1.2.3", false},
		{"*.example.org", "evilexample.org", "203.0.113.1", false},
		{"example.org:443", "example.org", "203.0.113.1", true},
		{"example.org:80 127.0.0.1:80", "example.org", "203.0.113.1 127.0.0.1", false},
		{"* 10.1.0.0/16 [::1]:443 169.254.1.1", "example.org", "10.1.2.3 ::1 169.254.1.1 ::ffff:10.1.0.1", true},
		{"10.1.0.0/16", "10.2.0.1", "10.2.0.1", false},
	} {
		all, err := parseRules(strings.Fields(c.list))
		if err != nil {
			t.Fatal(err)
		}
		for _, address := range strings.Fields(c.addresses) {
			if all.allow(target{c.host, 443}, netip.MustParseAddr(address), own) != c.allowed {
				t.Errorf("under %q, %s at %s should give %v", c.list, c.host, address, c.allowed)
			}
		}
	}
}

func TestNarrowingNeverAllowsMore(t *testing.T) {
	for _, c := range []struct {
		list, only, host, address string
		allowed                   bool
	}{
		{"*", "example.org", "example.org", "203.0.113.1", true},
		{"*", "example.org", "example.org", "10.1.2.3", false}, // which that entry would allow by itself
		{"*", "example.org", "example.com", "203.0.113.1", false},
		{"*", "10.0.0.0/8", "10.1.2.3", "10.1.2.3", false},
		{"*", "203.0.113.0/24", "203.0.113.1", "203.0.113.1", true},
		{"example.org", "*.org", "example.org", "10.1.2.3", true},
		{"example.org", "*.org", "other.org", "203.0.113.1", false},
		{"example.org", "example.org:80", "example.org", "203.0.113.1", false},
		{"10.1.0.0/16", "10.0.0.0/8", "10.2.0.1", "10.2.0.1", false},
	} {
		p, err := New([]string{c.list}, nil)
		if err == nil {
			err = p.Narrow([]string{c.only})
		}
		if err != nil || p.way.rules.allow(target{c.host, 443}, netip.MustParseAddr(c.address), nil) != c.allowed {
			t.Errorf("under %q narrowed to %q, %s at %s should give %v: %v", c.list, c.only, c.host, c.address, c.allowed, err)
		}
	}
}

func TestANameThatNarrowingLeavesOutIsNotLookedUp(t *testing.T) {
	p, _ := New([]string{"*.example.org"}, nil)
	if err := p.Narrow([]string{"example.com"}); !fault.Is(err, fault.InvalidArgument) {
		t.Errorf("a host outside the rules gave %v", err)
	}
	if err := p.Narrow([]string{"a.example.org"}); err != nil || !p.way.rules.knows("a.example.org") ||
		p.way.rules.knows("b.example.org") || p.way.rules.mayResolve(target{"b.example.org", 443}) {
		t.Errorf("only a.example.org should be known: %v", err)
	}
}

func TestWhatIsNoHost(t *testing.T) {
	for _, text := range []string{"", "https://example.org", "example.org/simple", "a b", "ex*mple.org", "example.org:0", "example.org:x"} {
		if _, err := parseRule(text); !fault.Is(err, fault.InvalidArgument) {
			t.Errorf("%q gave %v", text, err)
		}
	}
}
