package frozen

import (
	"context"
	"crypto/sha256"
	"errors"
	"io"
	"io/fs"
	"os"
	"runtime"
	"strings"
	"sync"

	"golang.org/x/sync/errgroup"
	"golang.org/x/sys/unix"

	"deltabox/golib/fault"
	"deltabox/golib/files/installed"
	"deltabox/golib/files/layer"
	"deltabox/golib/sys/fsops"
)

// large is the size from which equal files are shared although their modification times differ.
const large = 64 << 10

type sum [sha256.Size]byte

// shape is what two files must have in common, besides their contents, to be one.
type shape struct {
	Size, Modified int64
	Mode           uint32
}

// origin is a file of the host in one state.
type origin struct {
	Inode             uint64
	Modified, Changed int64
}

// indexed is a regular file of a copy.
type indexed struct {
	Path   string // from the tree
	Inode  uint64
	Shape  shape
	Origin origin
	Sum    sum
}

func shapeOf(f *installed.File) shape {
	// The owner becomes the sandbox's root, who has no capability that would let it read regardless.
	s := shape{f.Stat.Size, f.Stat.Mtim.Nano(), f.Stat.Mode&0o777 | 0o400}
	if s.Mode&0o111 != 0 {
		s.Mode |= 0o100
	}
	if s.Size >= large && !strings.HasSuffix(f.Path, ".py") { // bytecode is checked against its source's time
		s.Modified = 0
	}
	return s
}

func originOf(f *installed.File) origin {
	return origin{f.Stat.Ino, f.Stat.Mtim.Nano(), f.Stat.Ctim.Nano()}
}

// donors are the files of a pool's other copies. Their paths are absolute.
type donors struct {
	shapes   map[shape]bool
	byOrigin map[origin]indexed

	mu        sync.Mutex // guards the rest
	byContent map[content][]indexed
	used      map[uint64]bool
}

type content struct {
	shape shape
	sum   sum
}

func (p Pool) donorsFor(files []installed.File) *donors {
	d := &donors{shapes: map[shape]bool{}, byOrigin: map[origin]indexed{}, byContent: map[content][]indexed{}, used: map[uint64]bool{}}
	for i := range files {
		d.shapes[shapeOf(&files[i])] = false
	}
	for _, name := range p.names() {
		var index []indexed
		if unix.Access(p.path(name, aboutName), unix.F_OK) != nil || read(p.path(name, indexName), &index) != nil {
			continue
		}
		for _, file := range index {
			if _, wanted := d.shapes[file.Shape]; wanted {
				file.Path = p.path(name, treeName) + "/" + file.Path
				key := content{file.Shape, file.Sum}
				d.shapes[file.Shape], d.byOrigin[file.Origin], d.byContent[key] = true, file, append(d.byContent[key], file)
			}
		}
	}
	return d
}

// take gives each file out once. Two files that the host has apart must not become names of one.
func (d *donors) take(key content) (donor indexed, found bool) {
	d.mu.Lock()
	defer d.mu.Unlock()
	for len(d.byContent[key]) > 0 {
		if donor, d.byContent[key] = d.byContent[key][0], d.byContent[key][1:]; !d.used[donor.Inode] {
			d.used[donor.Inode] = true
			return donor, true
		}
	}
	return donor, false
}

// filler makes the tree of one copy.
type filler struct {
	tree   int
	root   string
	donors *donors
}

func (t *filler) relative(f *installed.File) string { return "." + f.Path[len(t.root):] }

// fill makes a copy's tree and index, and gives the digest of each regular file.
func (p Pool) fill(ctx context.Context, name string, selection *installed.Selection, files []installed.File) ([]sum, error) {
	tree, err := fsops.MakeDir(unix.AT_FDCWD, p.path(name, treeName))
	if err != nil {
		return nil, err
	}
	defer fsops.Close(tree)
	t := &filler{tree: tree, root: selection.Root}
	regular, err := t.makeDirsAndLinks(files)
	if err != nil {
		return nil, err
	}
	t.donors = p.donorsFor(files)
	sums, index := make([]sum, len(files)), make([]indexed, len(regular))
	group, ctx := errgroup.WithContext(ctx)
	// Neighbours share a directory, on whose lock two workers would only queue.
	workers := min(runtime.NumCPU(), 8)
	for worker := range workers {
		group.Go(func() (err error) {
			defer fault.Recover(&err)
			for i := worker * len(regular) / workers; i < (worker+1)*len(regular)/workers && err == nil; i++ {
				if index[i], err = t.addFile(files, regular[i]); err == nil {
					err = ctx.Err()
				}
				for _, place := range regular[i] {
					sums[place] = index[i].Sum
				}
			}
			return err
		})
	}
	if err := group.Wait(); err != nil {
		return nil, err
	}
	return sums, errors.Join(t.finishDirs(files, selection.Partial), write(p.path(name, indexName), index))
}

// makeDirsAndLinks gives, for each regular file, the places of its names among the files.
func (t *filler) makeDirsAndLinks(files []installed.File) (regular [][]int, err error) {
	linked := map[[2]uint64]int{}
	for i := 1; i < len(files) && err == nil; i++ {
		f := &files[i]
		if f.Stat.Mode == 0 && (unix.Stat(f.Source, &f.Stat) != nil || !fsops.IsRegular(&f.Stat)) {
			continue
		}
		inode := [2]uint64{f.Stat.Dev, f.Stat.Ino}
		switch first, known := linked[inode]; {
		case fsops.IsDir(&f.Stat):
			err = unix.Mkdirat(t.tree, t.relative(f), 0o700)
		case fsops.IsSymlink(&f.Stat):
			if err = unix.Symlinkat(f.Text, t.tree, t.relative(f)); err == nil {
				err = fsops.SetTimes(t.tree, t.relative(f), f.Stat.Atim, f.Stat.Mtim)
			}
		case known && !f.Rewritten:
			regular[first] = append(regular[first], i)
		default:
			if f.Stat.Nlink > 1 && !f.Rewritten {
				linked[inode] = len(regular)
			}
			regular = append(regular, []int{i})
		}
		err = fsops.PathError("copy", f.Path, err)
	}
	return regular, err
}

func (t *filler) finishDirs(files []installed.File, partial bool) error {
	for i := range files {
		f := &files[i]
		if !fsops.IsDir(&f.Stat) {
			continue
		}
		err := fsops.InDir(t.tree, t.relative(f), func(dir int) error {
			if partial && f.Complete {
				if err := layer.MakeOpaque(dir); err != nil {
					return err
				}
			}
			return errors.Join(unix.Fchmod(dir, f.Stat.Mode&0o1777|0o700), fsops.SetOwnTimes(dir, f.Stat.Atim, f.Stat.Mtim))
		})
		if err != nil {
			return err
		}
	}
	return nil
}

// addFile leaves out one that is private, or has gone.
func (t *filler) addFile(files []installed.File, places []int) (made indexed, err error) {
	f := &files[places[0]]
	made = indexed{Path: t.relative(f), Shape: shapeOf(f), Origin: originOf(f)}
	if f.Rewritten {
		return indexed{}, t.write(f, made.Path)
	}
	if !t.share(f, &made) {
		err = t.copy(f, &made)
	}
	if errors.Is(err, errOutOfReach) {
		return indexed{}, nil
	}
	for _, other := range places[1:] {
		if err == nil {
			err = unix.Linkat(t.tree, made.Path, t.tree, t.relative(&files[other]), 0)
		}
	}
	return made, fsops.PathError("copy", f.Source, err)
}

var errOutOfReach = errors.New("out of reach")

func (t *filler) share(f *installed.File, made *indexed) bool {
	if known, is := t.donors.byOrigin[made.Origin]; is && known.Shape == made.Shape && sameName(known.Path, made.Path) {
		made.Sum = known.Sum
	} else if !t.donors.shapes[made.Shape] {
		return false
	} else if source, err := openSource(f); err != nil {
		return false
	} else {
		defer source.Close()
		if made.Sum, err = sumOf(source); err != nil {
			return false
		}
	}
	for {
		donor, found := t.donors.take(content{made.Shape, made.Sum})
		// The other copy may be on its way out.
		if made.Inode = donor.Inode; !found || unix.Linkat(unix.AT_FDCWD, donor.Path, t.tree, made.Path, 0) == nil {
			return found
		}
	}
}

// sameName guards against file systems that give many files the same number and times.
func sameName(a, b string) bool {
	return a[strings.LastIndexByte(a, '/'):] == b[strings.LastIndexByte(b, '/'):]
}

func openSource(f *installed.File) (*os.File, error) {
	file, err := os.OpenFile(f.Source, os.O_RDONLY|unix.O_NONBLOCK, 0)
	if errors.Is(err, fs.ErrNotExist) || errors.Is(err, fs.ErrPermission) {
		err = errOutOfReach
	}
	return file, err
}

var buffers = sync.Pool{New: func() any { return new([128 << 10]byte) }}

func sumOf(file *os.File) (sum, error) {
	buffer, _ := buffers.Get().(*[128 << 10]byte)
	defer buffers.Put(buffer)
	hash := sha256.New()
	_, err := io.CopyBuffer(hash, io.NewSectionReader(file, 0, 1<<62), buffer[:])
	return sum(hash.Sum(nil)), err
}

func (t *filler) create(name string, mode uint32, modified unix.Timespec, fill func(*os.File) error) error {
	fd, err := unix.Openat(t.tree, name, unix.O_RDWR|unix.O_CREAT|unix.O_EXCL|unix.O_CLOEXEC, mode)
	if err != nil {
		return err
	}
	target := os.NewFile(uintptr(fd), name)
	if err = fill(target); err == nil {
		err = fsops.SetOwnTimes(fd, modified, modified)
	}
	return errors.Join(err, target.Close())
}

// copy takes the digest of what it has written, since the host's file may be changing.
func (t *filler) copy(f *installed.File, made *indexed) error {
	source, err := openSource(f)
	if err != nil {
		return err
	}
	defer source.Close()
	return t.create(made.Path, made.Shape.Mode, f.Stat.Mtim, func(target *os.File) error {
		if err := fsops.CopyData(int(source.Fd()), int(target.Fd()), f.Stat.Size); err != nil {
			return err
		}
		stat, err := fsops.Stat(int(target.Fd()), "")
		if made.Inode = stat.Ino; err == nil {
			made.Sum, err = sumOf(target)
		}
		return err
	})
}

func (t *filler) write(f *installed.File, name string) error {
	later := f.Stat.Mtim
	later.Sec++ // or the bytecode of the host's file might pass for this one's
	return t.create(name, shapeOf(f).Mode, later, func(target *os.File) error {
		_, err := target.WriteString(f.Text)
		return err
	})
}
