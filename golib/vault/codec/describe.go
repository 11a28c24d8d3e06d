package codec

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"reflect"
	"regexp"
	"slices"
	"strings"
)

var structTitle = regexp.MustCompile(`\w+\.\w+`)

type description struct {
	*Schema
	earlier map[string]string // the type on each line of the earlier description, by what comes before it
	lines   map[string]bool
	seen    map[titled]bool
	err     error
}

type titled struct {
	reflect.Type
	title string
}

// Describe gives a sorted line for each stored field that the roots can reach, and for each variant. A test pins the
// format with it.
//
// A struct's name is not stored, and so can change. In a line it goes by the title that an earlier description has in
// the same place, or else by its name in Go. The roots are given by their titles.
func (s *Schema) Describe(earlier string, roots map[string]any) ([]string, error) {
	d := &description{Schema: s, earlier: map[string]string{}, lines: map[string]bool{}, seen: map[titled]bool{}}
	for line := range strings.Lines(earlier) {
		end := max(strings.LastIndexByte(line, ' '), 0)
		d.earlier[line[:end]] = line[end:]
	}
	for title, root := range roots {
		d.spell(reflect.TypeOf(root), &[]string{title})
	}
	for name, variant := range s.variants {
		d.add("variant "+name, variant)
	}
	return slices.Sorted(maps.Keys(d.lines)), d.err
}

func (d *description) add(place string, t reflect.Type) {
	titles := structTitle.FindAllString(d.earlier[place], -1)
	d.lines[place+" "+d.spell(t, &titles)+"\n"] = true
}

// spell takes one of the titles for each struct that it names.
func (d *description) spell(t reflect.Type, titles *[]string) string {
	if converted, is := d.conversions[t]; is {
		return d.spell(converted.stored, titles)
	}
	switch t.Kind() {
	case reflect.Pointer:
		return "*" + d.spell(t.Elem(), titles)
	case reflect.Slice:
		return "[]" + d.spell(t.Elem(), titles)
	case reflect.Array:
		return fmt.Sprintf("[%d]%s", t.Len(), d.spell(t.Elem(), titles))
	case reflect.Map:
		return fmt.Sprintf("map[%s]%s", d.spell(t.Key(), titles), d.spell(t.Elem(), titles))
	case reflect.Struct:
		var title string
		if len(*titles) > 0 {
			title, *titles = (*titles)[0], (*titles)[1:]
		}
		return d.addFields(titled{t, cmp.Or(title, t.String())})
	default:
		return t.Kind().String()
	}
}

func (d *description) addFields(structure titled) (title string) {
	if !d.seen[structure] {
		d.seen[structure] = true
		names, err := storedNames(structure.Type)
		d.err = errors.Join(d.err, err)
		for i, name := range names {
			if name != "" {
				d.add(structure.title+"."+name, structure.Field(i).Type)
			}
		}
	}
	return structure.title
}
