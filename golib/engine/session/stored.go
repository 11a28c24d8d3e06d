package session

import (
	"deltabox/golib/engine/repl/languages"
	"deltabox/golib/fault"
	"deltabox/golib/vault/codec"
)

// Encode gives the state as the vault keeps it.
func (s *State) Encode() ([]byte, error) { return new(codec.Schema).Encode(s) }

// DecodeState reverses Encode.
func DecodeState(data []byte) (*State, error) {
	s := &State{}
	if err := new(codec.Schema).Decode(data, s); err != nil {
		return nil, err
	}
	hasJob := func(r replState) bool { return r.job == 0 || s.jobs[r.job] != nil }
	whole := hasJob(s.python) && hasJob(s.shell)
	for _, named := range s.named {
		if languages.Find(named.language) == nil {
			return nil, fault.New(fault.HostUnsupported, "the checkpoint has an interpreter of %.40q, which this release lacks", named.language)
		}
		whole = whole && hasJob(named.state)
	}
	for id, j := range s.jobs {
		whole = whole && j != nil && j.id == id
	}
	if !whole {
		return nil, fault.New(fault.CorruptCheckpoint, "the checkpoint is damaged: its list of commands is not whole")
	}
	return s, nil
}
