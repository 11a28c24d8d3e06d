package procsd

import (
	"slices"
	"strings"

	"deltabox/golib/driver"
	"deltabox/golib/procs/procsrpc"
	"deltabox/golib/procs/tree"
	"deltabox/golib/sys/procfs"
)

// list walks the tree as it runs. A process that ends meanwhile is left out.
func (s *Service) list(id procsrpc.ID) ([]driver.Process, error) {
	box, known := s.sandboxes.get(id)
	if !known {
		return nil, errClosed
	}
	box.mu.Lock()
	defer box.mu.Unlock()
	if box.current == nil {
		return nil, errClosed
	}
	all := []driver.Process{}
	procfs.Descendants(box.current.init.PID, func(host int, status, parent procfs.Fields) {
		args, _ := procfs.Arguments(host)
		all = append(all, driver.Process{
			PID: status.Inner("NSpid"), Parent: max(parent.Inner("NSpid"), tree.InitPID),
			Group: status.Inner("NSpgid"), Session: status.Inner("NSsid"),
			Args: args, Name: status.Text("Name"), Zombie: strings.HasPrefix(status.Text("State"), "Z"),
		})
	})
	slices.SortFunc(all, func(a, b driver.Process) int { return a.PID - b.PID })
	return slices.CompactFunc(all, func(a, b driver.Process) bool { return a.PID == b.PID }), nil
}
