package shim

import (
	"bytes"
	"crypto/sha256"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"testing"
)

func TestTheCodeIsMadeFromItsSource(t *testing.T) {
	names, _ := filepath.Glob("src/*")
	var sums string
	for _, name := range names {
		text, err := os.ReadFile(name)
		if err != nil {
			t.Fatal(err)
		}
		sums += fmt.Sprintf("%x  ./%s\n", sha256.Sum256(text), filepath.Base(name))
	}
	if noted, _ := os.ReadFile("code.sum"); string(noted) != sums {
		t.Error("the shim's source has changed: run go generate ./golib/files/shim")
	}
}

func TestTheFixedAddressesHold(t *testing.T) {
	at := func(address int) []byte { return Code()[address-CodeAddress:] }
	for name, holds := range map[string]bool{
		"own call":     bytes.HasPrefix(at(OwnCallAddress-len(syscallCode)), syscallCode),
		"guard":        bytes.HasPrefix(at(guard), []byte{0x4c, 0x39, 0x1c, 0x25}),
		"guarded call": bytes.HasPrefix(at(guardedCall), syscallCode),
		"bootstrap":    bytes.Contains(compiled[bootstrapStart:bootstrapEnd-8], []byte(Path+"\x00")),
	} {
		if !holds {
			t.Errorf("the %s has moved", name)
		}
	}
}

func TestOnlyWholeInstructionsAreTakenForSites(t *testing.T) {
	padded := func(code ...byte) []byte {
		return slices.Concat(bytes.Repeat([]byte{0x90}, lead), code, syscallCode, bytes.Repeat([]byte{0x90}, trail))
	}
	for _, c := range []struct {
		what string
		code []byte
		want int
	}{
		{"mov $stat, %eax", padded(0xb8, 4, 0, 0, 0), 1},
		{"mov $4, %r8d, as before a setsockopt", padded(0x41, 0xb8, 4, 0, 0, 0), 0},
		{"mov $read, %eax", padded(0xb8, 0, 0, 0, 0), 0},
		{"syscall(3)", padded(genericLeads[0]...), 1},
		{"Go, in a library", padded(goLead...), 0},
		{"nothing", nil, 0},
	} {
		if got := findSites(c.code, true); len(got) != c.want {
			t.Errorf("%s: %v", c.what, got)
		}
	}
	if got := findSites(slices.Concat(padded(0xb8, 4, 0, 0, 0), padded(goLead...), padded(goLead...)), false); len(got) != 1 || !got[0].inGo {
		t.Errorf("a Go program has %v", got)
	}
}

func TestAnEarlierShimStaysForItsThreadsAndLosesItsEntry(t *testing.T) {
	earlier := bytes.Repeat([]byte{0xcc}, CodeEnd-CodeAddress)
	code, rulesStart := CodeFor(earlier), rulesAddress-CodeAddress
	if !bytes.Equal(code[bootstrapEnd:rulesStart], earlier[bootstrapEnd:rulesStart]) {
		t.Error("its code has gone")
	}
	if !bytes.Equal(code[:bootstrapEnd], Code()[:bootstrapEnd]) || !bytes.Equal(code[rulesStart:], Code()[rulesStart:]) {
		t.Error("today's shim is not whole")
	}
	if !bytes.Equal(CodeFor(code), code) || !bytes.Equal(CodeFor(nil), Code()) {
		t.Error("a shim that needs no change has one")
	}
}
