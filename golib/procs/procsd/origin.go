package procsd

import (
	"slices"

	"deltabox/golib/fault"
	"deltabox/golib/files/shim"
	"deltabox/golib/procs/machine"
	"deltabox/golib/procs/memory"
	"deltabox/golib/procs/refusal"
	"deltabox/golib/procs/vdso"
	"deltabox/golib/sys/hostenv"
	"deltabox/golib/vault/blocks"
)

// bridgeVariable, set to 1, has every vDSO count as another kernel's, for tests that have only one kernel.
const bridgeVariable = "DELTABOX_ALWAYS_BRIDGE_VDSO"

// elsewhere is the machine on which another program stored processes.
type elsewhere struct {
	machine machine.Machine
	// vdso is nil if that program kept none.
	vdso []byte
}

// thisMachine has the vDSO as a restored process does, since a thread may be stopped in a call that the shim has diverted.
func thisMachine() (*elsewhere, error) {
	described, err := machine.This()
	if err != nil {
		return nil, err
	}
	here, err := vdso.Here()
	if err != nil {
		return nil, err
	}
	return &elsewhere{described, shim.PatchedVDSO(here.Bytes)}, nil
}

// fit readies processes from there for this processor and kernel.
func (e *elsewhere) fit(r *blocks.Reader, doc *document) error {
	here, err := machine.This()
	if err != nil {
		return err
	}
	for _, p := range doc.processes {
		if !e.machine.SameFeatures(here) || !e.machine.SameVDSO(here) {
			p.state.FitRegisters()
		}
	}
	// CRIU makes a bridge of its own.
	if doc.dump != nil || e.machine.SameVDSO(here) && hostenv.Get(bridgeVariable) != "1" {
		return nil
	}
	old, err := e.oldVDSO(r, doc)
	if err != nil {
		return err
	}
	for i, p := range doc.processes {
		code := p.space.VDSO()
		var shared []memory.Range
		for start, size := range doc.objects.SharedMappings(i) {
			shared = append(shared, memory.Range{Start: start, End: start + size})
		}
		if err := p.space.BridgeVDSO(old, shared); fault.Is(err, fault.Internal) {
			return refusal.CannotGoOn("%s: %w", p.Subject, err)
		} else if err != nil {
			return err
		}
		for address := range p.state.StoppedAt {
			if code.Start <= address && address < code.End && !old.CanResumeAt(address-code.Start) {
				return refusal.CannotGoOn("%s is stopped inside the vDSO of another kernel", p.Subject)
			}
		}
	}
	return nil
}

func (e *elsewhere) oldVDSO(r *blocks.Reader, doc *document) (*vdso.Image, error) {
	if e.vdso != nil {
		old, err := vdso.Parse(e.vdso)
		if err != nil {
			return nil, errDamaged
		}
		return old, nil
	}
	// All the processes had the same, so one that knows its functions serves for all.
	for _, p := range doc.processes {
		if old, err := p.space.InferVDSO(r); old != nil || err != nil {
			return old, err
		}
	}
	if len(doc.processes) == 0 {
		return &vdso.Image{}, nil
	}
	return nil, refusal.CannotGoOn("they call the vDSO of another kernel, and the release that stored them kept no copy")
}

// explain names the way out when the kernel, or CRIU, will not make something that processes had in another program.
func explain(err error) error {
	flat := fault.From(err)
	if flat.Code == fault.Internal && flat.Errno != 0 || slices.Contains([]fault.Code{fault.UnsupportedState, fault.HostUnsupported}, flat.Code) {
		return refusal.CannotGoOn("%w", err)
	}
	return err
}
