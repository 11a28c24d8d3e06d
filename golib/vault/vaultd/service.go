// Package vaultd is the helper's half of the vault driver. It joins a snapshot and a cold image into an entry,
// and parts them again.
package vaultd

import (
	"context"
	"sync"
	"sync/atomic"

	"deltabox/golib/driver"
	"deltabox/golib/fault"
	"deltabox/golib/files/filesd"
	"deltabox/golib/procs/procsd"
	"deltabox/golib/vault/blocks"
	"deltabox/golib/vault/vaultrpc"
	"deltabox/golib/wire"
)

// Manifest is the root of a checkpoint in the vault.
type Manifest struct {
	label driver.Metadata `stored:"label"`
	files filesd.Packed   `stored:"files"`
	image procsd.Portable `stored:"image"`
	state []byte          `stored:"state"`
}

// Service serves one store.
type Service struct {
	vault       *blocks.Vault
	views       *filesd.Service
	generations *procsd.Service

	mu      sync.Mutex // guards the rest
	entries map[vaultrpc.ID]*blocks.Pin
	jobs    map[vaultrpc.ID]*job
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
func Register(server *wire.Server, v *blocks.Vault, views *filesd.Service, generations *procsd.Service) {
	s := &Service{vault: v, views: views, generations: generations, entries: map[vaultrpc.ID]*blocks.Pin{}, jobs: map[vaultrpc.ID]*job{}}
	vaultrpc.Put.Handle(server, wire.NoReply(s.put))
	vaultrpc.Get.Handle(server, wire.NoReply(s.get))
	vaultrpc.Import.Handle(server, s.load)
	vaultrpc.Export.Handle(server, wire.NoReply(s.save))
	vaultrpc.Persist.Handle(server, wire.NoReply(s.persist))
	vaultrpc.Release.HandleInOrder(server, func(id vaultrpc.ID) { take(s, s.entries, id).Release() })
	vaultrpc.Inspect.Handle(server, s.inspect)
	vaultrpc.UnpackFiles.Handle(server, s.unpackFiles)
	vaultrpc.UnpackImage.Handle(server, wire.NoReply(s.unpackImage))

	vaultrpc.Labels.Handle(server, func(wire.None) ([]driver.Metadata, error) { return v.Labels() })
	vaultrpc.Label.Handle(server, v.Label)
	vaultrpc.Remove.Handle(server, wire.NoReply(v.Remove))
	vaultrpc.Collect.Handle(server, func(wire.None) (int64, error) { return v.Collect() })
	vaultrpc.Usage.Handle(server, s.usage)
	vaultrpc.IndexBytes.Handle(server, func(wire.None) (int64, error) { return v.IndexBytes(), nil })
	vaultrpc.Settle.Handle(server, func(wire.None) (wire.None, error) {
		v.Settle()
		return true, nil
	})

	vaultrpc.BeginJob.HandleInOrder(server, func(id vaultrpc.ID) { keep(s, s.jobs, id, newJob()) })
	vaultrpc.EndJob.HandleInOrder(server, func(id vaultrpc.ID) {
		if ended := take(s, s.jobs, id); ended != nil {
			ended.cancel()
		}
	})
	vaultrpc.Progress.Handle(server, func(id vaultrpc.ID) (vaultrpc.Moved, error) {
		j := s.job(id)
		return vaultrpc.Moved{Done: j.done.Load(), Total: j.total.Load()}, nil
	})
}

func keep[T any](s *Service, all map[vaultrpc.ID]T, id vaultrpc.ID, value T) {
	s.mu.Lock()
	defer s.mu.Unlock()
	all[id] = value
}

func take[T any](s *Service, all map[vaultrpc.ID]T, id vaultrpc.ID) T {
	s.mu.Lock()
	defer s.mu.Unlock()
	defer delete(all, id)
	return all[id]
}

// job gives a cancelled one if it has been ended.
func (s *Service) job(id vaultrpc.ID) *job {
	s.mu.Lock()
	defer s.mu.Unlock()
	j := s.jobs[id]
	if j == nil {
		j = newJob()
		j.cancel()
	}
	return j
}

func (s *Service) entry(id vaultrpc.ID) (*blocks.Pin, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if pin := s.entries[id]; pin != nil {
		return pin, nil
	}
	return nil, fault.New(fault.CheckpointNotFound, "the checkpoint has been released")
}

func (s *Service) put(request vaultrpc.PutRequest) error {
	pin, err := s.vault.Write(s.job(request.Job), func(w *blocks.Writer) (_ blocks.Ref, err error) {
		m := Manifest{label: request.Label, state: request.State}
		if m.files, err = s.views.Pack(w, request.Files); err == nil {
			m.image, err = s.generations.Pack(w, request.Image, s.views.FromHost(request.Files.Base.ID))
		}
		if err != nil {
			return blocks.Ref{}, err
		}
		return w.PutDocument(nil, &m)
	})
	if err == nil {
		keep(s, s.entries, request.Entry, pin)
	}
	return err
}

func (s *Service) get(request vaultrpc.GetRequest) error {
	pin, err := s.vault.Get(request.Checkpoint)
	if err == nil {
		keep(s, s.entries, request.Entry, pin)
	}
	return err
}

func (s *Service) persist(request vaultrpc.PersistRequest) error {
	pin, err := s.entry(request.Entry)
	if err != nil {
		return err
	}
	return s.vault.Persist(request.Label, pin)
}

func (s *Service) read(pin *blocks.Pin) (*Manifest, error) {
	m := &Manifest{}
	return m, s.vault.Read(func(r *blocks.Reader) error { return r.Document(pin.Ref, nil, m) })
}

func (s *Service) manifest(id vaultrpc.ID) (*Manifest, error) {
	pin, err := s.entry(id)
	if err != nil {
		return nil, err
	}
	return s.read(pin)
}

func (s *Service) inspect(id vaultrpc.ID) (vaultrpc.Outline, error) {
	m, err := s.manifest(id)
	if err != nil {
		return vaultrpc.Outline{}, err
	}
	return vaultrpc.Outline{Files: m.files.Outline(), State: m.state}, m.image.Check()
}

func (s *Service) unpackFiles(request vaultrpc.UnpackFilesRequest) ([]int, error) {
	m, err := s.manifest(request.Entry)
	if err != nil {
		return nil, err
	}
	return s.views.Unpack(s.job(request.Job), s.vault, &m.files, request.Files, request.Home)
}

func (s *Service) unpackImage(request vaultrpc.UnpackImageRequest) error {
	m, err := s.manifest(request.Entry)
	if err != nil {
		return err
	}
	return s.generations.Unpack(&m.image, request.Image, request.View)
}

func (s *Service) usage(held map[string]vaultrpc.ID) (driver.Usage, error) {
	roots := map[string]blocks.Ref{}
	for checkpoint, id := range held {
		if pin, err := s.entry(id); err == nil {
			roots[checkpoint] = pin.Ref
		} else if record, known := s.generations.Record(id); known {
			roots[checkpoint] = record
		}
	}
	return s.vault.Usage(roots)
}
