package procdriver

import (
	"context"
	"os"

	"golang.org/x/sys/unix"

	"deltabox/golib/driver"
	"deltabox/golib/fault"
	"deltabox/golib/procdriver/protocol"
)

type image struct {
	*Processes
	id    protocol.ID
	costs driver.Costs
}

func (i *image) Costs() driver.Costs { return i.costs }

func (i *image) Release() { protocol.Release.Notify(i.client, i.id) }

func (i *image) Clone(_ context.Context, view driver.View, options driver.CloneOptions) (driver.Spare, error) {
	g := &generation{i.Processes, i.newID()}
	request := protocol.CloneRequest{Image: i.id, Generation: g.id, View: view.ID(), Options: options}
	reply, files, err := protocol.Clone.CallForFiles(i.client, request)
	if err != nil {
		return nil, err
	}
	return &spare{generation: g, channels: channels(reply, files), gate: files[len(files)-1]}, nil
}

// spare is woken through its gate, on which the thread that traces it sleeps: one write, and no reply.
type spare struct {
	generation *generation
	channels   driver.Channels
	gate       *os.File
}

func (s *spare) tell(verdict byte) error {
	defer s.gate.Close()
	return unix.Sendto(int(s.gate.Fd()), []byte{verdict}, unix.MSG_NOSIGNAL, nil)
}

func (s *spare) Wake() (driver.Generation, driver.Channels, error) {
	if err := s.tell(protocol.GateWake); err != nil {
		s.closeChannels()
		return nil, nil, fault.New(fault.Internal, "the clone was killed before it ran: %w", err)
	}
	return s.generation, s.channels, nil
}

func (s *spare) Discard() {
	_ = s.tell(protocol.GateDiscard)
	s.generation.Close() // so that Settle waits for it
	s.closeChannels()
}

func (s *spare) closeChannels() {
	for _, file := range s.channels {
		file.Close()
	}
}
