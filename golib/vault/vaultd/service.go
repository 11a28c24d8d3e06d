// Package vaultd is the helper's side of the vault. It joins saved files and stored processes into a stored checkpoint,
// and parts them again.
package vaultd

import (
	"context"
	"sync"
	"sync/atomic"

	"deltabox/golib/driver"
	"deltabox/golib/fault"
	"deltabox/golib/log"
	"deltabox/golib/vault/blocks"
	"deltabox/golib/vault/vaultrpc"
	"deltabox/golib/wire"
)

// service serves one store.
type service[F, P any] struct {
	vault     *blocks.Vault
	files     HostFiles[F]
	processes Processes[P]

	mu     sync.Mutex // guards the rest
	stored map[vaultrpc.ID]*blocks.Pin
	jobs   map[vaultrpc.ID]*job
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

// loggedAs gives the job's context, with the sandbox of a request's.
func (j *job) loggedAs(request context.Context) context.Context {
	return log.WithSandbox(j, log.Sandbox(request))
}

func newJob() *job {
	j := &job{}
	j.Context, j.cancel = context.WithCancel(context.Background())
	return j
}

// Register adds the vault driver's calls to a server.
func Register[F, P any](server *wire.Server, v *blocks.Vault, files HostFiles[F], processes Processes[P]) {
	s := &service[F, P]{vault: v, files: files, processes: processes, stored: map[vaultrpc.ID]*blocks.Pin{}, jobs: map[vaultrpc.ID]*job{}}
	vaultrpc.Put.HandleWithContext(server, s.put)
	vaultrpc.Get.Handle(server, s.get)
	vaultrpc.Adopt.Handle(server, wire.NoReply(s.adopt))
	vaultrpc.Pins.HandleWithFiles(server, func(context.Context, wire.None) (wire.None, []int, error) {
		fd, err := v.SharePins()
		if err != nil {
			return false, nil, err
		}
		return true, []int{fd}, nil
	})
	vaultrpc.Load.Handle(server, s.load)
	vaultrpc.Save.Handle(server, wire.NoReply(s.save))
	vaultrpc.Persist.Handle(server, wire.NoReply(s.persist))
	vaultrpc.Release.HandleInOrder(server, func(id vaultrpc.ID) { take(s, s.stored, id).Release() })
	vaultrpc.Inspect.Handle(server, s.inspect)
	vaultrpc.UnpackFiles.HandleWithContext(server, s.unpackFiles)
	vaultrpc.RoomToUnpack.Handle(server, s.roomToUnpack)
	vaultrpc.UnpackProcesses.Handle(server, wire.NoReply(s.unpackProcesses))

	vaultrpc.List.Handle(server, func(wire.None) ([]driver.Metadata, error) { return v.List() })
	vaultrpc.Named.Handle(server, v.Named)
	vaultrpc.Metadata.Handle(server, v.Metadata)
	vaultrpc.Remove.Handle(server, wire.NoReply(v.Remove))
	vaultrpc.GC.Handle(server, func(wire.None) (int64, error) {
		defer files.Sweep()
		return v.GC()
	})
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

func keep[F, P, T any](s *service[F, P], all map[vaultrpc.ID]T, id vaultrpc.ID, value T) {
	s.mu.Lock()
	defer s.mu.Unlock()
	all[id] = value
}

func take[F, P, T any](s *service[F, P], all map[vaultrpc.ID]T, id vaultrpc.ID) T {
	s.mu.Lock()
	defer s.mu.Unlock()
	defer delete(all, id)
	return all[id]
}

// job gives a cancelled one if it has been ended.
func (s *service[F, P]) job(id vaultrpc.ID) *job {
	s.mu.Lock()
	defer s.mu.Unlock()
	j := s.jobs[id]
	if j == nil {
		j = newJob()
		j.cancel()
	}
	return j
}

func (s *service[F, P]) pinOf(id vaultrpc.ID) (*blocks.Pin, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if pin := s.stored[id]; pin != nil {
		return pin, nil
	}
	return nil, fault.New(fault.CheckpointNotFound, "the checkpoint has been released")
}

func (s *service[F, P]) put(ctx context.Context, request vaultrpc.PutRequest) (blocks.Ref, error) {
	m := Manifest[F, P]{metadata: request.Metadata, state: request.State}
	pin, err := s.vault.Write(s.job(request.Job).loggedAs(ctx), func(w *blocks.Writer) (_ blocks.Ref, err error) {
		done := log.Step(ctx, "put.files")
		m.files, err = s.files.Pack(w, request.Files)
		if done(&err); err == nil {
			done = log.Step(ctx, "put.processes")
			m.processes, err = s.processes.Pack(w, request.Processes)
			done(&err)
		}
		if err != nil {
			return blocks.Ref{}, err
		}
		return w.PutDocument(nil, &m)
	})
	if err == nil {
		log.Failure(ctx, "keep a checkpoint's Python for the next helper", s.files.Hold(s.vault, &m.files, s.pins()))
	}
	return s.hold(request.Stored, pin, err)
}

// hold follows a call that makes a pin, and takes its error.
func (s *service[F, P]) hold(id vaultrpc.ID, pin *blocks.Pin, err error) (blocks.Ref, error) {
	if err != nil {
		return blocks.Ref{}, err
	}
	keep(s, s.stored, id, pin)
	return pin.Ref, nil
}

func (s *service[F, P]) get(request vaultrpc.GetRequest) (blocks.Ref, error) {
	pin, err := s.vault.Get(request.Checkpoint)
	if err == nil {
		s.holdAgain(pin, request.Checkpoint)
	}
	return s.hold(request.Stored, pin, err)
}

// adopt reads the manifest, since a helper that closed its vault before it ended has let the blocks go.
func (s *service[F, P]) adopt(request vaultrpc.AdoptRequest) error {
	if _, err := s.read(&blocks.Pin{Ref: request.Root}); err != nil {
		return err
	}
	pin, err := s.vault.Adopt(request.Root)
	if _, err = s.hold(request.Stored, pin, err); err == nil {
		log.Failure(context.Background(), "keep a dead helper's Python", s.holdHost(pin, s.pins()))
	}
	return err
}

func (s *service[F, P]) persist(request vaultrpc.PersistRequest) error {
	pin, err := s.pinOf(request.Stored)
	if err != nil {
		return err
	}
	return s.vault.Persist(request.Metadata, pin, func(draft string) error {
		record := s.record(request.Metadata.ID)
		record.Draft = draft
		return s.holdHost(pin, record)
	})
}

func (s *service[F, P]) read(pin *blocks.Pin) (*Manifest[F, P], error) {
	m := &Manifest[F, P]{}
	return m, s.vault.Read(func(r *blocks.Reader) error { return r.Document(pin.Ref, nil, m) })
}

func (s *service[F, P]) manifest(id vaultrpc.ID) (*Manifest[F, P], error) {
	pin, err := s.pinOf(id)
	if err != nil {
		return nil, err
	}
	return s.read(pin)
}

func (s *service[F, P]) inspect(id vaultrpc.ID) (vaultrpc.Outline, error) {
	m, err := s.manifest(id)
	if err != nil {
		return vaultrpc.Outline{}, err
	}
	return vaultrpc.Outline{Files: s.files.Outline(&m.files), State: m.state}, nil
}

func (s *service[F, P]) unpackFiles(ctx context.Context, request vaultrpc.UnpackFilesRequest) (places []int, _ error) {
	m, err := s.manifest(request.Stored)
	if err != nil {
		return nil, err
	}
	return s.files.Unpack(s.job(request.Job).loggedAs(ctx), s.vault, &m.files, request.Files, request.Home)
}

func (s *service[F, P]) roomToUnpack(request vaultrpc.UnpackFilesRequest) (driver.Need, error) {
	m, err := s.manifest(request.Stored)
	if err != nil {
		return driver.Need{}, err
	}
	return s.files.RoomToUnpack(s.job(request.Job), s.vault, &m.files, request.Files)
}

func (s *service[F, P]) unpackProcesses(request vaultrpc.UnpackProcessesRequest) error {
	m, err := s.manifest(request.Stored)
	if err == nil {
		err = s.processes.CheckMachine(&m.processes)
	}
	if err == nil {
		err = s.files.CheckHost(&m.files, request.View)
	}
	if err != nil {
		return err
	}
	return s.processes.Unpack(&m.processes, request.Processes, request.View)
}

func (s *service[F, P]) usage(held map[string]vaultrpc.ID) (driver.Usage, error) {
	roots := map[string]blocks.Ref{}
	for checkpoint, id := range held {
		if pin, err := s.pinOf(id); err == nil {
			roots[checkpoint] = pin.Ref
		} else if root, known := s.processes.Root(id); known {
			roots[checkpoint] = root
		}
	}
	return s.vault.Usage(roots)
}
