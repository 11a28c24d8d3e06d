package procsd

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"sync/atomic"

	"deltabox/golib/log"
	"deltabox/golib/procs/memory"
	"deltabox/golib/procs/parked"
	"deltabox/golib/procs/tree"
	"deltabox/golib/sys/ptrace"
	"deltabox/golib/vault/blocks"
)

// lazyMemory lets one restore of a checkpoint at a time run before its template has been read.
type lazyMemory struct {
	vault    *blocks.Vault
	pid      int
	space    *memory.StoredSpace
	reserved []memory.Range

	loan atomic.Pointer[loan]
	seed atomic.Pointer[seed]

	// These belong to whoever has the loan, and are nil unless it is open.
	reader *blocks.Reader
	*memory.Lazy
}

// loan is a restore's use of a lazyMemory.
type loan struct {
	*lazyMemory
	template *template // held
	filling  *filling
	ended    chan struct{} // closed once it has left a seed, or never will
}

// open verifies the pages. It leaves the memory closed if they had better be copied at once.
func (m *lazyMemory) open(ctx context.Context) (err error) {
	defer log.Step(ctx, "read.prove")(&err)
	m.reader = m.vault.NewReader()
	err = blocks.CatchFaults(func() (err error) {
		m.Lazy, err = m.space.Lazily(m.reader, m.reserved)
		return err
	})
	if m.Lazy == nil {
		m.discard()
	}
	return err
}

// discard closes it, if it is open.
func (m *lazyMemory) discard() {
	if m.reader != nil {
		m.reader.Close()
	}
	m.reader, m.Lazy = nil, nil
}

// storedTemplate reads the template of one of a document's processes, or only verifies its pages and leaves that for later.
func (s *Service) storedTemplate(ctx context.Context, stored *storedProcesses, doc *document, process int) (*template, error) {
	record := &doc.processes[process]
	stored.users.Add(1)
	t := &template{stored: stored}
	t.users.Store(1)
	m := &lazyMemory{vault: s.vault, pid: record.PID, space: record.space, reserved: doc.reserved(process)}
	t.read = func(tracer *ptrace.Tracer) (held *parked.Process, err error) {
		err = s.vault.Read(func(r *blocks.Reader) (err error) {
			if held = m.growSeed(r, tracer); held == nil {
				held, err = s.copyToParked(tracer, func(blank *ptrace.Task) error { return m.space.Fill(r, blank) })
			}
			return err
		})
		return held, err
	}
	if !record.state.LimitsMappings() && !slices.ContainsFunc(doc.members, func(m tree.Member) bool { return m.JobStop != 0 }) {
		if err := m.open(ctx); err != nil {
			return t, err
		} else if m.Lazy != nil {
			t.lazy.Store(m)
			return t, nil
		}
	}
	return t, t.prepare(ctx)
}

// reserved gives the ranges that a restore maps or advises once a process has its memory.
func (d *document) reserved(process int) (ranges []memory.Range) {
	for start, size := range d.objects.SharedMappings(process) {
		ranges = append(ranges, memory.Range{Start: start, End: start + size})
	}
	for _, m := range d.processes[process].live {
		ranges = append(ranges, memory.Range{Start: m.Start, End: m.End})
	}
	for _, advised := range d.processes[process].advice {
		ranges = append(ranges, advised.Range)
	}
	return ranges
}

// takeLazyMemory gives the restore an anchor with a template's lazyMemory, grabbed. It gives nil if the template
// must be used, whose reading then reports whatever is wrong.
func (r *restore) takeLazyMemory(s *Service, t *template) *newAnchor {
	m := t.lazy.Load()
	if m == nil {
		return nil
	}
	r.filling.prepare(s)
	mine := &loan{m, t, r.filling, make(chan struct{})}
	if !m.loan.CompareAndSwap(nil, mine) {
		if other := m.loan.Load(); other != nil && !r.options.Spare {
			other.filling.hurry()
		}
		return nil
	}
	// Nobody waits for a spare, which had better share the template's pages.
	if !r.options.Spare && !r.options.Eager && t.pid() == 0 {
		if a, err := r.mapLazily(s, m); err == nil {
			t.users.Add(1)
			r.filling.take(mine)
			return a
		}
	}
	close(mine.ended)
	m.discard()
	m.loan.Store(nil)
	return nil
}

func (r *restore) mapLazily(s *Service, m *lazyMemory) (_ *newAnchor, err error) {
	if m.Lazy == nil || !m.IsSound() {
		m.discard()
		if err := m.open(r.ctx); m.Lazy == nil {
			return nil, cmp.Or(err, errors.ErrUnsupported)
		}
	}
	defer log.Step(r.ctx, "restore.map")(&err)
	held, task, err := s.zygote.Fork(r.tracer, 0)
	if err != nil {
		return nil, err
	}
	if err := blocks.CatchFaults(func() error { return m.Map(task) }); err != nil {
		held.Abandon(task)
		return nil, err
	}
	return &newAnchor{held, task}, nil
}
