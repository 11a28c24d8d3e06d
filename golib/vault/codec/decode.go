package codec

import (
	"encoding/binary"
	"reflect"

	"deltabox/golib/fault"
)

// A zero struct takes one byte, however large. These bound the memory that a short input can claim.
const (
	allowance    = 16 << 20
	bytesPerByte = 64
)

type decoder struct {
	*Schema
	data     []byte
	names    []string
	pointers []reflect.Value
	fields   map[reflect.Type]map[string]int
	room     int
	depth    int
	err      error // the first; after it every read gives zero
}

// Decode fills the zero value that a pointer leads to. Malformed data gives fault.CorruptCheckpoint.
func (s *Schema) Decode(data []byte, pointer any) error {
	d := &decoder{Schema: s, data: data, fields: map[reflect.Type]map[string]int{}, room: allowance + bytesPerByte*len(data)}
	d.value(reflect.ValueOf(pointer).Elem())
	d.require(len(d.data) == 0, "bytes after its end")
	return d.err
}

func (d *decoder) fail(err error) {
	if d.err == nil {
		d.err, d.data = err, nil
	}
}

func (d *decoder) require(holds bool, otherwise string) bool {
	if !holds && d.err == nil {
		d.fail(fault.New(fault.CorruptCheckpoint, "a stored record is damaged: it has %s", otherwise))
	}
	return d.err == nil
}

func (d *decoder) number() uint64 {
	number, size := binary.Uvarint(d.data)
	if !d.require(size > 0, "a number that is cut short") {
		return 0
	}
	d.data = d.data[size:]
	return number
}

// length reads a count of things that each take at least a byte here, and size bytes in memory.
func (d *decoder) length(size uintptr) int {
	count := d.number()
	if !d.require(count <= uint64(len(d.data)), "a list that is cut short") || !d.claim(int(count)*int(size)) {
		return 0
	}
	return int(count)
}

func (d *decoder) claim(size int) bool {
	d.room -= size
	return d.require(d.room >= 0, "far more contents than its size allows")
}

func (d *decoder) bytes() []byte {
	size := d.length(1)
	taken := d.data[:size]
	d.data = d.data[size:]
	return taken
}

// name is empty at the end of a struct, and for a nil interface.
func (d *decoder) name() string {
	number := d.number()
	if number == uint64(len(d.names))+1 {
		d.names = append(d.names, string(d.bytes()))
	}
	if number == 0 || !d.require(number <= uint64(len(d.names)), "an unknown name") {
		return ""
	}
	return d.names[number-1]
}

func (d *decoder) fresh(t reflect.Type) reflect.Value {
	v := reflect.New(t).Elem()
	if d.claim(int(t.Size())) {
		d.value(v)
	}
	return v
}

func (d *decoder) value(v reflect.Value) {
	d.depth++
	defer func() { d.depth-- }()
	if !d.require(d.depth <= maxDepth, "values that are nested too deeply") {
		return
	}
	if converted, is := d.conversions[v.Type()]; is {
		d.convert(v, converted)
		return
	}
	switch kind := v.Kind(); {
	case v.CanInt():
		zigzag := d.number()
		number := int64(zigzag>>1) ^ -int64(zigzag&1)
		d.require(!v.OverflowInt(number), "a number that is too large")
		v.SetInt(number)
	case v.CanUint():
		number := d.number()
		d.require(!v.OverflowUint(number), "a number that is too large")
		v.SetUint(number)
	case kind == reflect.Bool:
		v.SetBool(d.number() != 0)
	case kind == reflect.String:
		v.SetString(string(d.bytes()))
	case kind == reflect.Slice || kind == reflect.Array:
		d.sequence(v)
	case kind == reflect.Map:
		v.Set(reflect.MakeMap(v.Type()))
		for count := d.length(1); count > 0 && d.err == nil; count-- {
			v.SetMapIndex(d.fresh(v.Type().Key()), d.fresh(v.Type().Elem()))
		}
	case kind == reflect.Struct:
		d.structure(v)
	case kind == reflect.Pointer:
		d.pointer(v)
	case kind == reflect.Interface:
		d.variant(v)
	default:
		d.require(false, "a "+v.Type().String())
	}
}

func (d *decoder) convert(v reflect.Value, converted conversion) {
	if stored := d.fresh(converted.stored); d.err == nil {
		if live, err := converted.revive(stored); err != nil {
			d.fail(err)
		} else {
			v.Set(live)
		}
	}
}

func (d *decoder) sequence(v reflect.Value) {
	count := d.length(v.Type().Elem().Size())
	if v.Kind() == reflect.Slice {
		v.Set(reflect.MakeSlice(v.Type(), count, count))
	}
	if !d.require(count == v.Len(), "an array of the wrong length") {
		return
	}
	if v.Type().Elem().Kind() == reflect.Uint8 {
		d.data = d.data[copy(v.Bytes(), d.data):]
		return
	}
	for i := 0; i < count && d.err == nil; i++ {
		d.value(v.Index(i))
	}
}

func (d *decoder) structure(v reflect.Value) {
	fields := d.fields[v.Type()]
	if fields == nil {
		names, err := storedNames(v.Type())
		if err != nil {
			d.fail(err)
			return
		}
		fields = map[string]int{}
		for i, name := range names {
			fields[name] = i
		}
		d.fields[v.Type()] = fields
	}
	for name := d.name(); name != ""; name = d.name() {
		index, known := fields[name]
		if !known {
			d.fail(newer(v.Type().String() + "." + name))
			return
		}
		d.value(open(v, index))
	}
}

func newer(what string) error {
	return fault.New(fault.HostUnsupported, "the checkpoint holds %q, which only a newer DeltaBox knows: upgrade", what)
}

func (d *decoder) pointer(v reflect.Value) {
	switch tag := d.number(); {
	case tag == nilPointer:
	case tag == newPointer:
		if d.claim(int(v.Type().Elem().Size())) {
			made := reflect.New(v.Type().Elem())
			v.Set(made)
			d.pointers = append(d.pointers, made)
			d.value(made.Elem())
		}
	case d.require(tag-firstEarlier < uint64(len(d.pointers)) && d.pointers[tag-firstEarlier].Type() == v.Type(), "a stray pointer"):
		v.Set(d.pointers[tag-firstEarlier])
	}
}

func (d *decoder) variant(v reflect.Value) {
	switch name := d.name(); {
	case name == "":
	case d.variants[name] == nil:
		d.fail(newer(name))
	case d.require(d.variants[name].Implements(v.Type()), "a "+name+" in the wrong place"):
		v.Set(d.fresh(d.variants[name]))
	}
}
