package object

import (
	"errors"
	"slices"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"

	"deltabox/golib/helper/procfs"
)

// Repoint runs replace, which may put a like directory in the place of any at or under these paths. Whatever
// was on the old ones then moves to the new: working directories, descriptors with their locks and their
// place in a listing, and inotify watches. No inotify instance reports any of it.
//
// The scene needs only its Tree, and each process's Subject and Task. If replace is not run, nothing has changed.
func Repoint(scene *Scene, under []string, replace func() error) error {
	m := &repointing{capturer: newCapturer(scene), under: under}
	defer func() { closeAll(m.locals) }()
	defer m.giveBack()
	err := m.record()
	if err == nil {
		m.unwatch()
		err = replace()
		m.closeDirectories() // one that was not replaced would keep its lock from its successor
		err = errors.Join(err, m.follow())
	}
	m.closeDirectories() // which makes events too
	for _, w := range m.watchers {
		err = errors.Join(err, w.settle(m.capturer, m.removed[w]...))
	}
	return err
}

type repointing struct {
	*capturer
	under    []string
	watchers []*liveWatcher
	removed  map[*liveWatcher][]*watch
}

func (m *repointing) closeDirectories() {
	m.giveBack()
	m.locals = closeSome(m.locals, func(fd int) bool {
		return !slices.ContainsFunc(m.watchers, func(w *liveWatcher) bool { return w.local() == fd })
	})
}

func (m *repointing) covers(path string) bool {
	return slices.ContainsFunc(m.under, func(top string) bool { return strings.HasPrefix(path+"/", top+"/") })
}

func (m *repointing) record() error {
	for _, p := range m.scene.Processes {
		held, err := m.directoriesOf(p)
		if err != nil {
			return err
		}
		m.set.processes = append(m.set.processes, held)
	}
	for _, w := range m.watchers {
		_ = m.findWatched(w.descriptor, w.watches) // a watch that no path leads to is not under these
	}
	return errors.Join(m.steps.run(m.trim), m.failure)
}

func (m *repointing) directoriesOf(p *Process) (held holdings, err error) {
	isReplaced := func(name, link string) bool {
		var stat unix.Stat_t
		return m.covers(link) && !strings.HasSuffix(link, procfs.Deleted) &&
			unix.Stat(procfs.Path(p.Task.ID, name), &stat) == nil && stat.Mode&unix.S_IFMT == unix.S_IFDIR
	}
	fds, err := procfs.Numbers(p.Task.ID, "fd")
	for i := 0; i < len(fds) && err == nil; i++ {
		name := "fd/" + strconv.Itoa(fds[i])
		if link, _ := procfs.Link(p.Task.ID, name); link == "anon_inode:inotify" {
			err = m.addWatcher(p, fds[i])
		} else if isReplaced(name, link) {
			var entry slot
			entry, err = m.slot(p, fds[i])
			held.slots = append(held.slots, entry)
		}
	}
	if link, _ := procfs.Link(p.Task.ID, "cwd"); err == nil && isReplaced("cwd", link) {
		held.cwd, err = m.workingDirectory(p)
	}
	if err != nil || held.cwd == nil && held.slots == nil {
		return held, err
	}
	maps, err := procfs.ReadMaps(p.Task.ID)
	if err != nil {
		return held, err
	}
	return held, p.Task.EnsureStub(maps)
}

func (m *repointing) addWatcher(p *Process, fd int) error {
	if _, seen, err := m.distinct.Add(procfs.Holder{Task: p.Task.ID, FD: fd}, nil); seen || err != nil {
		return err
	}
	d := &descriptor{owner: p}
	var err error
	if d.info, err = procfs.ReadFields(p.Task.ID, "fdinfo/"+strconv.Itoa(fd)); err != nil {
		return err
	}
	if d.fd, err = p.Task.Take(fd); err != nil {
		return err
	}
	m.own(d.local())
	w, err := newLiveWatcher(d)
	if err == nil {
		m.watchers = append(m.watchers, w)
	}
	return err
}

func (m *repointing) unwatch() {
	m.removed = map[*liveWatcher][]*watch{}
	for _, w := range m.watchers {
		for _, one := range w.watches {
			if m.covers(one.path) {
				removeWatch(w.local(), one.id)
				m.removed[w] = append(m.removed[w], one)
			}
		}
	}
}

func (m *repointing) follow() error {
	r := newRebuilder(m.scene, true)
	r.irrevocable = true
	f, err := m.set.prepareFollow(r)
	if err != nil {
		return err
	}
	return f.Apply()
}
