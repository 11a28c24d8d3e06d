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
	refs  []blocks.Ref // zero for a page that was added
}

func (s *StoredSpace) find(r *blocks.Reader) (found storedPages, err error) {
	valid := s.space.program != nil && !slices.ContainsFunc(s.space.regions, func(r region) bool { return !isUsable(r.Start, r.End) })
	for _, m := range s.space.vdso {
		valid = valid && isUsable(m.Start, m.End)
	}
	if !valid {
		return found, errBadSpace
	}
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

// verified passes on the pages in stretches, on every processor at once.
func (s storedPages) verified(each func([]page) error) error {
	// A stretch stays in the cache from its checksum to its use, and no two share a huge page.
	const stretch = 2 << 20
	var group errgroup.Group
	group.SetLimit(min(runtime.NumCPU(), 8))
	for start, end := 0, 0; start < len(s.pages); start = end {
		for end < len(s.pages) && s.pages[end].address/stretch == s.pages[start].address/stretch {
			end++
		}
		pages, refs := s.pages[start:end], s.refs[start:end]
		group.Go(func() error {
			return blocks.CatchFaults(func() error {
				for i, p := range pages {
					if err := refs[i].Verify(p.data[:]); err != nil && !refs[i].IsZero() {
						return err
					}
				}
				return each(pages)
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

// Load gives the space as Keep leaves one.
func (s *StoredSpace) Load(r *blocks.Reader) (*Space, error) {
	found, err := s.find(r)
	if err != nil {
		return nil, err
	}
	space := s.space
	space.pages = found.pages
	return &space, found.verified(func(pages []page) error {
		for i := range pages {
			contents := *pages[i].data
			pages[i].data = &contents
		}
		return nil
	})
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
