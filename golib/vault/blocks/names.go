package blocks

import (
	"maps"
	"sync"

	"golang.org/x/sys/unix"

	"deltabox/golib/driver"
	"deltabox/golib/sys/fsops"
)

// names has the name of each record that has been read. A checkpoint never gets another, so only new records are read.
type names struct {
	mu       sync.Mutex
	byID     map[string]*recordName
	listings int
}

type recordName struct {
	name    string
	listing int // the last that had it
}

// Named lists the persisted checkpoints of a name whose records are whole.
func (v *Vault) Named(name string) (found []driver.Metadata, err error) {
	if made, err := v.exists(); !made || err != nil {
		return nil, err
	}
	n := &v.names
	n.mu.Lock()
	defer n.mu.Unlock()
	var ids []string
	err = fsops.InDir(unix.AT_FDCWD, v.path(recordsDir)+"/.", func(dir int) (err error) {
		ids, err = fsops.Names(dir)
		return err
	})
	if n.listings++; n.byID == nil {
		n.byID = map[string]*recordName{}
	}
	for _, id := range ids {
		if known := n.byID[id]; known != nil && known.name != name {
			known.listing = n.listings
		} else if r, err := v.record(id); err == nil {
			if n.byID[id] = (&recordName{r.metadata.Name, n.listings}); r.metadata.Name == name {
				found = append(found, r.metadata)
			}
		}
	}
	if len(n.byID) > len(ids) {
		maps.DeleteFunc(n.byID, func(_ string, known *recordName) bool { return known.listing != n.listings })
	}
	return found, err
}
