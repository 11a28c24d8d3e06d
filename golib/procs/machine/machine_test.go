package machine

import (
	"slices"
	"strings"
	"testing"

	"deltabox/golib/fault"
)

func TestAnotherMachineIsRefusedByName(t *testing.T) {
	here, err := This()
	if err != nil || here.Check() != nil || !slices.Contains(here.features, "sse2") {
		t.Fatalf("this machine is %v: %v", here, err)
	}
	for named, change := range map[string]func(*Machine){
		"lacks avx9000": func(m *Machine) { m.features = append(m.features, "avx9000") },
		"lacked sse2": func(m *Machine) {
			m.features = slices.DeleteFunc(m.features, func(f string) bool { return f == "sse2" })
		},
		"Another": func(m *Machine) { m.vendor = "Another" },
		"vDSO":    func(m *Machine) { m.vdso[0]++ },
	} {
		other := here
		other.features = slices.Clone(here.features)
		change(&other)
		if err := other.Check(); !fault.Is(err, fault.HostUnsupported) || !strings.Contains(err.Error(), named) {
			t.Errorf("%s: got %v", named, err)
		}
	}
}
