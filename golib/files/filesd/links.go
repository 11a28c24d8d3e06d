package filesd

import (
	"strings"
	"sync"

	"deltabox/golib/sys/fsops"
)

// linkIndex finds the names of a file that has several. A directory is searched when it is first asked about.
type linkIndex struct {
	mu    sync.Mutex
	byDir map[string]func() (map[uint64][]string, error)
}

// namesOf gives paths in a directory of the run directory. Those of a host directory may be out of date.
func (x *linkIndex) namesOf(run int, dir string, inode uint64) ([]string, error) {
	x.mu.Lock()
	search := x.byDir[dir]
	if search == nil {
		search = sync.OnceValues(func() (map[uint64][]string, error) { return findLinks(run, dir) })
		x.byDir[dir] = search
	}
	x.mu.Unlock()
	links, err := search()
	if err != nil {
		x.forget(dir)
	}
	return links[inode], err
}

// forget takes the directories inside one too.
func (x *linkIndex) forget(dir string) {
	x.mu.Lock()
	defer x.mu.Unlock()
	for known := range x.byDir {
		if known == dir || strings.HasPrefix(known, dir+"/") {
			delete(x.byDir, known)
		}
	}
}

func findLinks(run int, dir string) (map[uint64][]string, error) {
	links := map[uint64][]string{}
	var search fsops.Visit
	search = func(e *fsops.Entry) error {
		stat, err := e.Stat()
		if err == nil && fsops.IsDir(&stat) {
			err = e.Descend(search)
		} else if err == nil && stat.Nlink > 1 {
			links[stat.Ino] = append(links[stat.Ino], e.Path())
		}
		if isOutOfReach(err) { // the host's directories change, and parts of them are private
			return nil
		}
		return err
	}
	return links, fsops.Top(run, dir+"/.").Descend(search)
}
