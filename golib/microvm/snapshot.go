package microvm

import (
	"context"
	"errors"
	"os"
	"path/filepath"
	"sync/atomic"
	"time"

	"deltabox/golib/microvm/control"
	"deltabox/golib/microvm/protocol"
)

// snapshot is a whole machine on the host's disk, for as long as it has shares. Nil is none.
type snapshot struct {
	control.Snapshot
	shares atomic.Int64
}

func (s *snapshot) share() *snapshot {
	if s != nil {
		s.shares.Add(1)
	}
	return s
}

func (s *snapshot) drop() {
	if s != nil && s.shares.Add(-1) == 0 {
		_ = os.RemoveAll(s.Dir)
	}
}

// finishForks drops the share that save gave. No more machines will start from it.
func (s *snapshot) finishForks() {
	_ = os.Remove(filepath.Join(s.Dir, control.DiskName))
	s.drop()
}

// save takes a snapshot. Calls and connections go on afterwards, whether or not it fails.
func (m *machine) save() (*snapshot, error) {
	m.saving.Lock()
	defer m.saving.Unlock()
	dir, err := m.backend.makeDir("snapshot-")
	if err != nil {
		return nil, err
	}
	request := control.SaveRequest{Dir: dir}
	if m.latest != nil {
		request.Parent = m.latest.Snapshot
	}
	made := (&snapshot{Snapshot: control.Snapshot{Dir: dir, Depth: request.Parent.Depth + 1}}).share()
	err = m.whileParked(func() error {
		_, err := control.Save.Call(m.monitor.Client, request)
		return err
	})
	if err != nil {
		made.drop()
		return nil, err
	}
	m.latest.drop()
	m.latest = made.share()
	return made, nil
}

// whileParked runs work while the machine has no connection, as Firecracker would reset that.
func (m *machine) whileParked(work func() error) error {
	late := time.AfterFunc(m.spec.Patience, func() { m.link.Fail(errors.New("it does not answer")) })
	parking := m.link.Park()
	late.Stop()
	var err error
	if parking == nil {
		err = work()
		parking = m.connect(protocol.Hello{Resume: true})
	}
	if parking != nil {
		m.link.Fail(parking)
		<-m.life.Done()
		return context.Cause(m.life)
	}
	return err
}
