package procsd

import (
	"context"
	"fmt"
	"log/slog"

	"deltabox/golib/log"
	"deltabox/golib/procs/memory"
	"deltabox/golib/sys/ptrace"
	"deltabox/golib/vault/blocks"
)

// A subtree's largest process can be restored lazily, but only while the others are copied twice. That is slower than
// copying all of them once if the others have one byte for each othersShare of its.
const othersShare = 8

// memoryReading gives saved processes the memory that a document has for them.
type memoryReading struct {
	service *Service
	ctx     context.Context
	reader  *blocks.Reader
	stored  *storedProcesses
	doc     *document
	saved   *savedProcesses
	copies  memory.PageCopies
}

// read takes the indexes of each subtree's processes.
func (m *memoryReading) read(members [][]int) error {
	vault, stored := m.service.vault, m.stored
	token := vault.Token()
	for at, sub := range m.saved.subtrees {
		if err := m.readSubtree(sub, members[at]); err != nil {
			return err
		}
	}
	hold := stored.holdIfSound(vault, token)
	for i, p := range m.saved.processes {
		p.space.NoteStored(&memory.Stored{Pages: m.doc.processes[i].space.Pages(), Hold: hold})
	}
	return nil
}

func (m *memoryReading) readSubtree(sub *subtree, members []int) error {
	var others int64
	for _, i := range members {
		if p := m.saved.processes[i]; p != sub.largest {
			others += p.resident
		}
	}
	if sub.largest != nil && others >= max(templateFrom, sub.largest.resident/othersShare) {
		return m.gather(sub, members)
	}
	for _, i := range members {
		if err := m.readProcess(i); err != nil {
			return fmt.Errorf("read the memory of %s: %w", m.saved.processes[i].Subject, err)
		}
	}
	return nil
}

func (m *memoryReading) readProcess(i int) (err error) {
	p, record := m.saved.processes[i], &m.doc.processes[i]
	defer log.Step(m.ctx, "read.memory", slog.Int("pid", p.PID))(&err)
	if record.largest && record.templated {
		p.template, err = m.service.storedTemplate(m.ctx, m.stored, m.doc, i)
	} else {
		p.space, err = record.space.Load(m.reader, m.copies)
	}
	return err
}

// gather reads all of a subtree's processes into one template.
func (m *memoryReading) gather(sub *subtree, members []int) (err error) {
	defer log.Step(m.ctx, "read.gather")(&err)
	var stored []*memory.StoredSpace
	for _, i := range members {
		stored = append(stored, m.doc.processes[i].space)
	}
	t := &template{}
	var spaces []*memory.Space
	err = ptrace.With(func(tracer *ptrace.Tracer) error {
		held, err := m.service.copyToParked(tracer, func(blank *ptrace.Task) (err error) {
			t.image, spaces, err = memory.GatherStored(m.reader, blank, stored)
			return err
		})
		t.parked.Store(held)
		return err
	})
	if err != nil {
		return fmt.Errorf("read the memory of %s and its relatives: %w", sub.largest.Subject, err)
	}
	t.users.Store(1)
	sub.largest.template = t
	for at, i := range members {
		m.saved.processes[i].space = spaces[at]
		t.settled += spaces[at].KeptBytes()
	}
	return nil
}
