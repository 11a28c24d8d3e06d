package machine

import (
	"slices"
	"strings"
	"testing"

	"deltabox/golib/fault"
)

func TestThisMachineRunsItsOwnProcesses(t *testing.T) {
	here, err := This()
	if err != nil || here.Check() != nil || !slices.Contains(here.features, "sse2") || here.model == "" {
		t.Fatalf("this machine is %v: %v", here, err)
	}
}

func TestOnlyAnUnsafeMoveIsRefused(t *testing.T) {
	from := Machine{vendor: "Some", model: "one", features: strings.Fields("sse2 xsave avx avx2 rtm rdseed mpx ospke")}
	for _, move := range []struct{ vendor, model, features, refusal string }{
		{"Some", "two", "sse2 xsave avx avx2 rtm rdseed mpx ospke sha_ni vaes", ""},
		{"Some", "two", "sse2 xsave avx avx2 rtm rdseed", ""},
		{"Some", "one", "sse2 xsave avx avx2", ""},
		{"Some", "two", "sse2 xsave avx avx2", "lacks rtm rdseed"},
		{"Some", "one", "sse2 xsave avx rtm rdseed", "lacks avx2"},
		{"Some", "two", "sse2 xsave avx avx2 rtm rdseed avx512f avx512bw", "registers of avx512f."},
		{"Another", "one", "sse2 xsave avx avx2 rtm rdseed mpx ospke", "Another"},
	} {
		err := from.checkMoveTo(Machine{vendor: move.vendor, model: move.model, features: strings.Fields(move.features), vdso: [32]byte{1}})
		named := fault.Is(err, fault.HostUnsupported) && strings.Contains(err.Error(), move.refusal) && strings.Contains(err.Error(), "processes=False")
		if move.refusal == "" && err != nil || move.refusal != "" && !named {
			t.Errorf("%v: got %v", move, err)
		}
	}
}
