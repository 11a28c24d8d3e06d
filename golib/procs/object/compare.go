package object

import (
	"reflect"
	"slices"
	"strings"
	"unsafe"

	"golang.org/x/sys/unix"
)

// reset lists the fields, by type and name, that may differ in CRIU's copy. docs/criu.md declares them.
var reset = []string{"Attributes.Accessed", "Attributes.Modified", "memory.name", "namedFile.atEnd"}

// comparison walks two records in step. Pointers must pair off, so what one shares, the other does.
type comparison struct {
	pairs, paired map[unsafe.Pointer]unsafe.Pointer
	refuse        func(what string) error
}

// Compare refuses the first thing that CRIU was to keep, and that differs in the record of what it has restored.
func (s *Set) Compare(scope *Scope, copied *Set) error {
	c := &comparison{pairs: map[unsafe.Pointer]unsafe.Pointer{}, paired: map[unsafe.Pointer]unsafe.Pointer{}}
	for i, held := range s.processes {
		p, other := scope.Processes[i], copied.processes[i]
		about := func(thing string) {
			c.refuse = func(what string) error { return p.Refuse("%s, and CRIU does not keep its %s", thing, what) }
		}
		slots := slices.DeleteFunc(slices.Clone(held.slots), func(entry slot) bool { return !entry.byCRIU })
		if about("a descriptor table"); len(slots) != len(other.slots) {
			return c.refuse("entries")
		}
		for j, entry := range slots {
			about(p.describe(entry.fd))
			if err := c.compare(entry, other.slots[j]); err != nil {
				return err
			}
			if s.leaseOf(entry.description) != copied.leaseOf(other.slots[j].description) {
				return c.refuse("lease")
			}
		}
		if about("a working directory"); held.cwd.byCRIU {
			if err := c.compare(held.cwd, other.cwd); err != nil {
				return err
			}
		}
		about("shared memory")
		if err := c.compare(slices.DeleteFunc(slices.Clone(held.mappings), func(m mapped) bool { return !m.byCRIU }), other.mappings); err != nil {
			return err
		}
	}
	return nil
}

func (s *Set) leaseOf(d *description) string {
	for _, state := range s.states {
		if held, is := state.(*heldLocks); is && held.description == d && held.lease != "" {
			return held.lease
		}
	}
	return ""
}

func (c *comparison) compare(a, b any) error {
	return c.walk(reflect.ValueOf(a), reflect.ValueOf(b), "place")
}

// walk compares two values of one type. what names the field that they are, or are in.
func (c *comparison) walk(a, b reflect.Value, what string) error {
	switch a.Kind() {
	case reflect.Pointer, reflect.Interface:
		if a.IsNil() != b.IsNil() || !a.IsNil() && a.Elem().Type() != b.Elem().Type() {
			return c.refuse(what)
		}
		if a.IsNil() || a.Kind() == reflect.Pointer && c.pairs[a.UnsafePointer()] == b.UnsafePointer() {
			return nil
		}
		if a.Kind() == reflect.Pointer && !c.pair(a.UnsafePointer(), b.UnsafePointer()) {
			return c.refuse("sharing of " + what)
		}
		return c.walk(a.Elem(), b.Elem(), what)
	case reflect.Struct:
		if a.Type() == reflect.TypeFor[contents]() {
			if !(*contents)(a.Addr().UnsafePointer()).equal((*contents)(b.Addr().UnsafePointer())) {
				return c.refuse("data")
			}
			return nil
		}
		return c.walkFields(a, b)
	case reflect.Slice, reflect.Array:
		return c.walkElements(a, b, what)
	case reflect.Map:
		for key, value := range a.Seq2() {
			if other := b.MapIndex(key); !other.IsValid() || !value.Equal(other) {
				return c.refuse(what)
			}
		}
		return nil
	default:
		if !a.Equal(b) {
			return c.refuse(what)
		}
		return nil
	}
}

func (c *comparison) pair(a, b unsafe.Pointer) bool {
	if c.pairs[a] != nil || c.paired[b] != nil {
		return false
	}
	c.pairs[a], c.paired[b] = b, a
	return true
}

func (c *comparison) walkElements(a, b reflect.Value, what string) error {
	if a.Len() != b.Len() {
		return c.refuse(what)
	}
	for i := range a.Len() {
		if err := c.walk(a.Index(i), b.Index(i), what); err != nil {
			return err
		}
	}
	return nil
}

func (c *comparison) walkFields(a, b reflect.Value) error {
	for i := range a.NumField() {
		field, mine, theirs := a.Type().Field(i), a.Field(i), b.Field(i)
		if slices.Contains(reset, a.Type().Name()+"."+field.Name) {
			continue
		}
		// These flags matter only while a file is being opened.
		if field.Name == "flags" && (mine.Int()^theirs.Int())&^(largeFile|unix.O_DIRECTORY|unix.O_NOFOLLOW) == 0 {
			continue
		}
		if err := c.walk(mine, theirs, strings.ToLower(field.Name)); err != nil {
			return err
		}
	}
	return nil
}
