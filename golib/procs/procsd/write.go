package procsd

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"slices"

	"deltabox/golib/log"
	"deltabox/golib/procs/memory"
	"deltabox/golib/procs/procsrpc"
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
	var err error
	stored.root, err = s.vault.Write(ctx, func(w *blocks.Writer) (_ blocks.Ref, err error) {
		doc := document{members: saved.members, objects: saved.objects, lastPID: saved.lastPID, forkAdvice: saved.forkAdvice, times: saved.times}
		doc.hostFiles = saved.hostFiles
		if doc.dump, err = saved.dump.store(ctx, w); err != nil {
			return blocks.Ref{}, err
		}
		for _, p := range saved.processes {
			record := processDocument{
				Subject: p.Subject, state: p.state, advice: p.advice, layout: p.layout, live: p.live, resident: p.resident,
				largest: slices.ContainsFunc(saved.subtrees, func(sub subtree) bool { return sub.largest == p }), templated: p.template != nil,
			}
			if record.space, err = s.storeMemory(ctx, w, saved, p); err != nil {
				return blocks.Ref{}, fmt.Errorf("store the memory of %s: %w", p.Subject, err)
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
	saved.backing.set(stored, list)
	s.stored.put(request.Stored, stored)
	return true, nil
}

func (s *Service) storeMemory(ctx context.Context, w *blocks.Writer, saved *savedProcesses, p *process) (_ *memory.StoredSpace, err error) {
	if saved.dump != "" {
		return nil, nil
	}
	defer log.Step(ctx, "write.memory", slog.Int("pid", p.PID))(&err)
	if p.template == nil {
		return p.space.Store(w)
	}
	var space *memory.Space
	var pid int
	err = ptrace.With(func(tracer *ptrace.Tracer) error {
		held, err := p.template.ready(ctx, tracer, saved, &s.background)
		if err != nil {
			return err
		}
		t, err := held.Grab(tracer)
		if err != nil {
			return err
		}
		smaps, err := procfs.ReadSmaps(held.PID)
		if pid = held.PID; err == nil {
			space, err = memory.Survey(p.Subject, t, smaps, saved.files)
		}
		return errors.Join(err, held.Park(t))
	})
	if errors.Is(err, ptrace.ErrGone) {
		return nil, errTemplateKilled
	} else if err != nil {
		return nil, err
	}
	return space.StoreFrom(pid, w)
}
