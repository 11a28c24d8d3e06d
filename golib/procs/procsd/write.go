package procsd

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"slices"

	"deltabox/golib/log"
	"deltabox/golib/procs/memory"
	"deltabox/golib/procs/parked"
	"deltabox/golib/procs/procsrpc"
	"deltabox/golib/sys/fsops"
	"deltabox/golib/sys/procfs"
	"deltabox/golib/sys/ptrace"
	"deltabox/golib/vault/blocks"
	"deltabox/golib/wire"
)

// write stores saved processes. Their templates never run, so the sandboxes go on meanwhile.
func (s *Service) write(ctx context.Context, request procsrpc.MoveRequest) (wire.None, error) {
	saved, known := s.saved.get(request.Saved)
	if !known || !saved.hold() {
		return false, errReleased
	}
	defer saved.release()
	stored := newStoredProcesses(saved.workingSets, s.defaults, saved.dump != "")
	var list memory.FileList
	token, spaces := s.vault.Token(), map[*memory.Space]blocks.Ref{}
	var writer *blocks.Writer
	var err error
	stored.root, err = s.vault.Write(ctx, func(w *blocks.Writer) (_ blocks.Ref, err error) {
		writer = w
		doc := document{members: saved.members, objects: saved.objects, lastPID: saved.lastPID, forkAdvice: saved.forkAdvice, times: saved.times}
		doc.hostFiles, doc.ipcOwners = saved.hostFiles, saved.ipcOwners
		if doc.dump, err = saved.dump.store(ctx, w); err != nil {
			return blocks.Ref{}, err
		}
		for _, p := range saved.processes {
			record := processDocument{
				Subject: p.Subject, state: p.state, advice: p.advice, layout: p.layout, live: p.live, resident: p.resident,
			}
			if at := slices.IndexFunc(saved.subtrees, func(sub *subtree) bool { return slices.Contains(sub.Members, p.PID) }); at >= 0 {
				record.largest, record.templated = saved.subtrees[at].largest == p, p.template != nil
				if record.space, err = s.storeMemory(ctx, w, saved, p, saved.subtrees[at].template()); err != nil {
					return blocks.Ref{}, fmt.Errorf("store the memory of %s: %w", p.Subject, err)
				}
				spaces[p.space] = record.space.Pages()
			}
			doc.processes = append(doc.processes, record)
		}
		done := log.Step(ctx, "write.document")
		root, err := w.PutDocument(documentSchema(&list, w, nil), &doc)
		if done(&err); err != nil {
			return root, err
		}
		defer log.Step(ctx, "write.files")(&err)
		stored.files, err = catalog.Store(w, list, saved.files)
		return root, err
	})
	if err == nil {
		err = stored.files.Stored()
	}
	if err != nil {
		stored.release()
		return false, err
	}
	hold := stored.holdIfSound(s.vault, token)
	for space, pages := range spaces {
		space.NoteStored(&memory.Stored{Pages: pages, Hold: hold})
	}
	saved.objects.NoteStored(writer, hold)
	saved.backing.set(stored, list)
	s.stored.put(request.Stored, stored)
	return true, nil
}

// storeMemory takes the template of the process's subtree, or nil.
func (s *Service) storeMemory(ctx context.Context, w *blocks.Writer, saved *savedProcesses, p *process, t *template) (_ *memory.StoredSpace, err error) {
	defer log.Step(ctx, "write.memory", slog.Int("pid", p.PID))(&err)
	if p.space != nil && !p.space.HasSlots() {
		return p.space.Store(w, -1)
	}
	space, contents := p.space, -1
	defer func() { fsops.Close(contents) }()
	err = ptrace.With(func(tracer *ptrace.Tracer) (err error) {
		if contents, err = t.openMemory(ctx, tracer, &s.background); err == nil && space == nil {
			space, err = surveyTemplate(tracer, t.parked.Load(), p, saved.files)
		}
		return err
	})
	if errors.Is(err, ptrace.ErrGone) {
		return nil, errTemplateKilled
	} else if err != nil {
		return nil, err
	}
	if p.space == nil {
		return space.StoreWhole(w, t.pid(), contents)
	}
	return space.Store(w, contents)
}

func surveyTemplate(tracer *ptrace.Tracer, held *parked.Process, p *process, files *memory.Files) (space *memory.Space, err error) {
	t, err := held.Grab(tracer)
	if err != nil {
		return nil, err
	}
	smaps, err := procfs.ReadSmaps(held.PID)
	if err == nil {
		space, err = memory.Survey(p.Subject, t, smaps, files)
	}
	return space, errors.Join(err, held.Park(t))
}
