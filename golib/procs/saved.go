package procs

import (
	"context"
	"encoding/binary"
	"time"

	"golang.org/x/sys/unix"

	"deltabox/golib/driver"
	"deltabox/golib/fault"
	"deltabox/golib/procs/procsrpc"
)

type savedProcesses struct {
	*Processes
	id    procsrpc.ID
	costs driver.Costs
}

func (s *savedProcesses) Costs() driver.Costs { return s.costs }

func (s *savedProcesses) Release() { procsrpc.Release.Notify(s.client, s.id) }

func (s *savedProcesses) Restore(ctx context.Context, view driver.View, options driver.RestoreOptions) (driver.Restored, error) {
	g := s.newGeneration()
	request := procsrpc.RestoreRequest{Saved: s.id, Generation: g.id, View: view.ID(), Options: options}
	reply, files, err := procsrpc.Restore.CallForFiles(g.clientFor(ctx), request)
	if err != nil {
		return nil, err
	}
	g.waker = files[len(files)-1]
	return &spare{generation: g, channels: channels(reply.Channels, files), expires: reply.Expires, reusable: reply.Reusable}, nil
}

// Free fails only if the helper has ended, which has freed them too.
func (s *savedProcesses) Free() { _, _ = procsrpc.Free.Call(s.client, s.id) }

func (s *savedProcesses) Memory() (int64, error) { return procsrpc.Measure.Call(s.client, s.id) }

func (s *savedProcesses) Write(ctx context.Context) (driver.StoredProcesses, error) {
	id := s.NewID()
	if _, err := procsrpc.Write.Call(s.client.For(ctx), procsrpc.MoveRequest{Saved: s.id, Stored: id}); err != nil {
		return nil, err
	}
	return s.Stored(id), nil
}

type storedProcesses struct {
	*Processes
	id procsrpc.ID
}

// Stored takes over stored processes of the helper.
func (p *Processes) Stored(id procsrpc.ID) driver.StoredProcesses { return &storedProcesses{p, id} }

func (s *storedProcesses) ID() procsrpc.ID { return s.id }

func (s *storedProcesses) Release() { procsrpc.Release.Notify(s.client, s.id) }

func (s *storedProcesses) Read(ctx context.Context) (_ driver.SavedProcesses, err error) {
	made := &savedProcesses{Processes: s.Processes, id: s.NewID()}
	if made.costs, err = procsrpc.Read.Call(s.client.For(ctx), procsrpc.MoveRequest{Saved: made.id, Stored: s.id}); err != nil {
		return nil, err
	}
	return made, nil
}

// spare is woken through a socket on which the thread that traces it sleeps: one write, and without limits no reply.
type spare struct {
	generation *generation
	channels   driver.Channels
	expires    time.Duration
	reusable   bool
}

func (s *spare) Life() time.Duration {
	var now unix.Timespec
	if s.expires == 0 || unix.ClockGettime(unix.CLOCK_BOOTTIME, &now) != nil {
		return driver.Ageless
	}
	return s.expires - time.Duration(now.Nano())
}

func (s *spare) Channels() driver.Channels { return s.channels }

func (s *spare) tell(decision procsrpc.Decision) error {
	message, _ := binary.Append(nil, binary.LittleEndian, decision)
	return unix.Sendto(int(s.generation.waker.Fd()), message, unix.MSG_NOSIGNAL, nil)
}

func (s *spare) Wake(limits driver.Limits) (driver.Generation, error) {
	err := s.tell(procsrpc.Decision{Wake: true, Limits: limits})
	if err == nil && s.generation.Doomed() { // a dying helper's socket still takes the message
		err = unix.EPIPE
	}
	if err != nil {
		err = fault.New(fault.Internal, "the restored processes were killed before they ran: %w", err)
	} else if limits != (driver.Limits{}) {
		_, err = procsrpc.Exceeded.Call(s.generation.lastClient(), procsrpc.ExceededRequest{Generation: s.generation.id})
	}
	if err != nil {
		s.generation.Close()
		return nil, err
	}
	s.generation.reusable = s.reusable
	return s.generation, nil
}

func (s *spare) Discard() {
	_ = s.tell(procsrpc.Decision{}) // it fails if the helper has discarded it already
	s.generation.Close()            // so that Settle waits for it
}
