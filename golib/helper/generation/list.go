package generation

import (
	"slices"
	"strings"

	"deltabox/golib/driver"
	"deltabox/golib/helper/procfs"
	"deltabox/golib/helper/tree"
	"deltabox/golib/procdriver/protocol"
)

// list walks the tree as it runs. A process that ends meanwhile is left out.
func (s *Service) list(id protocol.ID) ([]driver.Process, error) {
	box, known := s.sandboxes.get(id)
	if !known {
		return nil, errClosed
	}
	box.mu.Lock()
	defer box.mu.Unlock()
	if box.current == nil {
		return nil, errClosed
	}
	all := appendDescendants([]driver.Process{}, box.current.init.PID, tree.InitPID)
	slices.SortFunc(all, func(a, b driver.Process) int { return a.PID - b.PID })
	return slices.CompactFunc(all, func(a, b driver.Process) bool { return a.PID == b.PID }), nil
}

func appendDescendants(all []driver.Process, host, pid int) []driver.Process {
	threads, _ := procfs.Numbers(host, "task")
	for _, thread := range threads {
		children, _ := procfs.Children(thread)
		for _, child := range children {
			status, err := procfs.ReadFields(child, "status")
			if err != nil {
				continue
			}
			args, _ := procfs.Arguments(child)
			process := driver.Process{
				PID: status.Inner("NSpid"), Parent: pid, Group: status.Inner("NSpgid"), Session: status.Inner("NSsid"),
				Args: args, Name: status.Text("Name"), Zombie: strings.HasPrefix(status.Text("State"), "Z"),
			}
			all = appendDescendants(append(all, process), child, process.PID)
		}
	}
	return all
}
