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
	byCRIU  bool                `stored:"byCRIU"`
}

// Pack describes stored processes. fromHost says which paths of their sandbox show the host's files.
func (s *Service) Pack(w *blocks.Writer, id procsrpc.ID, fromHost func(path string) bool) (Packed, error) {
	stored, known := s.stored.get(id)
	if !known {
		return Packed{}, errReleased
	}
	here, err := machine.This()
	if err != nil {
		return Packed{}, err
	}
	files, err := stored.list.Pack(w, fromHost)
	return Packed{stored.root.Ref, files, *stored.origin, here, stored.byCRIU}, err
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
	err := s.openInView(viewID, func(tree Tree) error {
		return s.vault.Read(func(r *blocks.Reader) (err error) {
			stored.files, stored.list, err = memory.Reopen(r, tree, p.files, tree.FromHost)
			return err
		})
	})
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
