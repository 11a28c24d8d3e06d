package blocks

import (
	"os"

	"golang.org/x/sys/unix"

	"deltabox/golib/driver"
)

// Usage measures the vault, the persisted checkpoints, and the pinned trees that are given by checkpoint id.
func (v *Vault) Usage(pinned map[string]Ref) (driver.Usage, error) {
	usage := driver.Usage{Checkpoints: map[string]driver.Size{}, Damaged: map[string]string{}}
	if made, err := v.exists(); !made || err != nil {
		return usage, err
	}
	unlock, err := v.lock(unix.LOCK_SH)
	if err != nil {
		return usage, err
	}
	defer unlock()
	records, broken, err := v.records()
	if err != nil {
		return usage, err
	}
	for _, persisted := range records {
		pinned[persisted.metadata.ID] = persisted.root
	}
	err = v.Read(func(r *Reader) error {
		s := &survey{Reader: r, sizes: map[place]int64{}, owners: map[place]*int64{}}
		own := map[string]*int64{}
		for id, root := range pinned {
			if _, err := s.size(root); err != nil {
				broken[id] = err
				continue
			}
			own[id] = new(int64)
			if err := r.visit(root, func(ref Ref) bool { return s.claim(ref, own[id]) }); err != nil {
				return err
			}
		}
		for id, bytes := range own {
			whole, _ := s.size(pinned[id])
			usage.Checkpoints[id] = driver.Size{Bytes: whole, Own: *bytes}
		}
		return nil
	})
	for id, reason := range broken {
		usage.Damaged[id] = reason.Error()
	}
	for _, dir := range []string{blocksDir, recordsDir} {
		entries, _ := os.ReadDir(v.path(dir))
		for _, entry := range entries {
			usage.Total += allocated(v.path(dir, entry.Name()))
		}
	}
	return usage, err
}

// survey sizes many trees while it reads each table at most three times.
type survey struct {
	*Reader
	sizes  map[place]int64  // of tables
	owners map[place]*int64 // the count that a block is in; nil once it is shared
}

// size counts a block as often as a tree has it.
func (s *survey) size(ref Ref) (int64, error) {
	if !ref.table {
		_, err := s.Peek(ref)
		return int64(ref.size), err
	}
	if size, known := s.sizes[ref.place]; known {
		return size, nil
	}
	t, err := s.table(ref)
	if err != nil {
		return 0, err
	}
	total := int64(ref.size)
	for _, child := range t.children {
		size, err := s.size(child)
		if err != nil {
			return 0, err
		}
		total += size
	}
	s.sizes[ref.place] = total
	return total, nil
}

// claim reports whether a block has changed hands.
func (s *survey) claim(ref Ref, count *int64) bool {
	switch owner, seen := s.owners[ref.place]; {
	case !seen:
		*count += int64(ref.size)
		s.owners[ref.place] = count
	case owner != nil && owner != count:
		*owner -= int64(ref.size)
		s.owners[ref.place] = nil
	default:
		return false
	}
	return true
}
