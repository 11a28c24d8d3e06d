// Package codec stores Go values as they are: unexported fields, pointers that are shared or form cycles,
// and interfaces. encoding/gob keeps none of the first three, and a record of kernel objects needs them all.
//
// Fields are stored by name and left out when zero, so a field can be added without a migration.
// One tagged `stored:"-"` is never stored. docs/store.md has the format.
package codec

import (
	"fmt"
	"maps"
	"reflect"
	"slices"
	"strconv"
	"strings"
	"unsafe"
)

// maxDepth bounds the nesting of values, and so the stack that damaged input can use.
const maxDepth = 20_000

// Schema is what the types alone do not say. The zero value is ready.
type Schema struct {
	variants    map[string]reflect.Type
	conversions map[reflect.Type]conversion
}

type conversion struct {
	stored        reflect.Type
	store, revive func(reflect.Value) (reflect.Value, error)
}

// Allow lets interfaces hold the types of these values.
func (s *Schema) Allow(variants ...any) {
	if s.variants == nil {
		s.variants = map[string]reflect.Type{}
	}
	for _, variant := range variants {
		s.variants[reflect.TypeOf(variant).String()] = reflect.TypeOf(variant)
	}
}

// Convert has values of one type stored as another.
func Convert[Live, Stored any](s *Schema, store func(Live) (Stored, error), revive func(Stored) (Live, error)) {
	if s.conversions == nil {
		s.conversions = map[reflect.Type]conversion{}
	}
	s.conversions[reflect.TypeFor[Live]()] = conversion{reflect.TypeFor[Stored](), onValues(store), onValues(revive)}
}

func onValues[From, To any](convert func(From) (To, error)) func(reflect.Value) (reflect.Value, error) {
	return func(value reflect.Value) (reflect.Value, error) {
		from, _ := value.Interface().(From)
		to, err := convert(from)
		return reflect.ValueOf(&to).Elem(), err
	}
}

// fieldName is empty for a field that is not stored. A blank one may hold the kernel's data, and goes by its place.
func fieldName(field reflect.StructField) string {
	switch {
	case field.Tag.Get("stored") == "-":
		return ""
	case field.Name == "_":
		return strconv.Itoa(field.Index[0])
	default:
		return field.Name
	}
}

// open gives a field of an addressable struct, exported or not.
func open(structure reflect.Value, index int) reflect.Value {
	field := structure.Field(index)
	return reflect.NewAt(field.Type(), unsafe.Pointer(field.UnsafeAddr())).Elem()
}

// Describe lists every struct that a value can hold, with its stored fields. Tests pin the format with it.
func (s *Schema) Describe(root any) string {
	lines := map[string]bool{}
	seen := map[reflect.Type]bool{}
	var name func(reflect.Type) string
	name = func(t reflect.Type) string {
		if converted, is := s.conversions[t]; is {
			return name(converted.stored)
		}
		switch t.Kind() {
		case reflect.Pointer:
			return "*" + name(t.Elem())
		case reflect.Slice:
			return "[]" + name(t.Elem())
		case reflect.Array:
			return fmt.Sprintf("[%d]%s", t.Len(), name(t.Elem()))
		case reflect.Map:
			return fmt.Sprintf("map[%s]%s", name(t.Key()), name(t.Elem()))
		case reflect.Struct:
			if !seen[t] {
				seen[t] = true
				for i := range t.NumField() {
					if field := fieldName(t.Field(i)); field != "" {
						lines[t.String()+"."+field+" "+name(t.Field(i).Type)] = true
					}
				}
			}
			return t.String()
		default:
			return t.Kind().String()
		}
	}
	name(reflect.TypeOf(root))
	for variant, t := range s.variants {
		lines["variant "+variant+" "+name(t)] = true
	}
	return strings.Join(slices.Sorted(maps.Keys(lines)), "\n") + "\n"
}
