package procs

import (
	"context"
	"encoding/binary"
	"os"
	"time"

	"golang.org/x/sys/unix"

	"deltabox/golib/driver"
	"deltabox/golib/fault"
	"deltabox/golib/procs/procsrpc"
)

type image struct {
	*Processes
	id    procsrpc.ID
	costs driver.Costs
}

func (i *image) Costs() driver.Costs { return i.costs }

func (i *image) Release() { procsrpc.Release.Notify(i.client, i.id) }

func (i *image) Restore(_ context.Context, view driver.View, options driver.RestoreOptions) (driver.Restored, error) {
	g := &generation{i.Processes, i.NewID()}
	request := procsrpc.CloneRequest{Image: i.id, Generation: g.id, View: view.ID(), Options: options}
	reply, files, err := procsrpc.Clone.CallForFiles(i.client, request)
	if err != nil {
		return nil, err
	}
	return &spare{generation: g, channels: channels(reply.Channels, files), gate: files[len(files)-1], expires: reply.Expires}, nil
}

func (i *image) Free() { _, _ = procsrpc.Free.Call(i.client, i.id) }

func (i *image) Memory() (int64, error) { return procsrpc.Measure.Call(i.client, i.id) }

func (i *image) Write(context.Context) (driver.StoredProcesses, error) {
	id := i.NewID()
	if _, err := procsrpc.Write.Call(i.client, procsrpc.MoveRequest{Image: i.id, Cold: id}); err != nil {
		return nil, err
	}
	return i.Cold(id), nil
}

type coldImage struct {
	*Processes
	id procsrpc.ID
}

// Cold takes over a cold image of the helper.
func (p *Processes) Cold(id procsrpc.ID) driver.StoredProcesses { return &coldImage{p, id} }

func (c *coldImage) ID() procsrpc.ID { return c.id }

func (c *coldImage) Release() { procsrpc.Release.Notify(c.client, c.id) }

func (c *coldImage) Read(context.Context) (_ driver.SavedProcesses, err error) {
	made := &image{Processes: c.Processes, id: c.NewID()}
	if made.costs, err = procsrpc.Read.Call(c.client, procsrpc.MoveRequest{Image: made.id, Cold: c.id}); err != nil {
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

func (s *spare) tell(verdict procsrpc.Verdict) error {
	defer s.gate.Close()
	message, _ := binary.Append(nil, binary.LittleEndian, verdict)
	return unix.Sendto(int(s.gate.Fd()), message, unix.MSG_NOSIGNAL, nil)
}

func (s *spare) Wake(limits driver.Limits) (driver.Generation, driver.Channels, error) {
	err := s.tell(procsrpc.Verdict{Wake: true, Limits: limits})
	if err != nil {
		err = fault.New(fault.Internal, "the clone was killed before it ran: %w", err)
	} else if limits != (driver.Limits{}) {
		_, err = procsrpc.Breaches.Call(s.generation.client, procsrpc.BreachesRequest{Generation: s.generation.id})
	}
	if err != nil {
		s.end()
		return nil, nil, err
	}
	return s.generation, s.channels, nil
}

func (s *spare) Discard() {
	_ = s.tell(procsrpc.Verdict{})
	s.end()
}

func (s *spare) end() {
	s.generation.Close() // so that Settle waits for it
	for _, file := range s.channels {
		file.Close()
	}
}
