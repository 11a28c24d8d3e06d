package installed

import (
	"context"
	"maps"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strings"

	"golang.org/x/sys/unix"

	"deltabox/golib/files/secrets"
	"deltabox/golib/sys/fsops"
	"deltabox/golib/sys/threads"
)

const bytecodeDir = "__pycache__"

// File is a directory, a regular file or a link that belongs to a selection.
type File struct {
	Path string // absolute
	// Source is where the host has it. That is another path if a link led there.
	Source string
	Stat   unix.Stat_t // zero for Bytecode
	// Text is a link's target, or the contents of a file that is Rewritten.
	Text      string
	Rewritten bool
	// Complete says that a directory has nothing else that may be shown.
	Complete bool
	// Bytecode is a cache, which Python adds to as it imports, and checks against the source.
	Bytecode bool
}

// Observer takes part in a scan. Either function may be nil, and both are called concurrently.
type Observer struct {
	// Skip leaves out a directory.
	Skip func(dir int, name string, stat *unix.Stat_t) bool
	// Reading comes before a directory is read.
	Reading func(dir string, interest Interest)
}

// Interest says which names of a directory could change the result of a scan. The zero value has all but bytecode.
type Interest struct {
	// Narrow passes over the user's own files in a project or a home directory that is a prefix too.
	Narrow bool
	Names  []string
}

// Has reports such a name.
func (i Interest) Has(name string) bool {
	if i.Narrow {
		return slices.Contains(i.Names, name) || strings.HasSuffix(name, ".so")
	}
	return name != bytecodeDir
}

type scanner struct {
	Selection
	Observer
	*plan
	rewritten []string // sorted
	crew      *threads.Crew
}

// listing is what the scan has found of one directory. Another goroutine may still be filling an inner one.
type listing struct {
	files    []File
	inner    []*listing
	after    int      // how many of its parent's files come before it
	followed []string // the links' targets that it is inside
}

func (l *listing) count() int {
	count := len(l.files)
	for _, inner := range l.inner {
		count += inner.count()
	}
	return count
}

func (l *listing) appendTo(all []File) []File {
	done := 0
	for _, inner := range l.inner {
		all, done = inner.appendTo(append(all, l.files[done:inner.after]...)), inner.after
	}
	return append(all, l.files[done:]...)
}

// Scan lists a selection in a fixed order, with each directory before its entries. What cannot be read cannot be imported,
// and is left out.
func Scan(ctx context.Context, selection Selection, observer Observer) ([]File, error) {
	s := &scanner{selection, observer, newPlan(selection), slices.Sorted(maps.Keys(selection.Rewritten)), threads.NewCrew()}
	root := File{Path: s.Root, Source: s.Root}
	if unix.Stat(s.Root, &root.Stat) != nil || !fsops.IsDir(&root.Stat) {
		root.Stat = madeDir
	}
	var top listing
	s.crew.Do(func() error { return s.addDir(ctx, &top, root, s.rules[s.Root], false) })
	err := s.crew.Wait()
	files := top.appendTo(make([]File, 0, top.count()))
	for _, dir := range s.Dirs {
		files = s.withDir(files, dir)
	}
	return files, err
}

var madeDir = unix.Stat_t{Mode: unix.S_IFDIR | 0o755}

func (s *scanner) withDir(files []File, name string) []File {
	if !Within(name, s.Root) || slices.ContainsFunc(files, func(f File) bool { return f.Path == name }) {
		return files
	}
	return append(s.withDir(files, path.Dir(name)), File{Path: name, Stat: madeDir})
}

// isOutOfReach is true of what is private, and of what has changed under the scan.
func isOutOfReach(err error) bool {
	return err == unix.ENOENT || err == unix.EACCES || err == unix.EPERM || err == unix.ENOTDIR || err == unix.ELOOP //nolint:errorlint // straight from the kernel
}

func (s *scanner) addDir(ctx context.Context, l *listing, dir File, how rule, inSite bool) error {
	if s.Reading != nil && !dir.Bytecode {
		s.Reading(dir.Source, s.interestIn(dir.Path, how))
	}
	dir.Complete = how == whole || how == packages
	fd, err := unix.Open(dir.Source, unix.O_RDONLY|unix.O_DIRECTORY|unix.O_CLOEXEC, 0)
	if err != nil && !isOutOfReach(err) {
		return fsops.PathError("read", dir.Source, err)
	} else if err != nil {
		if dir.Path == s.Root {
			l.files = append(l.files, dir)
		}
		return nil
	}
	defer fsops.Close(fd)
	entries, err := fsops.Names(fd)
	l.files = append(make([]File, 0, 1+len(entries)), dir)
	for _, name := range s.rewritten {
		if path.Dir(name) == dir.Path && !slices.Contains(entries, path.Base(name)) {
			l.files = append(l.files, File{Path: name, Stat: unix.Stat_t{Mode: unix.S_IFREG | 0o644}, Text: s.Rewritten[name], Rewritten: true})
		}
	}
	slices.Sort(entries)
	for i := 0; i < len(entries) && err == nil; i++ {
		f := File{Path: dir.Path + "/" + entries[i]}
		if f.Source = f.Path; dir.Source != dir.Path {
			f.Source = dir.Source + "/" + entries[i]
		}
		if f.Bytecode = dir.Bytecode; !f.Bytecode {
			err = s.add(ctx, l, fd, f, how, inSite || how == packages)
		} else if strings.HasSuffix(f.Path, ".pyc") {
			l.files = append(l.files, f)
		}
	}
	if err != nil {
		return err
	}
	return ctx.Err()
}

func (s *scanner) interestIn(dir string, how rule) Interest {
	if how != named || dir != s.Root {
		return Interest{}
	}
	return Interest{true, slices.DeleteFunc(names(dir), func(name string) bool { return !s.wanted[dir+"/"+name] })}
}

func (s *scanner) add(ctx context.Context, l *listing, dir int, f File, how rule, inSite bool) (err error) {
	name, followed := path.Base(f.Path), l.followed
	if how == named && !s.wanted[f.Path] {
		return nil
	}
	if err := unix.Fstatat(dir, name, &f.Stat, unix.AT_SYMLINK_NOFOLLOW); isOutOfReach(err) {
		return nil
	} else if err != nil {
		return fsops.PathError("stat", f.Source, err)
	}
	if f.Text, f.Rewritten = s.Rewritten[f.Path]; fsops.IsSymlink(&f.Stat) && !f.Rewritten {
		if f.Text, err = fsops.Readlink(dir, name); err != nil {
			return nil //nolint:nilerr // it has changed under the scan
		}
		if s.follow(&f, how, inSite, followed) {
			followed = append(slices.Clip(followed), f.Source)
		}
	}
	if !s.wanted[f.Path] && !isShown(&f, how) {
		return nil
	}
	switch {
	case fsops.IsDir(&f.Stat):
		dirFile := f // only a directory's escapes to the heap
		if s.Skip != nil && s.Skip(dir, name, &dirFile.Stat) {
			return nil
		}
		inner, known := s.rules[f.Path]
		if !known && (how == whole || how == packages) {
			inner = whole
		}
		dirFile.Bytecode = name == bytecodeDir
		below := &listing{after: len(l.files), followed: followed}
		l.inner = append(l.inner, below)
		s.crew.Do(func() error { return s.addDir(ctx, below, dirFile, inner, inSite) })
	case fsops.IsRegular(&f.Stat) && how == programs && strings.HasPrefix(strings.ToLower(name), "activate"):
		text, _ := os.ReadFile(f.Source) // people add their keys to it
		if clean := string(secrets.FromSettings(text)); clean != string(text) {
			f.Text, f.Rewritten = clean, true
		}
		fallthrough
	case fsops.IsRegular(&f.Stat) || fsops.IsSymlink(&f.Stat):
		l.files = append(l.files, f)
	}
	return nil
}

// follow replaces a link with what it leads to, if that is a package's and would not be there otherwise.
// uv, conda and Nix can all install by linking.
func (s *scanner) follow(f *File, how rule, inSite bool, followed []string) bool {
	_, hasRule := s.rules[f.Path]
	if !inSite && !s.recorded[f.Path] && (!hasRule || !IsSite(f.Path)) {
		return false
	}
	target, err := filepath.EvalSymlinks(f.Source)
	var stat unix.Stat_t
	switch {
	case err != nil || unix.Stat(target, &stat) != nil || slices.Contains(followed, target):
		return false
	case s.isTaken(target) && f.Source == f.Path, WithinAny(target, SystemDirs), WithinAny(target, []string{"/etc", "/proc", "/sys", "/dev"}):
		return false
	case how == packages && IsSource(path.Dir(target)):
		return false
	case !hasRule && NixStore(target) == "" && !isImportable(target) && !s.isRecorded(f.Path) && !has(target, "__init__.py"):
		return false
	}
	if s.Reading != nil && !fsops.IsDir(&stat) {
		s.Reading(path.Dir(target), Interest{})
	}
	f.Source, f.Stat, f.Text = target, stat, ""
	return true
}

// isTaken reports a path that the sandbox has anyway. One in conda's pkgs is not, although that lies in the prefix.
func (s *scanner) isTaken(name string) bool {
	for dir := name; dir != "/" && !s.wanted[name]; dir = path.Dir(dir) {
		if how, known := s.rules[dir]; known {
			return how != named
		}
	}
	return s.wanted[name]
}

func isImportable(name string) bool {
	return strings.Contains(path.Base(name), ".so.") || slices.Contains(
		[]string{".py", ".pyc", ".pyi", ".so", ".pth", ".egg", ".egg-info", ".egg-link", ".dist-info", ".whl", ".zip"}, path.Ext(name))
}

// isShown judges an entry that no installer has listed.
func isShown(f *File, how rule) bool {
	name, regular := path.Base(f.Path), fsops.IsRegular(&f.Stat)
	switch {
	case secrets.IsNamedSo(name) && (regular || name[0] == '.'), regular && secrets.MayBeKey(name) && isKey(f):
		return false
	case how == programs:
		return fsops.IsSymlink(&f.Stat) || regular && f.Stat.Mode&0o111 != 0
	case how == packages:
		return name[0] != '.' && (!regular || isImportable(name))
	default:
		return true
	}
}

// isKey passes the keys that come with test suites, such as CPython's.
func isKey(f *File) bool {
	if f.Stat.Mode&unix.S_IROTH == 0 {
		return true
	}
	if f.Stat.Size > secrets.MaxText || strings.Contains(f.Path, "/test/") || strings.Contains(f.Path, "/tests/") {
		return false
	}
	text, _ := os.ReadFile(f.Source)
	return secrets.HasKey(text)
}
