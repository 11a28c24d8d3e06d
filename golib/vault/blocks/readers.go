package blocks

import "sync"

// Readers lends Readers of one vault to any number of goroutines.
type Readers struct {
	vault *Vault

	mu   sync.Mutex
	idle []*Reader
}

// Others gives Readers of the same vault. Close them.
func (r *Reader) Others() *Readers { return &Readers{vault: r.vault} }

// Read runs work with one.
func (all *Readers) Read(work func(*Reader) error) error {
	all.mu.Lock()
	if len(all.idle) == 0 {
		all.idle = append(all.idle, all.vault.NewReader())
	}
	r := all.idle[len(all.idle)-1]
	all.idle = all.idle[:len(all.idle)-1]
	all.mu.Unlock()
	defer func() {
		all.mu.Lock()
		defer all.mu.Unlock()
		all.idle = append(all.idle, r)
	}()
	return CatchFaults(func() error { return work(r) })
}

// Close comes after the last Read.
func (all *Readers) Close() {
	for _, r := range all.idle {
		r.Close()
	}
}
