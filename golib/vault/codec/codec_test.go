package codec_test

import (
	"errors"
	"math/rand/v2"
	"reflect"
	"slices"
	"testing"
	"unsafe"

	"deltabox/golib/fault"
	"deltabox/golib/vault/codec"
)

type shape interface{ sides() int }

type square struct {
	side int8 `stored:"side"`
}

type polygon []*node

func (*square) sides() int   { return 4 }
func (p polygon) sides() int { return len(p) }

type node struct {
	name     string           `stored:"name"`
	raw      []byte           `stored:"raw"`
	fixed    [3]uint16        `stored:"fixed"`
	on       bool             `stored:"on"`
	next     *node            `stored:"next"`
	shapes   []shape          `stored:"shapes"`
	byName   map[string]int64 `stored:"byName"`
	callback func()           `stored:"-"`
}

func schema() *codec.Schema {
	s := &codec.Schema{}
	s.Allow(map[string]any{"square": &square{}, "polygon": polygon{}})
	return s
}

func sample() *node {
	ring := &node{name: "ring\xff", raw: []byte{0, 1}, fixed: [3]uint16{1, 0, 65535}, byName: map[string]int64{"a": -1 << 63}}
	ring.next = &node{on: true, next: ring}
	return &node{next: ring, shapes: []shape{&square{-3}, nil, polygon{ring, nil, ring.next}}}
}

func encoded(t testing.TB) []byte {
	data, err := schema().Encode(sample())
	if err != nil {
		t.Fatal(err)
	}
	return data
}

func TestValuesComeBackWithTheirSharing(t *testing.T) {
	var got node
	if err := schema().Decode(encoded(t), &got); err != nil || !reflect.DeepEqual(&got, sample()) {
		t.Fatalf("got %+v, %v", got, err)
	}
	if corners, _ := got.shapes[2].(polygon); corners[0] != got.next || got.next.next.next != got.next {
		t.Fatal("a shared pointer came back as two")
	}
}

func TestBlankFieldsKeepTheKernelsData(t *testing.T) {
	type status struct {
		inner struct {
			_ [8]int64 `stored:"0"`
		} `stored:"inner"`
	}
	words := func(s *status) *[8]int64 { return (*[8]int64)(unsafe.Pointer(s)) }
	var given, got status
	words(&given)[3] = 7
	data, err := schema().Encode(&given)
	if err = errors.Join(err, schema().Decode(data, &got)); err != nil || *words(&got) != *words(&given) {
		t.Fatalf("got %v for %v: %v", words(&got), given.inner, err)
	}
}

func TestGosNamesAreNoPartOfTheFormat(t *testing.T) {
	type renamed struct {
		width int8 `stored:"side"`
	}
	var got renamed
	data, err := schema().Encode(&square{5})
	if err = errors.Join(err, schema().Decode(data, &got)); err != nil || got.width != 5 {
		t.Fatalf("got %v, %v", got, err)
	}
	if _, err := schema().Encode(&struct{ side int8 }{5}); err == nil {
		t.Error("a field with no stored name was stored")
	}
}

func TestWhatIsUnknownIsRefused(t *testing.T) {
	if _, err := new(codec.Schema).Encode(sample()); err == nil {
		t.Error("a type that is not allowed was stored")
	}
	if _, err := schema().Encode(&node{callback: func() {}}); err != nil {
		t.Errorf("a field that is not stored gave %v", err)
	}
	var older struct {
		name string `stored:"name"`
	}
	if err := schema().Decode(encoded(t), &older); !fault.Is(err, fault.HostUnsupported) || older.name != "" {
		t.Errorf("a field from a newer version gave %v", err)
	}
}

func TestEveryTruncationIsAnError(t *testing.T) {
	data := encoded(t)
	for size := range data {
		if err := schema().Decode(data[:size], &node{}); !fault.Is(err, fault.CorruptCheckpoint) {
			t.Fatalf("%d of %d bytes gave %v", size, len(data), err)
		}
	}
}

func TestAShortInputCannotClaimMuchMemory(t *testing.T) {
	data := append([]byte{0xff, 0xff, 0x03}, make([]byte, 0xffff)...)
	var huge []struct {
		padding [1 << 20]byte `stored:"padding"`
	}
	if err := schema().Decode(data, &huge); !fault.Is(err, fault.CorruptCheckpoint) || len(huge) > 0 && huge[0].padding[0] == 0 {
		t.Fatalf("got %d elements and %v", len(huge), err)
	}
}

// FuzzDecode runs its seeded mutations with the other tests. go test -fuzz goes on from them.
func FuzzDecode(f *testing.F) {
	random, whole := rand.New(rand.NewPCG(1, 1)), encoded(f)
	for range 3000 {
		data := slices.Clone(whole)
		for range 1 + random.IntN(3) {
			data[random.IntN(len(data))] = byte(random.IntN(8) * random.IntN(37))
		}
		f.Add(data)
	}
	f.Fuzz(func(t *testing.T, data []byte) {
		var got node
		err := schema().Decode(data, &got)
		if err == nil {
			_, err = schema().Encode(&got)
		}
		if err != nil && !fault.Is(err, fault.CorruptCheckpoint) && !fault.Is(err, fault.HostUnsupported) {
			t.Fatal(err)
		}
	})
}
