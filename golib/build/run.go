package build

import (
	"path"
	"slices"

	"deltabox/golib/build/dockerfile"
	"deltabox/golib/files/layout"
	"deltabox/golib/oci"
	"deltabox/golib/oci/catalog"
	"deltabox/golib/oci/unpack"
	"deltabox/golib/sys/fsops"
	"deltabox/golib/sys/ids"
)

// cacheDir has a cache's files, in the one layer that keeps them. A layer's root has no owner or mode of its own.
const cacheDir = "cache"

// running is a RUN. Its mounts are copies, in the root of an image that lasts as long as the command.
type running struct {
	reading
	*dockerfile.Run
	text string

	// These are real paths: each mount's, and those of the directories that were made only to hold one.
	targets, scaffolds []string
	// own has those that the sandbox covers with its own files.
	own []string
}

func (r *running) inputs() (string, error) {
	sum := newTally()
	for _, mount := range r.Mounts {
		if mount.Source != "" && mount.Cache == "" {
			if err := r.readSource(mount, sum.through(nil)); err != nil {
				return "", err
			}
		}
	}
	r.first = sum.String()
	return r.first, nil
}

func (r *running) perform(on catalog.Stack) (catalog.Stack, error) {
	image, remove, err := r.layers.Transient(oci.Description{Env: r.Env, WorkingDir: r.Dir, User: r.User, Layers: on}, r.prepare)
	if err != nil {
		return nil, err
	}
	defer remove()
	defer r.host.EndRun()
	upperDir, rootDir, err := r.host.Run(Command{Text: r.text, Image: image, Args: r.Args, Dir: r.Dir, Offline: r.Offline})
	if err != nil {
		return nil, err
	}
	defer upperDir.Close()
	defer rootDir.Close()
	upper := &tree{ctx: r.ctx, root: int(upperDir.Fd()), name: "the command's changes"}
	root := &tree{ctx: r.ctx, root: int(rootDir.Fd()), name: "the command's files"}
	for i, mount := range r.Mounts {
		if mount.Cache == "" || mount.ReadOnly {
			continue
		}
		if err := r.keepCache(mount.Cache, r.targets[i], upper, root); err != nil {
			return nil, err
		}
	}
	return r.addLayer(on, func(to target) error {
		return upper.read(selection{real: ".", isLayer: true, omit: r.omit}, contents(to.Put))
	})
}

func (r *running) omit(name string) (omitted, needless bool) {
	return slices.Contains(r.own, name) || slices.Contains(r.targets, name), slices.Contains(r.scaffolds, name)
}

func (r *running) prepare(t *unpack.Tree) error {
	to, sum := r.targetOf(t), newTally()
	r.own = []string{"dev", "proc", "sys"}
	for name := range layout.OwnFiles {
		if dir, _, err := to.files.resolve(path.Dir(name)); err == nil {
			r.own = append(r.own, path.Join(dir, path.Base(name)))
		}
	}
	for _, mount := range r.Mounts {
		real, err := r.makeRoom(to, mount.Target)
		if err != nil {
			return err
		}
		visit := to.under(real)
		if mount.Source != "" && mount.Cache == "" {
			visit = sum.through(visit)
		}
		if err := r.readMount(mount, visit); err != nil {
			return err
		}
	}
	return r.confirm(sum)
}

// makeRoom takes away what a mount is to hide.
func (r *running) makeRoom(to target, name string) (real string, err error) {
	real, stat, err := to.files.resolve(name)
	if err != nil {
		return "", err
	} else if real == "." {
		return "", invalid("the target %s leads to /, which cannot be mounted on", name)
	}
	made, err := to.makeDirs(path.Dir(real), 0o755, ids.Owner{})
	r.targets, r.scaffolds = append(r.targets, real), append(r.scaffolds, made...)
	if err == nil && stat != nil {
		err = to.Remove(real)
	}
	return real, err
}

// under puts a selection's top at a real path.
func (t target) under(real string) visitor {
	return func(e entry) error {
		if e.isTop {
			return t.putAt(real, real, *e.Header, e.data)
		}
		return t.putAt(path.Join(real, e.Name), real, *e.Header, e.data)
	}
}

func cacheKey(name string) string { return keyOf("cache", name) }

func (r *running) readMount(mount dockerfile.Mount, visit visitor) error {
	if mount.Cache != "" && !r.startsEmpty(mount.Cache) {
		if kept, found := r.layers.Recall(cacheKey(mount.Cache)); found && len(kept) == 1 {
			return inDir(r.ctx, r.layers.Dirs(kept...)[0], func(t *tree) error { return t.read(selection{real: cacheDir}, visit) })
		}
	}
	switch {
	case mount.Source != "":
		return r.readSource(mount, visit)
	case mount.Script != "":
		return visit(textEntry("", mount.Script, 0o755))
	default:
		header := dirHeader(int64(mount.Mode), ids.Owner{UID: mount.UID, GID: mount.GID})
		return visit(entry{Header: &header, isTop: true})
	}
}

// startsEmpty reports a cache that a build without the cache has not filled yet.
func (b *builder) startsEmpty(cache string) bool {
	return b.NoCache && !slices.Contains(b.filled, cache)
}

func (r *running) readSource(mount dockerfile.Mount, visit visitor) error {
	from, err := r.treeOf(mount.From)
	if err != nil {
		return err
	}
	real, err := from.existing(mount.Source[1:])
	if err != nil {
		return err
	}
	return from.read(selection{real: real}, visit)
}

// keepCache replaces what is kept, if the command has changed it. Of two builds at once, the later one wins.
func (r *running) keepCache(cache, real string, upper, root *tree) error {
	if changed, _, _ := upper.lookUp(real); changed == nil {
		return nil
	}
	kept, err := r.addLayer(nil, func(to target) error {
		if stat, _, _ := root.lookUp(real); stat == nil || !fsops.IsDir(stat) { // unlike a mount point, it can be removed
			return nil
		}
		return root.read(selection{real: real}, to.under(cacheDir))
	})
	if err != nil {
		return err
	}
	r.filled = append(r.filled, cache)
	return r.layers.Remember(cacheKey(cache), kept)
}
