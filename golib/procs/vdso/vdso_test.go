package vdso

import (
	"bytes"
	"encoding/binary"
	"maps"
	"testing"
)

func target(bridge []byte, at int) int {
	if bridge[at] != 0xe9 {
		return -1
	}
	return at + jumpSize + int(int32(binary.LittleEndian.Uint32(bridge[at+1:])))
}

func TestABridgeLeadsEachFunctionToItsNamesake(t *testing.T) {
	here, err := Here()
	if err != nil {
		t.Fatal(err)
	}
	old := &Image{Bytes: bytes.Repeat([]byte{0xcc}, 4096), functions: map[string]int{"__vdso_time": 100, "__vdso_getcpu": 200, "gone": 300}}
	for _, distance := range []int{1 << 20, -1 << 20} {
		bridge := old.Bridge(here.Image, distance)
		for _, name := range []string{"__vdso_time", "__vdso_getcpu"} {
			if got, want := target(bridge, old.functions[name]), distance+here.functions[name]; got != want || want == distance {
				t.Errorf("%s leads to %d, not %d", name, got, want)
			}
		}
		if !bytes.Equal(bridge[205:], old.Bytes[205:]) {
			t.Error("a function that this kernel lacks was changed")
		}
	}
}

func TestAThreadGoesOnOnlyFromAnEntryOrASystemCall(t *testing.T) {
	old := &Image{Bytes: make([]byte, 4096), functions: map[string]int{"f": 100}}
	copy(old.Bytes[150:], systemCall)
	for offset, want := range map[int]bool{100: true, 101: false, 120: false, 150: true, 152: true, 153: false} {
		if old.CanResumeAt(offset) != want {
			t.Errorf("at %d it is not %v", offset, want)
		}
	}
}

func TestTheFunctionsAreInferredFromTheLoadersPointers(t *testing.T) {
	const start, size = 0x7f0000001000, 8192
	data := func(words ...uint64) []byte {
		encoded, _ := binary.Append(nil, binary.LittleEndian, words)
		return encoded
	}
	decoy := data(start, 7, start+0x40, 0)
	image := Infer(append(decoy, data(start, 7, start+0x900, start+0x700, start+0x8d0, start+0xc00, start+0xba0, 0)...), start, size)
	want := map[string]int{"__vdso_clock_gettime": 0x900, "__vdso_gettimeofday": 0x700, "__vdso_time": 0x8d0, "__vdso_getcpu": 0xc00, "__vdso_clock_getres": 0xba0}
	if image == nil || !maps.Equal(image.functions, want) || image.CanResumeAt(size-3) {
		t.Errorf("got %v", image)
	}
	if Infer(decoy, start, size) != nil {
		t.Error("it inferred functions from other data")
	}
}
