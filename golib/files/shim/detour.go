package shim

import "bytes"

// A detour maps the shim into a program that is starting, whatever code follows its call, and with no tracing, which
// its debugger would prevent. The call returns into a jump to the bootstrap, and is then made again.

// Detour takes the process's only thread. If it gives true, the call's answer must be its own number.
func (p *Process) Detour(returnAddress int) bool {
	text, call := p.mappingAt(returnAddress), returnAddress-len(syscallCode)
	displaced := make([]byte, jumpSize)
	if p.mapped || !p.CanHaveShim() || !isPatchable(text) || p.read(returnAddress, displaced) != nil {
		return false
	}
	a, err := p.withBootstrap(text)
	if err != nil {
		return false
	}
	a.enter(site{}, call, a.address)
	a.add(displaced...)
	return p.write(a.address, a.code) == nil && p.write(returnAddress, detourFrom(returnAddress, text.End)) == nil
}

// EndDetour puts back the code after a call, if a detour has displaced it.
func (p *Process) EndDetour(returnAddress int) error {
	text, code := p.mappingAt(returnAddress), make([]byte, jumpSize)
	if !isPatchable(text) {
		return nil
	}
	if err := p.read(returnAddress, code); err != nil || !bytes.Equal(code, detourFrom(returnAddress, text.End)) {
		return err
	}
	if err := p.read(text.End-longestTrampoline+enterSize, code); err != nil {
		return err
	}
	return p.write(returnAddress, code)
}

func detourFrom(address, textEnd int) []byte {
	a := assembly{address: address}
	a.jump(textEnd - longestTrampoline)
	return a.code
}
