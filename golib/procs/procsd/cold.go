package procsd

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"deltabox/golib/driver"
	"deltabox/golib/fault"
	"deltabox/golib/fault/failpoint"
	"deltabox/golib/procs/memory"
	"deltabox/golib/procs/object"
	"deltabox/golib/procs/procsrpc"
	"deltabox/golib/procs/refusal"
	"deltabox/golib/procs/seccomp"
	"deltabox/golib/procs/task"
	"deltabox/golib/procs/tree"
	"deltabox/golib/sys/procfs"
	"deltabox/golib/sys/ptrace"
	"deltabox/golib/vault/blocks"
	"deltabox/golib/vault/codec"
	"deltabox/golib/wire"
)

// coldImage is an image in the vault. Its mapped files stay open.
type coldImage struct {
	record *blocks.Pin // of a storedImage
	files  *memory.Files
	list   memory.FileList
	habits *memory.Habits
	origin *task.Defaults // of the helper that wrote it
	users  users          // the engine, and whatever is yet to be read from it
	byCRIU bool
}

func newColdImage(habits *memory.Habits, origin *task.Defaults, byCRIU bool) *coldImage {
	c := &coldImage{habits: habits, origin: origin, byCRIU: byCRIU}
	c.users.Store(1)
	return c
}

func (c *coldImage) release() {
	if c.users.Add(-1) == 0 {
		c.record.Release()
		c.files.Release()
	}
}

type storedImage struct {
	members    []tree.Member   `stored:"members"`
	processes  []storedProcess `stored:"processes"`
	objects    *object.Set     `stored:"objects"`
	lastPID    string          `stored:"lastPID"`
	forkAdvice bool            `stored:"forkAdvice"`
	dump       *blocks.Ref     `stored:"dump"` // the directory, if CRIU made the image
	past       *past           `stored:"past"`
}

type storedProcess struct {
	refusal.Subject `stored:"Subject"`
	state           *task.Process       `stored:"state"`
	advice          memory.ForkAdvice   `stored:"advice"`
	layout          memory.Layout       `stored:"layout"`
	live            memory.LiveMappings `stored:"live"`
	space           *memory.StoredSpace `stored:"space"`
	resident        int64               `stored:"resident"`
	heaviest        bool                `stored:"heaviest"`
	templated       bool                `stored:"templated"`
}

func imageSchema(list *memory.FileList, w *blocks.Writer, r *blocks.Reader) *codec.Schema {
	schema := &codec.Schema{}
	list.Numbering(schema)
	object.Storing(schema, w, r)
	seccomp.Storing(schema)
	return schema
}

// Format gives the schema and the root of what is stored of processes, for the test that pins it.
func Format() (*codec.Schema, any) { return imageSchema(&memory.FileList{}, nil, nil), storedImage{} }

var errReleased = fault.New(fault.CheckpointNotFound, "the checkpoint has been released")

// write stores an image. Its templates never run, so the sandboxes go on meanwhile.
func (s *Service) write(request procsrpc.MoveRequest) (wire.None, error) {
	i, known := s.images.get(request.Image)
	if !known || !i.hold() {
		return false, errReleased
	}
	defer i.release()
	cold := newColdImage(i.habits, s.defaults, i.dump != "")
	var err error
	cold.record, err = s.vault.Write(context.Background(), func(w *blocks.Writer) (_ blocks.Ref, err error) {
		stored := storedImage{members: i.members, objects: i.objects, lastPID: i.lastPID, forkAdvice: i.forkAdvice, past: i.past}
		if stored.dump, err = i.dump.store(w); err != nil {
			return blocks.Ref{}, err
		}
		for _, p := range i.processes {
			record := storedProcess{
				Subject: p.Subject, state: p.state, advice: p.advice, layout: p.layout, live: p.live, resident: p.resident,
				heaviest: slices.ContainsFunc(i.families, func(f family) bool { return f.heaviest == p }), templated: p.template != nil,
			}
			if record.space, err = s.storeMemory(w, i, p); err != nil {
				return blocks.Ref{}, fmt.Errorf("store the memory of %s: %w", p.Subject, err)
			}
			stored.processes = append(stored.processes, record)
		}
		return w.PutDocument(imageSchema(&cold.list, w, nil), &stored)
	})
	if err != nil {
		return false, err
	}
	cold.files = i.files.Hold()
	s.colds.put(request.Cold, cold)
	return true, nil
}

func (s *Service) storeMemory(w *blocks.Writer, i *image, p *process) (*memory.StoredSpace, error) {
	if i.dump != "" {
		return nil, nil
	}
	if p.template == nil {
		return p.space.Store(w)
	}
	var space *memory.Space
	var pid int
	err := ptrace.With(func(tracer *ptrace.Tracer) error {
		held, err := p.template.ready(tracer, i, &s.chores)
		if err != nil {
			return err
		}
		t, err := held.Grab(tracer)
		if err != nil {
			return err
		}
		smaps, err := procfs.ReadSmaps(held.PID)
		if pid = held.PID; err == nil {
			space, err = memory.Survey(p.Subject, t, smaps, i.files)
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

// read makes a cold image warm again.
func (s *Service) read(request procsrpc.MoveRequest) (costs driver.Costs, err error) {
	cold, known := s.colds.get(request.Cold)
	if !known {
		return costs, errReleased
	}
	i := &image{files: cold.files.Hold(), lineage: lineage{habits: cold.habits}}
	i.users.Store(1)
	err = s.vault.Read(func(r *blocks.Reader) error {
		if err := errors.Join(s.revive(r, cold, i), failpoint.Check("store-read")); err != nil {
			return err
		}
		costs = i.costs()
		return nil
	})
	if err != nil {
		s.chores.start(i.release)
		return costs, err
	}
	s.images.put(request.Image, i)
	return costs, nil
}

var errBadImage = fault.New(fault.CorruptCheckpoint, "the checkpoint is damaged: its processes do not fit together")

func (s *Service) revive(r *blocks.Reader, cold *coldImage, i *image) error {
	var stored storedImage
	if err := r.Document(cold.record.Ref, imageSchema(&cold.list, nil, r), &stored); err != nil {
		return err
	}
	if stored.objects == nil || !tree.IsOrdered(stored.members) {
		return errBadImage
	}
	i.members, i.objects, i.lastPID, i.forkAdvice = stored.members, stored.objects, stored.lastPID, stored.forkAdvice
	i.past = stored.past
	if stored.dump != nil {
		return s.reviveDump(r, cold, &stored, i)
	}
	planned, err := tree.Plan(i.members)
	if err != nil {
		return errBadImage
	}
	for _, f := range planned {
		i.families = append(i.families, family{Family: f})
	}
	for _, record := range stored.processes {
		p := &process{
			Subject: record.Subject, state: record.state, advice: record.advice, layout: record.layout, live: record.live, resident: record.resident,
		}
		at := slices.IndexFunc(planned, func(f *tree.Family) bool { return slices.Contains(f.Members, p.PID) })
		if at < 0 || record.space == nil {
			return errBadImage
		}
		if i.processes = append(i.processes, p); record.heaviest {
			i.families[at].heaviest = p
		}
		if err := p.state.Adapt(cold.origin, s.defaults); err != nil {
			return err
		}
		if record.heaviest && record.templated {
			p.template, err = s.storedTemplate(cold, record.space, len(p.advice) == 0)
		} else {
			p.space, err = record.space.Load(r)
		}
		if err != nil {
			return fmt.Errorf("read the memory of %s: %w", p.Subject, err)
		}
	}
	return nil
}
