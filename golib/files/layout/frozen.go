package layout

import (
	"maps"
	"path"
	"slices"

	"golang.org/x/sys/unix"

	"deltabox/golib/fault"
	"deltabox/golib/files/installed"
	"deltabox/golib/sys/fsops"
)

// addFrozen gives each frozen path to a mount. A Python's own directory is a mount by itself. What lies among the
// system's files becomes a layer over those: a mount for each part would cost every restore, and the kernel
// unmounts a file when the host replaces it.
func (l *Layout) addFrozen(host Host, wanted Wanted) error {
	if err := wanted.checkStored(host); err != nil {
		return err
	}
	for _, selection := range wanted.Copies {
		if !selection.Partial || isDir(selection.Root) && host.canOverlay(selection.Root) {
			l.overlay(selection.Root).Frozen = &selection
		} else {
			wanted.Frozen = slices.Concat(wanted.Frozen, selection.Paths)
		}
	}
	paths, err := l.resolveFrozen(host, wanted)
	if err != nil {
		return err
	}
	for _, dir := range wanted.Volumes {
		switch outer := l.covering(dir); {
		case outer != nil && outer.Path == dir && outer.Kind == Overlaid:
		case !isDir(dir) || host.isTooWide(dir) || slices.Contains(paths, dir) && !installed.IsSystemPrefix(dir):
			l.overlay(dir).Frozen = &installed.Selection{Root: dir}
		case host.canOverlay(dir):
			l.overlay(dir)
		default:
			return fault.New(fault.HostUnsupported, "the checkpoint has changes under %s, which sandboxes cannot write to here", dir)
		}
	}
	for _, name := range paths {
		isMade := func(made installed.Selection) bool {
			return made.Root == l.covering(name).Path && l.covering(name).Frozen != nil
		}
		if l.covering(name) != nil && slices.ContainsFunc(wanted.Copies, isMade) {
			continue
		}
		if selection := l.selectionFor(host, name); selection != nil {
			selection.Paths = append(selection.Paths, name)
		}
	}
	l.completeSelections(host, wanted.Rewritten)
	return nil
}

// checkStored refuses the paths of a damaged archive, which might lead out of the directories that are made for them.
func (w Wanted) checkStored(host Host) error {
	paths := slices.AppendSeq(slices.Clone(w.Volumes), maps.Keys(w.Rewritten))
	for _, selection := range w.Copies {
		paths = slices.Concat(paths, selection.Dirs, []string{selection.Root})
	}
	for _, name := range paths {
		if name == "/" || path.Clean(name) != name || host.check(name, name) != nil {
			return fault.New(fault.CorruptCheckpoint, "the checkpoint is damaged: it has the impossible path %q", name)
		}
	}
	return nil
}

// resolveFrozen gives the paths without links, parents first.
func (l *Layout) resolveFrozen(host Host, wanted Wanted) (paths []string, _ error) {
	if stat, err := fsops.Stat(unix.AT_FDCWD, wanted.InstallPrefix+"/."); wanted.InstallPrefix != "" && err == nil &&
		!isMapped(&stat) && l.covering(wanted.InstallPrefix) != nil {
		paths = append(paths, wanted.InstallPrefix)
	}
	onTheWay := &Layout{links: map[string]string{}}
	for _, name := range wanted.Frozen {
		resolved := onTheWay.resolve(name)
		if err := host.check(name, resolved); err != nil {
			return nil, err
		}
		if host.isTooWide(resolved) {
			paths = append(paths, onTheWay.partsOfWide(host, resolved)...)
		} else if resolved != "" {
			paths = append(paths, resolved)
		}
	}
	maps.Copy(l.links, onTheWay.links)
	paths = slices.AppendSeq(paths, maps.Keys(onTheWay.links))
	slices.Sort(paths)
	return slices.Compact(paths), nil
}

func (l *Layout) partsOfWide(host Host, prefix string) (paths []string) {
	if !installed.IsPrefix(prefix) || prefix == "/" {
		return nil
	}
	for _, part := range installed.PartsOf(prefix) {
		if resolved := l.resolve(part); resolved != "" && !host.isTooWide(resolved) {
			paths = append(paths, resolved)
		}
	}
	return paths
}

// overlay makes a directory a volume.
func (l *Layout) overlay(dir string) *Mount {
	outer := l.covering(dir)
	if outer != nil && outer.Path == dir {
		outer.Kind = Overlaid
		return outer
	}
	if outer == nil {
		l.dirs = append(l.dirs, dir)
	}
	l.Mounts = append(l.Mounts, Mount{Path: dir, Kind: Overlaid})
	return &l.Mounts[len(l.Mounts)-1]
}

// selectionFor gives nil for a path that the root gets a copy of, and for a file that can only stay live.
func (l *Layout) selectionFor(host Host, name string) *installed.Selection {
	outer := l.covering(name)
	if outer != nil && (outer.Path != name || outer.Frozen != nil || installed.IsSystemPrefix(name)) {
		if selection := l.layerOver(host, outer, name); selection != nil || installed.IsSystemPrefix(name) {
			return selection
		}
	}
	switch stat, err := fsops.Stat(unix.AT_FDCWD, name); {
	case err != nil:
	case fsops.IsDir(&stat):
		mount := l.overlay(name)
		mount.Frozen = &installed.Selection{Root: name}
		return mount.Frozen
	case fsops.IsRegular(&stat) && outer == nil && !slices.Contains(l.files, name):
		l.files = append(l.files, name)
	}
	return nil
}

// layerOver finds the widest directory of a mount that has a path and can be overlaid. One that has mounts in it
// cannot, such as /usr in a container with a GPU.
func (l *Layout) layerOver(host Host, outer *Mount, name string) *installed.Selection {
	if outer.Frozen != nil {
		return outer.Frozen
	}
	dirs := []string{name}
	for dirs[0] != outer.Path {
		dirs = slices.Insert(dirs, 0, path.Dir(dirs[0]))
	}
	for _, dir := range dirs {
		if (dir != name || installed.IsSystemPrefix(name)) && (outer.Kind == Overlaid || host.canOverlay(dir)) {
			mount := l.overlay(dir)
			mount.Frozen = &installed.Selection{Root: dir, Partial: true}
			return mount.Frozen
		}
	}
	return nil
}

// completeSelections gives each its rewritten files, and the mount points that it must have.
func (l *Layout) completeSelections(host Host, rewritten map[string]string) {
	for name, text := range rewritten {
		if outer := l.covering(name); outer != nil && outer.Frozen != nil {
			if outer.Frozen.Rewritten == nil {
				outer.Frozen.Rewritten = map[string]string{}
			}
			outer.Frozen.Rewritten[name] = text
		}
	}
	for i := 0; i < len(l.Mounts); i++ {
		dir := l.Mounts[i].Path
		outer := l.covering(path.Dir(dir))
		if outer == nil || (outer.Frozen == nil || outer.Frozen.Partial) && isDir(dir) {
			continue
		}
		if selection := l.layerOver(host, outer, dir); selection != nil && !slices.Contains(selection.Dirs, dir) {
			selection.Dirs = append(selection.Dirs, dir)
		}
	}
}
