package procsd

import (
	"deltabox/golib/driver"
	"deltabox/golib/fault"
	"deltabox/golib/procs/machine"
	"deltabox/golib/procs/memory"
	"deltabox/golib/procs/procsrpc"
	"deltabox/golib/procs/task"
	"deltabox/golib/sys/hostenv"
	"deltabox/golib/vault/blocks"
)

// Packed is stored processes with all that another program needs to use them.
type Packed struct {
	root    blocks.Ref          `stored:"record"`
	files   []memory.PackedFile `stored:"files"`
	origin  task.Defaults       `stored:"origin"`
	machine machine.Machine     `stored:"machine"`
	vdso    blocks.Ref          `stored:"vdso"` // a document of its bytes
	byCRIU  bool                `stored:"byCRIU"`
}

// Pack describes stored processes.
func (s *Service) Pack(w *blocks.Writer, id procsrpc.ID) (packed Packed, err error) {
	stored, known := s.stored.get(id)
	if !known || !stored.users.hold() {
		return packed, errReleased
	}
	defer stored.release()
	made := stored.elsewhere
	if made == nil {
		if made, err = thisMachine(); err != nil {
			return packed, err
		}
	}
	packed = Packed{root: stored.root.Ref, origin: *stored.origin, machine: made.machine, byCRIU: stored.byCRIU}
	if packed.files, err = stored.files.Pack(w); err == nil && made.vdso != nil {
		packed.vdso, err = w.PutDocument(nil, &made.vdso)
	}
	return packed, err
}

// CheckMachine says why this machine cannot run the processes, if it cannot.
func (*Service) CheckMachine(p *Packed) error { return p.machine.Check() }

// trustVariable, set to 1, lets archives with CRIU's dumps in.
const trustVariable = "DELTABOX_TRUST_CRIU_ARCHIVES"

// CheckTrust says why the processes must not be taken from an archive. A dump tells CRIU what to do, and nothing checks it.
func (*Service) CheckTrust(p *Packed) error {
	if p.byCRIU && hostenv.Get(trustVariable) != "1" {
		return fault.New(fault.UnsupportedState, "the archive holds a dump of CRIU's, which would be restored with root's rights: "+
			"if you trust its maker, set %s=1", trustVariable)
	}
	return nil
}

// Unpack makes stored processes. Their mapped files are opened in a view of their saved files, which is used up.
func (s *Service) Unpack(p *Packed, id procsrpc.ID, viewID driver.ViewID) error {
	stored := newStoredProcesses(&memory.WorkingSets{}, &p.origin, p.byCRIU)
	stored.elsewhere = &elsewhere{machine: p.machine}
	err := s.openInView(viewID, func(tree Tree) (err error) {
		stored.files, err = catalog.Unpack(s.vault, tree, p.files)
		return err
	})
	if err == nil && !p.vdso.IsZero() {
		err = s.vault.Read(func(r *blocks.Reader) error { return r.Document(p.vdso, nil, &stored.elsewhere.vdso) })
	}
	if err == nil {
		stored.root, err = s.vault.Pin(p.root)
	}
	if err != nil {
		stored.release()
		return err
	}
	s.stored.put(id, stored)
	return nil
}

// Root gives the tree of stored processes.
func (s *Service) Root(id procsrpc.ID) (blocks.Ref, bool) {
	stored, known := s.stored.get(id)
	if !known {
		return blocks.Ref{}, false
	}
	return stored.root.Ref, true
}
