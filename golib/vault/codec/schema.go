// Package codec stores Go values as they are: unexported fields, pointers that are shared or form cycles,
// and interfaces. encoding/gob keeps none of the first three, and a record of kernel objects needs them all.
//
// Each field is stored under the name in its `stored` tag, and is left out when zero. So Go's names can change, and a
// field can be added without a migration. One tagged `stored:"-"` is never stored. docs/store.md has the format.
package codec

import (
	"fmt"
	"reflect"
	"sync"
	"unsafe"
)

// maxDepth bounds the nesting of values, and so the stack that damaged input can use.
const maxDepth = 20_000

// Schema is what the types alone do not say. The zero value is ready.
type Schema struct {
	variants     map[string]reflect.Type
	variantNames map[reflect.Type]string
	conversions  map[reflect.Type]conversion
}

type conversion struct {
	stored        reflect.Type
	store, revive func(reflect.Value) (reflect.Value, error)
}

// Allow lets interfaces hold the types of these values, each under its stored name.
func (s *Schema) Allow(variants map[string]any) {
	if s.variants == nil {
		s.variants, s.variantNames = map[string]reflect.Type{}, map[reflect.Type]string{}
	}
	for name, variant := range variants {
		s.variants[name], s.variantNames[reflect.TypeOf(variant)] = reflect.TypeOf(variant), name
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

var namesByType sync.Map // of []string

// storedNames has a name for each field of a struct, which is empty for one that is not stored.
func storedNames(structure reflect.Type) ([]string, error) {
	if known, is := namesByType.Load(structure); is {
		return known.([]string), nil
	}
	names, foreign := kernelNames[structure]
	if !foreign {
		for i := range structure.NumField() {
			switch name := structure.Field(i).Tag.Get("stored"); name {
			case "":
				return nil, fmt.Errorf("%s.%s has no `stored` tag", structure, structure.Field(i).Name)
			case "-":
				names = append(names, "")
			default:
				names = append(names, name)
			}
		}
	}
	if len(names) != structure.NumField() {
		return nil, fmt.Errorf("the stored names of %s do not match its fields", structure)
	}
	namesByType.Store(structure, names)
	return names, nil
}

// open gives a field of an addressable struct, exported or not.
func open(structure reflect.Value, index int) reflect.Value {
	field := structure.Field(index)
	return reflect.NewAt(field.Type(), unsafe.Pointer(field.UnsafeAddr())).Elem()
}
