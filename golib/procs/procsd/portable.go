package procsd

import (
	"os"

	"deltabox/golib/driver"
	"deltabox/golib/fault"
	"deltabox/golib/procs/machine"
	"deltabox/golib/procs/memory"
	"deltabox/golib/procs/procsrpc"
	"deltabox/golib/procs/task"
	"deltabox/golib/vault/blocks"
)

// Portable is a cold image with all that another program needs to use it.
type Portable struct {
	record  blocks.Ref            `stored:"record"`
	files   []memory.PortableFile `stored:"files"`
	origin  task.Defaults         `stored:"origin"`
	machine machine.Machine       `stored:"machine"`
	byCRIU  bool                  `stored:"byCRIU"`
}

// Pack describes a cold image. fromHost says which paths of its sandbox show the host's files.
func (s *Service) Pack(w *blocks.Writer, id procsrpc.ID, fromHost func(path string) bool) (Portable, error) {
	cold, known := s.colds.get(id)
	if !known {
		return Portable{}, errReleased
	}
	here, err := machine.This()
	if err != nil {
		return Portable{}, err
	}
	files, err := cold.list.Portable(w, fromHost)
	return Portable{cold.record.Ref, files, *cold.origin, here, cold.byCRIU}, err
}

// CheckMachine says why this machine cannot run the image, if it cannot.
func (*Service) CheckMachine(p *Portable) error { return p.machine.Check() }

// trustVariable, set to 1, lets archives with CRIU's dumps in.
const trustVariable = "DELTABOX_TRUST_CRIU_ARCHIVES"

// CheckTrust says why the image must not be taken from an archive. A dump tells CRIU what to do, and nothing checks it.
func (*Service) CheckTrust(p *Portable) error {
	if p.byCRIU && os.Getenv(trustVariable) != "1" {
		return fault.New(fault.UnsupportedState, "the archive holds a dump of CRIU's, which would be restored with root's rights: "+
			"if you trust its maker, set %s=1", trustVariable)
	}
	return nil
}

// Unpack makes a cold image. Its mapped files are opened in a view of its snapshot, which is used up.
func (s *Service) Unpack(p *Portable, id procsrpc.ID, viewID driver.ViewID) error {
	cold := newColdImage(&memory.Habits{}, &p.origin, p.byCRIU)
	err := s.useUp(viewID, func(tree Tree) error {
		return s.vault.Read(func(r *blocks.Reader) (err error) {
			cold.files, cold.list, err = memory.Reopen(r, tree, p.files, tree.FromHost)
			return err
		})
	})
	if err == nil {
		cold.record, err = s.vault.Pin(p.record)
	}
	if err != nil {
		cold.release()
		return err
	}
	s.colds.put(id, cold)
	return nil
}

// Root gives the tree of a cold image.
func (s *Service) Root(id procsrpc.ID) (blocks.Ref, bool) {
	cold, known := s.colds.get(id)
	if !known {
		return blocks.Ref{}, false
	}
	return cold.record.Ref, true
}
