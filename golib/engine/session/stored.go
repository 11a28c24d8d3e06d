package session

import (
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
	whole := (s.python.job == 0 || s.jobs[s.python.job] != nil) && (s.shell.job == 0 || s.jobs[s.shell.job] != nil)
	for id, j := range s.jobs {
		whole = whole && j != nil && j.id == id
	}
	if !whole {
		return nil, fault.New(fault.CorruptCheckpoint, "the checkpoint is damaged: its list of commands is not whole")
	}
	return s, nil
}
