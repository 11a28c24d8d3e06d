package monitor

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"

	"github.com/firecracker-microvm/firecracker-go-sdk/client/models"

	"deltabox/golib/fault"
	"deltabox/golib/microvm/control"
	"deltabox/golib/microvm/pager"
)

// save leaves the diff in the jail unless all goes well. Firecracker has by then forgotten which pages those were,
// and it adds the next diff to a file that it finds there.
func (m *monitor) save(request control.SaveRequest) error {
	if request.Parent.Depth == 0 {
		if err := pager.CheckHoles(request.Dir); err != nil {
			return fault.New(fault.HostUnsupported, "the store cannot hold a microVM's snapshots: %w", err)
		}
	}
	if err := m.whilePaused(func() error {
		if err := m.api.saveDiff(m.life); err != nil {
			return fmt.Errorf("take a snapshot: %w", err)
		}
		return copyDisk(m.disk, filepath.Join(request.Dir, control.DiskName))
	}); err != nil {
		return err
	}
	depth := request.Parent.Depth + 1
	layer, state := pager.LayerPath(request.Dir, depth), filepath.Join(request.Dir, stateName)
	if err := errors.Join(m.jail.take(memoryName, layer), m.jail.take(stateName, state)); err != nil {
		return err
	}
	if err := pager.Index(request.Dir, depth, request.Parent.Dir); err != nil {
		return err
	}
	for name, path := range map[string]string{memoryName: layer, stateName: state} {
		if err := errors.Join(os.Remove(name), os.Lchown(path, os.Geteuid(), os.Getegid())); err != nil {
			m.stop(err) // the next diff would go into this one
			return err
		}
	}
	return nil
}

func (m *monitor) whilePaused(work func() error) error {
	err := m.api.setState(m.life, models.VMStatePaused)
	if err == nil {
		err = work()
	}
	if failure := m.api.setState(m.life, models.VMStateResumed); failure != nil {
		m.stop(fmt.Errorf("it cannot be resumed: %w", failure))
		return failure
	}
	return err
}
