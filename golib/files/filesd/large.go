package filesd

import (
	"errors"
	"maps"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"sync/atomic"

	"golang.org/x/sys/unix"

	"deltabox/golib/driver"
	"deltabox/golib/files/copyout"
	"deltabox/golib/files/deltas"
	"deltabox/golib/files/filesrpc"
	"deltabox/golib/files/identity"
	"deltabox/golib/files/layer"
	"deltabox/golib/sys/fsops"
)

// A file that is open for writing must lie in the upper directory of each mount. Where copies cannot share their blocks,
// a large one is saved as deltas over its state in the stack, and the one copy serves from mount to mount: see leftovers.

const (
	largeFrom = 1 << 20
	// maxLargePath leaves room for the name of a layer before it.
	maxLargePath = unix.PathMax - 256
)

// largeFile says which version a file of an upper directory had, when it had a stamp.
type largeFile struct {
	origin   string // its path in the run directory
	side     filesrpc.ID
	chain    deltas.Chain
	size     int64
	id       identity.Identity
	stamp    copyout.Stamp
	doubtful bool
}

func (f largeFile) open(run int) (*deltas.Version, error) {
	return deltas.Open(run, f.origin, dirName(f.side), f.chain)
}

// largeFiles are those of one overlay, by path. A map is never changed once it is stored.
type largeFiles struct {
	known atomic.Pointer[map[string]largeFile]
	// handed are those that a seal has taken out, for the next mounts. leftovers.mu guards it.
	handed map[string]*leftover
}

func (l *largeFiles) all() map[string]largeFile {
	if known := l.known.Load(); known != nil {
		return *known
	}
	return nil
}

func (l *largeFiles) replace(with map[string]largeFile, journal *layer.Journal) {
	last := l.known.Swap(&with)
	journal.Add(func() error {
		l.known.Store(last)
		return nil
	})
}

// isLarge is false of every file where copies are cheap, or are put off as DeltaFS does.
func (s *Service) isLarge(path string, stat *unix.Stat_t) bool {
	return !s.reflink && !s.mounter.Switchable && fsops.IsRegular(stat) && stat.Size >= largeFrom && stat.Nlink == 1 && len(path) < maxLargePath
}

// findOrigin gives the path in the run directory of the regular file that a stack shows, if that can never change.
// upper, unless it is negative, is a directory over the stack, whose own file at that path is passed over.
func (s *Service) findOrigin(b *base, index int, layers []filesrpc.ID, upper int, path string) (origin string, err error) {
	lowers := b.lowers(index, layers)
	stack, err := s.openStack(b, index, layers)
	if err != nil {
		return "", err
	}
	defer stack.Close()
	whole := stack
	if upper >= 0 {
		whole = slices.Concat(layer.Dir{{FD: upper, Layer: -1}}, stack)
	}
	err = whole.InParent(path, func(parent layer.Dir, name string) error {
		entry, err := parent.From(0).Visible(name)
		if entry == nil || !filepath.IsLocal(path) || index > 0 && entry.Layer >= len(layers) {
			return err
		}
		if fsops.IsRegular(&entry.Stat) && entry.Stat.Nlink == 1 && entry.Stat.Dev == s.store.Dev {
			origin = lowers[entry.Layer] + "/" + path
		}
		return nil
	})
	return origin, err
}

// largeSurvey finds how the large files of one volume have changed. It writes nothing before save.
type largeSurvey struct {
	*view
	service *Service
	index   int
	// layers is the stack that the new layer is laid on, and copying says that this is the one of the last copy.
	layers  []filesrpc.ID
	copying bool
	open    []driver.OpenFile

	kept    map[string]largeFile
	changed []string // those whose last delta is yet to be written
}

func (v *largeSurvey) uses(path string) (writable, mapped bool) {
	for _, file := range v.open {
		if file.Path == path {
			writable, mapped = writable || file.Writable, mapped || file.MappedWritable
		}
	}
	return writable, mapped
}

// keeps reports that a file of the upper directory need not be in the new layer.
func (v *largeSurvey) keeps(path string, stat *unix.Stat_t) (_ bool, err error) {
	s := v.service
	if !s.isLarge(path, stat) {
		return false, nil
	}
	writable, mapped := v.uses(path)
	f, known := v.large[v.index].all()[path]
	stamp := copyout.StampOf(stat)
	if !writable && (!known || len(f.chain) > 0 || f.stamp != stamp) {
		return false, nil // no mount would make it again
	}
	id, err := v.identityOf(path)
	if err != nil {
		return false, err
	}
	same := f.stamp == stamp && f.id == id
	check := !same || f.doubtful || mapped
	origin := f.origin
	if !v.copying {
		// The origin may have been in a layer that was copied out, which this one does not lie on.
		if origin, err = s.findOrigin(v.base, v.index, v.layers, v.overlays[v.index].Upper, path); origin != f.origin {
			f, same, check = largeFile{}, false, true
		}
	} else if check { // a merge may have moved it
		origin, err = s.findOrigin(v.base, v.index, v.layers, -1, path)
	}
	if origin == "" {
		return false, err
	}
	f.origin, f.id, f.size, f.stamp, f.doubtful = origin, id, stat.Size, stamp, s.times.Doubts(stamp, mapped)
	if check {
		differing, sameAttributes, err := v.compare(path, f)
		if err != nil {
			return false, err
		}
		if !same || !sameAttributes || len(differing) > 0 {
			// Beyond half, the whole file makes a better origin.
			if f.chain = f.chain.Then(differing, f.size); !writable || f.chain.Bytes() > f.size/2 {
				return false, nil
			}
			v.changed = append(v.changed, path)
		}
	}
	v.kept[path] = f
	return true, nil
}

// sortOut is for an upper directory that is about to be sealed. It saves the deltas, and gives the other files that are open for writing.
func (v *largeSurvey) sortOut(side filesrpc.ID, journal *layer.Journal) (small []string, err error) {
	for _, path := range slices.Compact(slices.Sorted(slices.Values(writable(v.open)))) {
		if stat, err := fsops.Stat(v.overlays[v.index].Upper, path); err != nil || !v.service.isLarge(path, &stat) {
			small = append(small, path)
		} else if _, err := v.keeps(path, &stat); err != nil {
			return nil, err
		}
	}
	if len(v.sideFiles()) > 0 {
		err = v.save(side, journal)
	}
	return small, err
}

func (v *largeSurvey) identityOf(path string) (identity.Identity, error) {
	fd, err := openPath(v.overlays[v.index].Root, path)
	if err != nil {
		return identity.Identity{}, err
	}
	defer fsops.Close(fd)
	return v.tree.Identity(fd)
}

func (v *largeSurvey) read(path string, work func(fd int, attributes fsops.Attributes) error) error {
	fd, err := fsops.OpenBeneath(v.overlays[v.index].Upper, path, unix.O_RDONLY|unix.O_NOATIME)
	if err != nil {
		return err
	}
	defer fsops.Close(fd)
	attributes, err := fsops.ReadAttributes(fd)
	if err != nil {
		return err
	}
	return work(fd, attributes)
}

func (v *largeSurvey) compare(path string, f largeFile) (differing deltas.Extents, sameAttributes bool, err error) {
	last, err := f.open(v.service.run.FD)
	if err != nil {
		return nil, false, err
	}
	defer last.Close()
	err = v.read(path, func(fd int, attributes fsops.Attributes) error {
		earlier, errAttributes := last.Attributes()
		sameAttributes = earlier.Same(attributes) && last.Size() == f.size
		differing, err = last.Compare(fd, f.size, runtime.GOMAXPROCS(0), &v.service.origins)
		return errors.Join(err, errAttributes)
	})
	return differing, sameAttributes, err
}

// sideFiles lists the files that have deltas.
func (v *largeSurvey) sideFiles() (all []filesrpc.SideFile) {
	for _, path := range slices.Sorted(maps.Keys(v.kept)) {
		if f := v.kept[path]; len(f.chain) > 0 {
			all = append(all, filesrpc.SideFile{Inode: f.id.Number, Origin: path, Path: path, Identity: f.id, Deltas: f.chain})
		}
	}
	return all
}

// save makes a directory of side files with all the deltas. The earlier ones are links.
func (v *largeSurvey) save(side filesrpc.ID, journal *layer.Journal) error {
	run := v.service.run.FD
	dir, err := fsops.MakeDir(run, dirName(side))
	if err != nil {
		return err
	}
	defer fsops.Close(dir)
	journal.Add(func() error { return fsops.RemoveAll(run, dirName(side)) })
	for path, f := range v.kept {
		earlier := f.chain
		if slices.Contains(v.changed, path) {
			earlier = earlier[:len(earlier)-1]
			err = v.read(path, func(fd int, attributes fsops.Attributes) error {
				return f.chain[len(earlier)].Write(dir, fd, f.size, attributes)
			})
		}
		for i := 0; i < len(earlier) && err == nil; i++ {
			err = shareDelta(run, dirName(f.side), dir, earlier[i].Name())
		}
		if err != nil {
			return err
		}
		f.side = side
		v.kept[path] = f
	}
	return nil
}

func shareDelta(run int, from string, into int, name string) error {
	err := unix.Linkat(run, from+"/"+name, into, name, 0)
	if !errors.Is(err, unix.EMLINK) {
		return fsops.PathError("link", name, err)
	}
	return fsops.InDir(run, from, func(dir int) error {
		stat, err := fsops.Stat(dir, name)
		if err != nil {
			return err
		}
		return layer.CopyFile(dir, name, into, stat.Size)
	})
}

// isIn reports that a path of the run directory lies in one of its directories.
func isIn(path string, dir filesrpc.ID) bool { return strings.HasPrefix(path, dirName(dir)+"/") }
