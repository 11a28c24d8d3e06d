// Package keeping is the helper's half of the vault driver. It joins a snapshot and a cold image into an entry,
// and parts them again.
package keeping

import (
	"context"
	"sync"
	"sync/atomic"

	"deltabox/golib/driver"
	"deltabox/golib/fault"
	"deltabox/golib/helper/generation"
	"deltabox/golib/helper/vault"
	"deltabox/golib/helper/view"
	"deltabox/golib/vaultdriver/protocol"
	"deltabox/golib/wire"
)

// Manifest is the root of a checkpoint in the vault.
type Manifest struct {
	label driver.Label        `stored:"label"`
	files view.Packed         `stored:"files"`
	image generation.Portable `stored:"image"`
	state []byte              `stored:"state"`
}

// Service serves one store.
type Service struct {
	vault       *vault.Vault
	views       *view.Service
	generations *generation.Service

	mu      sync.Mutex // guards the rest
	entries map[protocol.ID]*vault.Pin
	jobs    map[protocol.ID]*job
}

type job struct {
	context.Context
	cancel      context.CancelFunc
	done, total atomic.Int64
}

func (j *job) progress(done, total int64) {
	j.done.Store(done)
	j.total.Store(total)
}

func newJob() *job {
	j := &job{}
	j.Context, j.cancel = context.WithCancel(context.Background())
	return j
}

// Register adds the vault driver's calls to a server.
func Register(server *wire.Server, v *vault.Vault, views *view.Service, generations *generation.Service) {
	s := &Service{vault: v, views: views, generations: generations, entries: map[protocol.ID]*vault.Pin{}, jobs: map[protocol.ID]*job{}}
	protocol.Put.Handle(server, wire.NoReply(s.put))
	protocol.Get.Handle(server, wire.NoReply(s.get))
	protocol.Import.Handle(server, s.load)
	protocol.Export.Handle(server, wire.NoReply(s.save))
	protocol.Persist.Handle(server, wire.NoReply(s.persist))
	protocol.Release.HandleInOrder(server, func(id protocol.ID) { take(s, s.entries, id).Release() })
	protocol.Inspect.Handle(server, s.inspect)
	protocol.UnpackFiles.Handle(server, s.unpackFiles)
	protocol.UnpackImage.Handle(server, wire.NoReply(s.unpackImage))

	protocol.Labels.Handle(server, func(wire.None) ([]driver.Label, error) { return v.Labels() })
	protocol.Label.Handle(server, v.Label)
	protocol.Remove.Handle(server, wire.NoReply(v.Remove))
	protocol.Collect.Handle(server, func(wire.None) (int64, error) { return v.Collect() })
	protocol.Usage.Handle(server, s.usage)
	protocol.IndexBytes.Handle(server, func(wire.None) (int64, error) { return v.IndexBytes(), nil })
	protocol.Settle.Handle(server, func(wire.None) (wire.None, error) {
		v.Settle()
		return true, nil
	})

	protocol.BeginJob.HandleInOrder(server, func(id protocol.ID) { keep(s, s.jobs, id, newJob()) })
	protocol.EndJob.HandleInOrder(server, func(id protocol.ID) {
		if ended := take(s, s.jobs, id); ended != nil {
			ended.cancel()
		}
	})
	protocol.Progress.Handle(server, func(id protocol.ID) (protocol.Moved, error) {
		j := s.job(id)
		return protocol.Moved{Done: j.done.Load(), Total: j.total.Load()}, nil
	})
}

func keep[T any](s *Service, all map[protocol.ID]T, id protocol.ID, value T) {
	s.mu.Lock()
	defer s.mu.Unlock()
	all[id] = value
}

func take[T any](s *Service, all map[protocol.ID]T, id protocol.ID) T {
	s.mu.Lock()
	defer s.mu.Unlock()
	defer delete(all, id)
	return all[id]
}

// job gives a cancelled one if it has been ended.
func (s *Service) job(id protocol.ID) *job {
	s.mu.Lock()
	defer s.mu.Unlock()
	j := s.jobs[id]
	if j == nil {
		j = newJob()
		j.cancel()
	}
	return j
}

func (s *Service) entry(id protocol.ID) (*vault.Pin, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if pin := s.entries[id]; pin != nil {
		return pin, nil
	}
	return nil, fault.New(fault.CheckpointNotFound, "the checkpoint has been released")
}

func (s *Service) put(request protocol.PutRequest) error {
	pin, err := s.vault.Write(s.job(request.Job), func(w *vault.Writer) (_ vault.Ref, err error) {
		m := Manifest{label: request.Label, state: request.State}
		if m.files, err = s.views.Pack(w, request.Files); err == nil {
			m.image, err = s.generations.Pack(w, request.Image, s.views.FromHost(request.Files.Base.ID))
		}
		if err != nil {
			return vault.Ref{}, err
		}
		return w.PutDocument(nil, &m)
	})
	if err == nil {
		keep(s, s.entries, request.Entry, pin)
	}
	return err
}

func (s *Service) get(request protocol.GetRequest) error {
	pin, err := s.vault.Get(request.Checkpoint)
	if err == nil {
		keep(s, s.entries, request.Entry, pin)
	}
	return err
}

func (s *Service) persist(request protocol.PersistRequest) error {
	pin, err := s.entry(request.Entry)
	if err != nil {
		return err
	}
	return s.vault.Persist(request.Label, pin)
}

func (s *Service) read(pin *vault.Pin) (*Manifest, error) {
	m := &Manifest{}
	return m, s.vault.Read(func(r *vault.Reader) error { return r.Document(pin.Ref, nil, m) })
}

func (s *Service) manifest(id protocol.ID) (*Manifest, error) {
	pin, err := s.entry(id)
	if err != nil {
		return nil, err
	}
	return s.read(pin)
}

func (s *Service) inspect(id protocol.ID) (protocol.Outline, error) {
	m, err := s.manifest(id)
	if err != nil {
		return protocol.Outline{}, err
	}
	return protocol.Outline{Files: m.files.Outline(), State: m.state}, m.image.Check()
}

func (s *Service) unpackFiles(request protocol.UnpackFilesRequest) ([]int, error) {
	m, err := s.manifest(request.Entry)
	if err != nil {
		return nil, err
	}
	return s.views.Unpack(s.job(request.Job), s.vault, &m.files, request.Files, request.Home)
}

func (s *Service) unpackImage(request protocol.UnpackImageRequest) error {
	m, err := s.manifest(request.Entry)
	if err != nil {
		return err
	}
	return s.generations.Unpack(&m.image, request.Image, request.View)
}

func (s *Service) usage(held map[string]protocol.ID) (driver.Usage, error) {
	roots := map[string]vault.Ref{}
	for checkpoint, id := range held {
		if pin, err := s.entry(id); err == nil {
			roots[checkpoint] = pin.Ref
		} else if record, known := s.generations.Record(id); known {
			roots[checkpoint] = record
		}
	}
	return s.vault.Usage(roots)
}
