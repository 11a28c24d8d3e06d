package object

import (
	"errors"
	"slices"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"

	"deltabox/golib/files/identity"
	"deltabox/golib/sys/procfs"
)

// Repoint runs replace, which may put a like directory in the place of any at or under these paths. Whatever
// was on the old ones then moves to the new: working directories, descriptors with their locks and their
// place in a listing, and inotify watches. No inotify instance reports any of it. Whatever is on an outdated file,
// shared mappings included, moves to its copy in the same way.
//
// The scope needs only its Tree, and each process's Subject and Task. If replace is not run, nothing has changed.
func Repoint(scope *Scope, under []string, files []identity.Outdated, replace func() error) error {
	m := &repointing{capturer: newCapturer(scope), under: under, outdated: map[string]identity.File{}}
	for _, file := range files {
		for _, path := range file.Paths {
			m.outdated[path] = file.File
		}
	}
	m.renamed = func(d *descriptor) string { return m.nameOf(d.link, d.stat.Ino) }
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
	outdated map[string]identity.File // by each of their paths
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

// nameOf gives the path of an outdated file, which may have been taken from it for its copy, or else link itself.
func (m *repointing) nameOf(link string, inode uint64) string {
	name := strings.TrimSuffix(link, procfs.Deleted)
	if file, is := m.outdated[name]; is && isSameInode(file, inode) {
		return name
	}
	return link
}

// isSameInode takes the number from stat, maps or fdinfo, of which only some have the high bits that xino adds.
func isSameInode(file identity.File, inode uint64) bool { return uint32(file.Inode) == uint32(inode) }

func (m *repointing) isOutdated(path string) bool {
	_, is := m.outdated[path]
	return is
}

func (m *repointing) record() error {
	for _, p := range m.scope.Processes {
		held, err := m.replacedOf(p)
		if err != nil {
			return err
		}
		m.set.processes = append(m.set.processes, held)
	}
	for _, w := range m.watchers {
		_ = m.findWatched(w.descriptor, w.watches) // a watch that no path leads to is not under these
		for _, one := range w.watches {
			for path, file := range m.outdated {
				if one.path == "" && isSameInode(file, one.inode) {
					one.path, one.behind = path, nil
				}
			}
		}
	}
	return errors.Join(m.steps.run(m.trim), m.failure)
}

func (m *repointing) replacedOf(p *Process) (held processObjects, err error) {
	isReplaced := func(name, link string) bool {
		var stat unix.Stat_t
		if !m.covers(link) && !m.isOutdated(strings.TrimSuffix(link, procfs.Deleted)) || unix.Stat(procfs.Path(p.Task.ID, name), &stat) != nil {
			return false
		}
		return m.isOutdated(m.nameOf(link, stat.Ino)) ||
			m.covers(link) && !strings.HasSuffix(link, procfs.Deleted) && stat.Mode&unix.S_IFMT == unix.S_IFDIR
	}
	fds, err := procfs.Numbers(p.Task.ID, "fd")
	for i := 0; i < len(fds) && err == nil; i++ {
		name := "fd/" + strconv.Itoa(fds[i])
		if link, _ := procfs.Link(p.Task.ID, name); link == "anon_inode:inotify" {
			err = m.addWatcher(p, fds[i])
		} else if isReplaced(name, link) {
			var entry slot
			var info procfs.Fields
			if info, err = procfs.ReadFields(p.Task.ID, "fdinfo/"+strconv.Itoa(fds[i])); err == nil {
				entry, err = m.slot(p, fds[i], info)
			}
			held.slots = append(held.slots, entry)
		}
	}
	if link, _ := procfs.Link(p.Task.ID, "cwd"); err == nil && isReplaced("cwd", link) {
		held.cwd, err = m.workingDirectory(p)
	}
	if err != nil || held.cwd == nil && held.slots == nil && len(m.outdated) == 0 {
		return held, err
	}
	maps, err := procfs.ReadMaps(p.Task.ID)
	if err == nil {
		held.mappings, err = m.outdatedMappings(p, maps)
	}
	if err != nil || held.cwd == nil && held.slots == nil && held.mappings == nil {
		return held, err
	}
	return held, p.Task.EnsureStub(maps)
}

func (m *repointing) outdatedMappings(p *Process, maps []procfs.Mapping) (all []mapped, _ error) {
	for _, one := range maps {
		paths := one.Paths()
		at := slices.IndexFunc(paths, func(path string) bool { return m.isOutdated(m.nameOf(path, one.Inode)) })
		if !one.Shared || at < 0 {
			continue
		}
		shared := &sharedMapping{Mapping: one, owner: p}
		if err := shared.readMode(); err != nil {
			return nil, err
		}
		file := namedFile{path: m.nameOf(paths[at], one.Inode), flags: shared.openFlags()}
		record := &description{object: &viewFile{file}, flags: file.flags}
		all = append(all, mapped{start: one.Start, size: one.Size(), prot: one.Prot, offset: one.Offset, description: record})
	}
	return all, nil
}

func (m *repointing) addWatcher(p *Process, fd int) error {
	d := &descriptor{owner: p}
	var err error
	if d.info, err = procfs.ReadFields(p.Task.ID, "fdinfo/"+strconv.Itoa(fd)); err != nil {
		return err
	}
	if _, seen, err := m.distinct.add(procfs.Ref{Task: p.Task.ID, FD: fd}, d.info, nil); seen || err != nil {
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
			if m.covers(one.path) || m.isOutdated(one.path) {
				removeWatch(w.local(), one.id)
				m.removed[w] = append(m.removed[w], one)
			}
		}
	}
}

func (m *repointing) follow() error {
	r := newRebuilder(m.scope, true)
	r.irrevocable = true
	f, err := m.set.prepareFollow(r)
	if err != nil {
		return err
	}
	return f.Apply()
}
