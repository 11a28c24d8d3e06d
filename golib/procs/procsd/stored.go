package procsd

import (
	"context"
	"errors"
	"slices"

	"deltabox/golib/driver"
	"deltabox/golib/fault"
	"deltabox/golib/fault/failpoint"
	"deltabox/golib/log"
	"deltabox/golib/procs/memory"
	"deltabox/golib/procs/object"
	"deltabox/golib/procs/procsrpc"
	"deltabox/golib/procs/refusal"
	"deltabox/golib/procs/seccomp"
	"deltabox/golib/procs/task"
	"deltabox/golib/procs/tree"
	"deltabox/golib/vault/blocks"
	"deltabox/golib/vault/codec"
)

// storedProcesses is saved processes in the vault. The files that they use stay open.
type storedProcesses struct {
	root        *blocks.Pin // of a document
	files       *memory.StoredFiles
	workingSets *memory.WorkingSets
	origin      *task.Defaults // of the helper that wrote it
	elsewhere   *elsewhere     // nil if that was this one
	users       users          // the engine, and whatever is yet to be read from it
	byCRIU      bool
}

// catalog is the copies of files that stored processes share.
var catalog memory.Catalog

func newStoredProcesses(workingSets *memory.WorkingSets, origin *task.Defaults, byCRIU bool) *storedProcesses {
	s := &storedProcesses{workingSets: workingSets, origin: origin, byCRIU: byCRIU}
	s.users.Store(1)
	return s
}

func (s *storedProcesses) release() {
	if s.users.Add(-1) == 0 {
		s.root.Release()
		s.files.Release()
	}
}

// holdIfSound gives a memory.Stored's Hold, for blocks that were written or verified after the token.
func (s *storedProcesses) holdIfSound(vault *blocks.Vault, token blocks.Token) func() (func(), bool) {
	return func() (func(), bool) { return s.release, vault.UnchangedSince(token) && s.users.hold() }
}

// document is what the vault holds of saved processes.
type document struct {
	members    []tree.Member     `stored:"members"`
	processes  []processDocument `stored:"processes"`
	objects    *object.Set       `stored:"objects"`
	lastPID    string            `stored:"lastPID"`
	forkAdvice bool              `stored:"forkAdvice"`
	dump       *blocks.Ref       `stored:"dump"` // the directory, if CRIU saved them
	times      *times            `stored:"past"`
	hostFiles  memory.HostFiles  `stored:"hostFiles"`
	ipcOwners  []ipcOwner        `stored:"ipcOwners"`
}

type processDocument struct {
	refusal.Subject `stored:"Subject"`
	state           *task.Process       `stored:"state"`
	advice          memory.ForkAdvice   `stored:"advice"`
	layout          memory.Layout       `stored:"layout"`
	live            memory.LiveMappings `stored:"live"`
	space           *memory.StoredSpace `stored:"space"`
	resident        int64               `stored:"resident"`
	largest         bool                `stored:"heaviest"`
	templated       bool                `stored:"templated"`
}

func (d *document) isWhole() bool {
	return d.objects != nil && d.objects.Processes() == len(d.processes) && tree.IsOrdered(d.members) && !slices.Contains(d.hostFiles, nil) &&
		(d.dump != nil || !slices.ContainsFunc(d.processes, func(p processDocument) bool { return p.space == nil }))
}

func documentSchema(list *memory.FileList, w *blocks.Writer, r *blocks.Reader) *codec.Schema {
	schema := &codec.Schema{}
	list.Numbering(schema)
	object.Storing(schema, w, r)
	seccomp.Storing(schema)
	return schema
}

// Format gives the schema and the root of what is stored of processes, for the test that pins it.
func Format() (*codec.Schema, any) { return documentSchema(&memory.FileList{}, nil, nil), document{} }

var errReleased = fault.New(fault.CheckpointNotFound, "the checkpoint has been released")

// read makes stored processes warm again.
func (s *Service) read(ctx context.Context, request procsrpc.MoveRequest) (costs driver.Costs, err error) {
	stored, known := s.stored.get(request.Stored)
	if !known {
		return costs, errReleased
	}
	saved, err := s.readStored(ctx, stored)
	if err != nil {
		return costs, err
	}
	costs = saved.costs()
	s.saved.put(request.Saved, saved)
	return costs, nil
}

func (s *Service) readStored(ctx context.Context, stored *storedProcesses) (*savedProcesses, error) {
	saved := &savedProcesses{inherited: inherited{workingSets: stored.workingSets}, fromElsewhere: stored.elsewhere != nil}
	saved.users.Store(1)
	err := s.vault.Read(func(r *blocks.Reader) error {
		list, files, err := stored.files.Open(r)
		if err != nil {
			return err
		}
		saved.files = files
		saved.backing.set(stored, list)
		return errors.Join(s.readDocument(ctx, r, stored, saved), failpoint.Check("store-read"))
	})
	if err != nil {
		s.background.start(saved.release)
		return nil, err
	}
	return saved, nil
}

var errDamaged = fault.New(fault.CorruptCheckpoint, "the checkpoint is damaged: its processes do not fit together")

func (s *Service) readDocument(ctx context.Context, r *blocks.Reader, stored *storedProcesses, saved *savedProcesses) error {
	var doc document
	done := log.Step(ctx, "read.document")
	err := r.Document(stored.root.Ref, documentSchema(&saved.backing.files, nil, r), &doc)
	if done(&err); err != nil {
		return err
	}
	if !doc.isWhole() {
		return errDamaged
	}
	for _, record := range doc.processes {
		if err := record.state.Adapt(stored.origin, s.defaults); err != nil {
			return err
		}
	}
	if stored.elsewhere != nil {
		if err := stored.elsewhere.fit(r, &doc); err != nil {
			return err
		}
	}
	saved.members, saved.objects, saved.lastPID, saved.forkAdvice = doc.members, doc.objects, doc.lastPID, doc.forkAdvice
	saved.times, saved.hostFiles, saved.ipcOwners = doc.times, doc.hostFiles, doc.ipcOwners
	if doc.dump != nil {
		return s.readDump(ctx, r, stored, &doc, saved)
	}
	planned, err := tree.Plan(saved.members)
	if err != nil {
		return errDamaged
	}
	for _, sub := range planned {
		saved.subtrees = append(saved.subtrees, &subtree{Subtree: sub})
	}
	members := make([][]int, len(planned))
	for i, record := range doc.processes {
		p := &process{
			Subject: record.Subject, state: record.state, advice: record.advice, layout: record.layout, live: record.live, resident: record.resident,
		}
		at := slices.IndexFunc(planned, func(sub *tree.Subtree) bool { return slices.Contains(sub.Members, p.PID) })
		if at < 0 {
			return errDamaged
		}
		if saved.processes, members[at] = append(saved.processes, p), append(members[at], i); record.largest {
			saved.subtrees[at].largest = p
		}
	}
	reading := &memoryReading{s, ctx, r, stored, &doc, saved, memory.PageCopies{}}
	return reading.read(members)
}
