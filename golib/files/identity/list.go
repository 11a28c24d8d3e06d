package identity

import (
	"encoding/binary"
	"maps"
	"slices"

	"deltabox/golib/fault"
)

// List is a ByPath as it is stored. Copies of a directory have the same paths, which the vault then holds once, and
// the rest takes a few bytes for each file.
type List struct {
	paths []string `stored:"paths"` // sorted
	// steps has three varints for each: its number and its change time less those of the one before, and its birth
	// time less its change time.
	steps []byte `stored:"steps"`
}

// List gives their stored form.
func (all ByPath) List() List {
	l := List{paths: slices.Sorted(maps.Keys(all))}
	var last Identity
	for _, path := range l.paths {
		id := all[path]
		for _, step := range []int64{int64(id.Number - last.Number), id.Changed - last.Changed, id.Born - id.Changed} {
			l.steps = binary.AppendVarint(l.steps, step)
		}
		last = id
	}
	return l
}

// ByPath reverses ByPath.List.
func (l List) ByPath() (ByPath, error) {
	all, rest := make(ByPath, len(l.paths)), l.steps
	var id Identity
	for _, path := range l.paths {
		var steps [3]int64
		for i := range steps {
			step, size := binary.Varint(rest)
			if size <= 0 {
				return nil, fault.New(fault.CorruptCheckpoint, "the checkpoint is damaged: its list of files is cut short")
			}
			steps[i], rest = step, rest[size:]
		}
		id = Identity{id.Number + uint64(steps[0]), id.Changed + steps[1], id.Changed + steps[1] + steps[2]}
		all[path] = id
	}
	return all, nil
}
