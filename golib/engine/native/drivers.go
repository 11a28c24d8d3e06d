package native

import (
	"deltabox/golib/driver"
	"deltabox/golib/engine/backend"
)

func (n *Backend) drivers() *driver.Drivers { return n.current.Load() }

// openDrivers has the roster answer in their run directory, until they are closed.
func (n *Backend) openDrivers() (driver.Drivers, error) {
	drivers, err := n.open()
	if err != nil {
		return drivers, err
	}
	stop, closeDrivers := n.roster.Listen(drivers.RunDir), drivers.Close
	drivers.Close = func() error {
		stop()
		return closeDrivers()
	}
	return drivers, nil
}

// surviving runs work with the drivers. If those turn out to have died, it opens new ones and runs it once more.
func surviving[T any](n *Backend, work func(*driver.Drivers) (T, error)) (T, error) {
	used := n.drivers()
	result, err := work(used)
	if err == nil || !used.Died() {
		return result, err
	}
	if err := n.replace(used); err != nil {
		return result, err
	}
	return work(n.drivers())
}

// survive is surviving for work that gives nothing.
func (n *Backend) survive(work func(*driver.Drivers) error) error {
	_, err := surviving(n, func(d *driver.Drivers) (none struct{}, _ error) { return none, work(d) })
	return err
}

// replace leaves each sandbox with an ended session, which a rollback replaces.
func (n *Backend) replace(dead *driver.Drivers) error {
	n.replacing.Lock()
	defer n.replacing.Unlock()
	if n.closed.Load() {
		return backend.ErrStoreClosed
	} else if n.drivers() != dead {
		return nil
	}
	fresh, err := n.openDrivers()
	if err != nil {
		return err
	}
	n.cache.Recover(fresh.Vault)
	n.current.Store(&fresh)
	return dead.Close()
}
