package shim

import (
	"bytes"
	"slices"
	"testing"

	"deltabox/golib/procs/vdso"
)

func TestTheVDSOsCallIsFoundInAnyOrderOfItsLoads(t *testing.T) {
	number := []byte{0xb8, 0xe4, 0, 0, 0}
	for _, c := range []struct {
		what    string
		between []byte
		want    int
	}{
		{"nothing", nil, 2},
		{"mov %r10d, %edi", []byte{0x44, 0x89, 0xd7}, 2},
		{"movslq %edi, %rdi; mov -48(%rbp), %rsi", []byte{0x48, 0x63, 0xff, 0x48, 0x8b, 0x75, 0xd0}, 2},
		{"a load from beside the code", []byte{0x48, 0x8b, 0x35, 1, 0, 0, 0}, 0},
		{"a branch", []byte{0x74, 0x02}, 0},
	} {
		loads := slices.Concat(number, c.between)
		patches := patchesFor(slices.Concat(loads, syscallCode, loads, syscallCode, make([]byte, pageSize)))
		if len(patches) != c.want {
			t.Errorf("with %s between, there are %d patches", c.what, len(patches))
		}
		for _, patch := range patches {
			if !bytes.HasPrefix(patch.trampoline.code, loads) || len(patch.trampoline.code) != len(loads)+enterSize {
				t.Errorf("with %s between, the trampoline is % x", c.what, patch.trampoline.code)
			}
		}
	}
}

func TestThisKernelsVDSOIsPatchedEvenWithNoPadding(t *testing.T) {
	here, err := vdso.Here()
	if err != nil {
		t.Fatal(err)
	}
	full := slices.Clone(here.Bytes)
	full[len(full)-1] = 1
	if len(vdsoPatches()) == 0 || len(patchesFor(full)) == 0 {
		t.Errorf("it has %d patches, and %d with no padding", len(vdsoPatches()), len(patchesFor(full)))
	}
}
