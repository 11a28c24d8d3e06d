package memory

import (
	"fmt"
	"slices"
	"sync"

	"deltabox/golib/fault"
	"deltabox/golib/vault/blocks"
)

// StoredFiles is the files that stored processes use. All are open. The vault has a copy of each that the host could
// change, and of all once they are packed.
type StoredFiles struct {
	catalog *Catalog

	mu      sync.Mutex // guards the rest
	list    FileList
	copies  []*vaultCopy // in the order of list, or nil
	holders []*Files     // the last holds list, and the others what a template may yet be read with
}

// Catalog is the copies that a helper's stored processes share, so that no file is read for each checkpoint.
type Catalog struct {
	mu     sync.Mutex
	copies map[PackedFile]*vaultCopy
}

type vaultCopy struct {
	PackedFile
	key   PackedFile // one that this helper has read is known without its data
	pin   *blocks.Pin
	users int
}

// hold gives nil if there is none under the key, and no new one is offered.
func (c *Catalog) hold(key PackedFile, offered *vaultCopy) *vaultCopy {
	c.mu.Lock()
	defer c.mu.Unlock()
	held := c.copies[key]
	switch {
	case held == nil && offered == nil:
		return nil
	case held == nil:
		if held, offered.key = offered, key; c.copies == nil {
			c.copies = map[PackedFile]*vaultCopy{}
		}
		c.copies[key] = held
	case offered != nil:
		offered.pin.Release()
	}
	held.users++
	return held
}

func (c *Catalog) release(held *vaultCopy) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if held.users--; held.users == 0 {
		held.pin.Release()
		delete(c.copies, held.key)
	}
}

// Store copies those of the files that the host could change. files holds them. Once the write has ended, call
// Stored, or else Release.
func (c *Catalog) Store(w *blocks.Writer, list FileList, files *Files) (*StoredFiles, error) {
	s := &StoredFiles{catalog: c, list: list, copies: make([]*vaultCopy, len(list)), holders: []*Files{files.Hold()}}
	lost := files.rewritten()
	for i, f := range list {
		if name := (PackedFile{path: f.path}); slices.Contains(lost, f) {
			s.copies[i] = c.hold(name, &vaultCopy{PackedFile: name})
		} else if f.fromHost {
			if _, err := s.store(w, i); err != nil {
				return s, err
			}
		}
	}
	return s, nil
}

// Stored fails unless the vault will keep what Store copied.
func (s *StoredFiles) Stored() error {
	for i, f := range s.list {
		if f.fromHost && s.copies[i] == nil {
			return fault.New(fault.LimitExceeded, "write to the store: there is no room to keep %s", f.path)
		}
	}
	return nil
}

// store needs the lock, once others know s.
func (s *StoredFiles) store(w *blocks.Writer, i int) (PackedFile, error) {
	if s.copies[i] != nil {
		return s.copies[i].PackedFile, nil
	}
	key, size, err := s.list[i].describe()
	if held := s.catalog.hold(key, nil); held != nil {
		s.copies[i] = held
		return held.PackedFile, nil
	}
	packed := key
	if err == nil {
		err = packed.put(w, s.list[i], size)
	}
	if err != nil {
		return packed, fmt.Errorf("store the file %s, which a process uses: %w", key.path, err)
	}
	w.PinToo(packed.data.Blocks, func(pin *blocks.Pin) {
		s.mu.Lock()
		defer s.mu.Unlock()
		if s.copies == nil { // it was released during the write
			pin.Release()
		} else {
			s.copies[i] = s.catalog.hold(key, &vaultCopy{PackedFile: packed, pin: pin})
		}
	})
	return packed, nil
}

// Pack gives all the files as another program can use them.
func (s *StoredFiles) Pack(w *blocks.Writer) (all []PackedFile, err error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	all = make([]PackedFile, len(s.list))
	for i := 0; i < len(all) && err == nil; i++ {
		all[i], err = s.store(w, i)
	}
	return all, err
}

// Unpack finds packed files in a tree of their checkpoint's saved files, and makes again those that it lacks.
func (c *Catalog) Unpack(v *blocks.Vault, tree Tree, all []PackedFile) (*StoredFiles, error) {
	s := &StoredFiles{catalog: c}
	opened := map[PackedFile]*file{} // a program is mapped as well
	defer func() {
		for _, f := range opened {
			f.release()
		}
	}()
	err := v.Read(func(r *blocks.Reader) error {
		for _, p := range all {
			held := c.hold(p, nil)
			if held == nil {
				pin, err := v.Pin(p.data.Blocks)
				if err != nil {
					return err
				}
				held = c.hold(p, &vaultCopy{PackedFile: p, pin: pin})
			}
			if s.copies = append(s.copies, held); opened[p] == nil {
				f, err := p.open(r, tree)
				if err != nil {
					return err
				}
				opened[p] = f
			}
			s.list = append(s.list, opened[p])
		}
		return s.use(s.list)
	})
	if err != nil {
		s.Release()
		return nil, err
	}
	return s, nil
}

func (s *StoredFiles) use(list FileList) error {
	holder, err := adopt(list)
	if err == nil {
		s.list, s.holders = list, append(s.holders, holder)
	}
	return err
}

// Open gives the files as they were stored, and holds them. It makes again any that the host has since changed, moved or removed.
func (s *StoredFiles) Open(r *blocks.Reader) (FileList, *Files, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	list := slices.Clone(s.list)
	for i, f := range s.list {
		stored := s.copies[i]
		if !f.fromHost || stored.matches(f.fd) && (!stored.copied || pathOf(f.fd) == f.path) {
			continue
		}
		made, err := stored.remake(r)
		if err != nil {
			return nil, nil, err
		}
		defer made.release()
		list[i] = made
	}
	if !slices.Equal(list, s.list) {
		if err := s.use(list); err != nil {
			return nil, nil, err
		}
	}
	return s.list, s.holders[len(s.holders)-1].Hold(), nil
}

// Rewritten reports that the host has written to one of a list that was stored, or that Open gave, and which is still held.
// Whatever maps that file shows the change.
func (s *StoredFiles) Rewritten(list FileList) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	for i, f := range list {
		if f.fromHost && !s.copies[i].matches(f.fd) {
			return true
		}
	}
	return false
}

// Release accepts nil.
func (s *StoredFiles) Release() {
	if s == nil {
		return
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, held := range s.copies {
		if held != nil {
			s.catalog.release(held)
		}
	}
	for _, holder := range s.holders {
		holder.Release()
	}
	s.list, s.copies, s.holders = nil, nil, nil
}
