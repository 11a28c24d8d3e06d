package procsd

import (
	"deltabox/golib/api"
	"deltabox/golib/procs/limits"
	"deltabox/golib/procs/procsrpc"
)

// unlockedTries is how often a measurement gives way to a checkpoint, before one has to wait for it.
const unlockedTries = 3

func (s *Service) footprint(id procsrpc.ID) (api.Footprint, error) {
	box, known := s.sandboxes.get(id)
	if !known {
		return api.Footprint{}, errClosed
	}
	box.mu.Lock()
	defer box.mu.Unlock()
	for try := 0; box.current != nil; try++ {
		g, pauses := box.current, box.current.pauses
		taken, err := box.measure(try < unlockedTries)
		if err != nil || box.current == g && g.pauses == pauses { // a pause may have moved files about
			return taken, err
		}
	}
	return api.Footprint{}, errClosed
}

// measure needs mu. With unlocked it lets go of that meanwhile, since commands would wait for a walk of many files.
func (box *sandbox) measure(unlocked bool) (api.Footprint, error) {
	init, mounts := box.current.init.PID, box.current.mounts
	written, err := mounts.OpenWritten()
	for _, dir := range written {
		defer dir.Close()
	}
	if err != nil {
		return api.Footprint{}, err
	}
	if unlocked {
		box.mu.Unlock()
		defer box.mu.Lock()
	}
	taken := limits.Footprint(init, written)
	taken.FreeDisk = mounts.FreeSpace()
	return taken, nil
}
