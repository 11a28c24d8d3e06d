package codec

import (
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"reflect"
	"unsafe"
)

// What a pointer starts with. From firstEarlier on, it is the number of one that came before.
const (
	nilPointer = iota
	newPointer
	firstEarlier
)

type encoder struct {
	*Schema
	data     []byte
	names    map[string]int
	pointers map[any]int
	depth    int
}

// Encode stores what a pointer leads to.
func (s *Schema) Encode(pointer any) ([]byte, error) {
	e := &encoder{Schema: s, names: map[string]int{}, pointers: map[any]int{}}
	err := e.value(reflect.ValueOf(pointer).Elem())
	return e.data, err
}

func (e *encoder) number(n int) { e.data = binary.AppendUvarint(e.data, uint64(n)) }

func (e *encoder) text(text string) {
	e.number(len(text))
	e.data = append(e.data, text...)
}

// name writes a number from 1, followed by the text the first time.
func (e *encoder) name(name string) {
	if number, known := e.names[name]; known {
		e.number(number)
		return
	}
	e.names[name] = len(e.names) + 1
	e.number(len(e.names))
	e.text(name)
}

// value needs an addressable v.
func (e *encoder) value(v reflect.Value) error {
	if e.depth++; e.depth > maxDepth {
		return errors.New("the state is nested too deeply to be stored")
	}
	defer func() { e.depth-- }()
	if converted, is := e.conversions[v.Type()]; is {
		stored, err := converted.store(v)
		if err != nil {
			return err
		}
		return e.value(stored)
	}
	switch kind := v.Kind(); {
	case v.CanInt():
		e.data = binary.AppendVarint(e.data, v.Int())
	case v.CanUint():
		e.data = binary.AppendUvarint(e.data, v.Uint())
	case kind == reflect.Bool && v.Bool():
		e.number(1)
	case kind == reflect.Bool:
		e.number(0)
	case kind == reflect.String:
		e.text(v.String())
	case kind == reflect.Slice || kind == reflect.Array:
		return e.sequence(v)
	case kind == reflect.Map:
		return e.mapping(v)
	case kind == reflect.Struct:
		return e.structure(v)
	case kind == reflect.Pointer:
		return e.pointer(v)
	case kind == reflect.Interface:
		return e.variant(v)
	default:
		return fmt.Errorf("a %s cannot be stored", v.Type())
	}
	return nil
}

func (e *encoder) copyOf(v reflect.Value) error {
	addressable := reflect.New(v.Type()).Elem()
	addressable.Set(v)
	return e.value(addressable)
}

func (e *encoder) sequence(v reflect.Value) error {
	e.number(v.Len())
	if v.Type().Elem().Kind() == reflect.Uint8 {
		e.data = append(e.data, v.Bytes()...)
		return nil
	}
	for i := range v.Len() {
		if err := e.value(v.Index(i)); err != nil {
			return err
		}
	}
	return nil
}

func (e *encoder) mapping(v reflect.Value) error {
	e.number(v.Len())
	for key, value := range v.Seq2() {
		if err := errors.Join(e.copyOf(key), e.copyOf(value)); err != nil {
			return err
		}
	}
	return nil
}

// isZero looks at the memory, since Value.IsZero skips blank fields.
func isZero(v reflect.Value) bool {
	memory := unsafe.Slice((*byte)(v.Addr().UnsafePointer()), v.Type().Size())
	return bytes.Count(memory, []byte{0}) == len(memory)
}

func (e *encoder) structure(v reflect.Value) error {
	names, err := storedNames(v.Type())
	if err != nil {
		return err
	}
	for i, name := range names {
		if name != "" && !isZero(v.Field(i)) {
			e.name(name)
			if err := e.value(open(v, i)); err != nil {
				return err
			}
		}
	}
	e.number(0)
	return nil
}

func (e *encoder) pointer(v reflect.Value) error {
	if v.IsNil() {
		e.number(nilPointer)
		return nil
	}
	if number, seen := e.pointers[v.Interface()]; seen {
		e.number(firstEarlier + number)
		return nil
	}
	e.pointers[v.Interface()] = len(e.pointers)
	e.number(newPointer)
	return e.value(v.Elem())
}

func (e *encoder) variant(v reflect.Value) error {
	if v.IsNil() {
		e.number(0)
		return nil
	}
	name, allowed := e.variantNames[v.Elem().Type()]
	if !allowed {
		return fmt.Errorf("a %s cannot be stored as a %s", v.Elem().Type(), v.Type())
	}
	e.name(name)
	return e.copyOf(v.Elem())
}
