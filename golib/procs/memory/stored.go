package memory

import (
	"runtime"
	"slices"

	"golang.org/x/sync/errgroup"

	"deltabox/golib/fault"
	"deltabox/golib/sys/ptrace"
	"deltabox/golib/vault/blocks"
	"deltabox/golib/vault/codec"
)

// StoredSpace is an address space whose contents are in the vault.
type StoredSpace struct {
	space    Space      `stored:"space"`
	contents blocks.Ref `stored:"contents"` // by page number
	added    []page     `stored:"-"`        // a bridge to this kernel's vDSO
}

var errBadSpace = fault.New(fault.CorruptCheckpoint, "the checkpoint's memory is damaged: it has an impossible layout")

// isUsable keeps a stored range off the stub, which runs with capabilities while the memory is filled.
func isUsable(start, end int) bool {
	return 0 <= start && start < end && end <= userEnd && (end <= ptrace.CodeAddress || start >= ptrace.DataEnd+pageSize)
}

// storedPages is pages that lie in the vault's own mappings, and have not been verified.
type storedPages struct {
	pages []page
	refs  []blocks.Ref // zero for a page that is not the vault's
}

func (s *StoredSpace) isValid() bool {
	valid := s.space.program != nil && !slices.ContainsFunc(s.space.regions, func(r region) bool { return !isUsable(r.Start, r.End) })
	for _, m := range s.space.vdso {
		valid = valid && isUsable(m.Start, m.End)
	}
	return valid
}

func (s *StoredSpace) privateBytes() (size int) {
	for i := range s.space.regions {
		size += total(s.space.regions[i].private)
	}
	return size
}

func (s *StoredSpace) find(r *blocks.Reader) (found storedPages, err error) {
	if !s.isValid() {
		return found, errBadSpace
	}
	count := min(max(s.privateBytes()/pageSize, 0), 1<<20)
	found = storedPages{make([]page, 0, count), make([]blocks.Ref, 0, count)}
	err = r.Each(s.contents, func(index int64, ref blocks.Ref) error {
		data, err := r.Peek(ref)
		if err != nil {
			return err
		}
		address := int(min(index, userEnd/pageSize)) * pageSize
		if len(data) != pageSize || !isUsable(address, address+pageSize) {
			return errBadSpace
		}
		found.pages, found.refs = append(found.pages, page{address, (*[pageSize]byte)(data)}), append(found.refs, ref)
		return nil
	})
	if len(s.added) > 0 {
		at := indexOf(found.pages, s.added[0].address)
		found.pages, found.refs = slices.Insert(found.pages, at, s.added...), slices.Insert(found.refs, at, make([]blocks.Ref, len(s.added))...)
	}
	return found, err
}

// indexOf gives the place of the first page at or above an address.
func indexOf(pages []page, address int) int {
	index, _ := slices.BinarySearchFunc(pages, address, func(p page, address int) int { return p.address - address })
	return index
}

func (s storedPages) cut(first, end int) storedPages {
	return storedPages{s.pages[first:end], s.refs[first:end]}
}

func (s storedPages) in(span Range) storedPages {
	return s.cut(indexOf(s.pages, span.Start), indexOf(s.pages, span.End))
}

func (s *storedPages) add(more storedPages) {
	s.pages, s.refs = append(s.pages, more.pages...), append(s.refs, more.refs...)
}

// stretches divides the pages so that each part stays in the cache from its checksum to its use, and no two share a huge page.
func (s storedPages) stretches(yield func(storedPages) bool) {
	for start, end := 0, 0; start < len(s.pages); start = end {
		for end < len(s.pages) && s.pages[end].address/hugePageSize == s.pages[start].address/hugePageSize {
			end++
		}
		if !yield(s.cut(start, end)) {
			return
		}
	}
}

func (s storedPages) verify() error {
	for i, p := range s.pages {
		if i > 0 && s.refs[i] == s.refs[i-1] || s.refs[i].IsZero() {
			continue
		}
		if i+blocks.PrefetchDistance < len(s.pages) {
			blocks.Prefetch(s.pages[i+blocks.PrefetchDistance].data)
		}
		if err := s.refs[i].Verify(p.data[:]); err != nil {
			return err
		}
	}
	return nil
}

// verified passes on the pages in stretches, on every processor at once.
func (s storedPages) verified(each func([]page) error) error {
	var group errgroup.Group
	group.SetLimit(min(runtime.NumCPU(), 8))
	for stretch := range s.stretches {
		group.Go(func() error {
			return blocks.CatchFaults(func() error {
				if err := stretch.verify(); err != nil {
					return err
				}
				return each(stretch.pages)
			})
		})
	}
	return group.Wait()
}

// Fill gives a blank, privileged task the memory.
func (s *StoredSpace) Fill(r *blocks.Reader, blank *ptrace.Task) error {
	found, err := s.find(r)
	if err != nil {
		return err
	}
	return s.space.fill(blank, func() error {
		return found.verified(func(pages []page) error { return writePages(blank.ID, pages) })
	})
}

// Load gives the space as Keep leaves one. Spaces that are given the same copies share their equal pages.
func (s *StoredSpace) Load(r *blocks.Reader, copies PageCopies) (*Space, error) {
	found, err := s.find(r)
	if err != nil {
		return nil, err
	}
	space := s.emptySpace()
	space.pages, err = found.copied(copies)
	return space, err
}

// emptySpace has the layout. Unless pages were added, it can be noted as stored.
func (s *StoredSpace) emptySpace() *Space {
	space := s.space
	if space.regions = slices.Clone(space.regions); len(s.added) == 0 {
		space.lineage = &lineage{}
	}
	return &space
}

// PageCopies is blocks that have been verified and copied into the helper.
type PageCopies map[blocks.Ref]*[pageSize]byte

// copied gives the pages in the helper's own memory.
func (s storedPages) copied(copies PageCopies) ([]page, error) {
	pages := slices.Clone(s.pages)
	for i, ref := range s.refs {
		if ref.IsZero() {
			continue
		}
		if copies[ref] == nil {
			contents := *pages[i].data
			if err := ref.Verify(contents[:]); err != nil {
				return nil, err
			}
			copies[ref] = &contents
		}
		pages[i].data = copies[ref]
	}
	return pages, nil
}

// FileList is the files that stored processes name by number. Some Files keeps them open.
type FileList []*file

// Numbering has a schema use the list, and add to it.
func (list *FileList) Numbering(schema *codec.Schema) {
	codec.Convert(schema, func(f *file) (int, error) {
		if !slices.Contains(*list, f) {
			*list = append(*list, f)
		}
		return slices.Index(*list, f), nil
	}, func(index int) (*file, error) {
		if index < 0 || index >= len(*list) {
			return nil, errBadSpace
		}
		return (*list)[index], nil
	})
}
