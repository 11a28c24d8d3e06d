package procdriver

import (
	"context"
	"encoding/binary"
	"os"
	"time"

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
	g := &generation{i.Processes, i.NewID()}
	request := protocol.CloneRequest{Image: i.id, Generation: g.id, View: view.ID(), Options: options}
	reply, files, err := protocol.Clone.CallForFiles(i.client, request)
	if err != nil {
		return nil, err
	}
	return &spare{generation: g, channels: channels(reply.Channels, files), gate: files[len(files)-1], expires: reply.Expires}, nil
}

func (i *image) Free() { _, _ = protocol.Free.Call(i.client, i.id) }

func (i *image) Measure() (int64, error) { return protocol.Measure.Call(i.client, i.id) }

func (i *image) Write(context.Context) (driver.ColdImage, error) {
	id := i.NewID()
	if _, err := protocol.Write.Call(i.client, protocol.MoveRequest{Image: i.id, Cold: id}); err != nil {
		return nil, err
	}
	return i.Cold(id), nil
}

type coldImage struct {
	*Processes
	id protocol.ID
}

// Cold takes over a cold image of the helper.
func (p *Processes) Cold(id protocol.ID) driver.ColdImage { return &coldImage{p, id} }

func (c *coldImage) ID() protocol.ID { return c.id }

func (c *coldImage) Release() { protocol.Release.Notify(c.client, c.id) }

func (c *coldImage) Read(context.Context) (_ driver.Image, err error) {
	made := &image{Processes: c.Processes, id: c.NewID()}
	if made.costs, err = protocol.Read.Call(c.client, protocol.MoveRequest{Image: made.id, Cold: c.id}); err != nil {
		return nil, err
	}
	return made, nil
}

// spare is woken through its gate, on which the thread that traces it sleeps: one write, and without limits no reply.
type spare struct {
	generation *generation
	channels   driver.Channels
	gate       *os.File
	expires    time.Duration
}

func (s *spare) Life() time.Duration {
	var now unix.Timespec
	if s.expires == 0 || unix.ClockGettime(unix.CLOCK_BOOTTIME, &now) != nil {
		return driver.Ageless
	}
	return s.expires - time.Duration(now.Nano())
}

func (s *spare) tell(verdict protocol.Verdict) error {
	defer s.gate.Close()
	message, _ := binary.Append(nil, binary.LittleEndian, verdict)
	return unix.Sendto(int(s.gate.Fd()), message, unix.MSG_NOSIGNAL, nil)
}

func (s *spare) Wake(limits driver.Limits) (driver.Generation, driver.Channels, error) {
	err := s.tell(protocol.Verdict{Wake: true, Limits: limits})
	if err != nil {
		err = fault.New(fault.Internal, "the clone was killed before it ran: %w", err)
	} else if limits != (driver.Limits{}) {
		_, err = protocol.Breaches.Call(s.generation.client, protocol.BreachesRequest{Generation: s.generation.id})
	}
	if err != nil {
		s.end()
		return nil, nil, err
	}
	return s.generation, s.channels, nil
}

func (s *spare) Discard() {
	_ = s.tell(protocol.Verdict{})
	s.end()
}

func (s *spare) end() {
	s.generation.Close() // so that Settle waits for it
	for _, file := range s.channels {
		file.Close()
	}
}
