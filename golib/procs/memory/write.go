package memory

import "deltabox/golib/vault/blocks"

// Store writes the contents that Keep read.
func (s *Space) Store(w *blocks.Writer) (*StoredSpace, error) {
	return s.store(w, func(each func([]page) error) error { return each(s.pages) })
}

// StoreFrom writes the contents of the surveyed process, which is still stopped.
func (s *Space) StoreFrom(pid int, w *blocks.Writer) (*StoredSpace, error) {
	return s.store(w, func(each func([]page) error) error { return s.readPages(pid, each) })
}

// store offers the vault every page. It keeps only those that it lacks, so nothing has to track which were written.
func (s *Space) store(w *blocks.Writer, read func(each func([]page) error) error) (*StoredSpace, error) {
	tree := w.NewTree()
	err := read(func(pages []page) error {
		for _, p := range pages {
			if err := tree.Put(int64(p.address/pageSize), p.data[:]); err != nil {
				return err
			}
		}
		return nil
	})
	if err != nil {
		return nil, err
	}
	root, err := tree.Finish()
	return &StoredSpace{space: *s, contents: root}, err
}
