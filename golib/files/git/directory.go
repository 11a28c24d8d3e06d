package git

import (
	"cmp"
	"slices"
	"sync"

	"deltabox/golib/sys/fsops"
)

// Old and New are the places of two states in a pair.
const Old, New = 0, 1

// sandboxEnv is what git sees in a sandbox, as far as a diff can know.
var sandboxEnv = Environment{"HOME": "/root"}

// workspace is what all the directories of one diff share.
type workspace struct {
	roots  [2]Root
	origin *Origin
	path   string
	// outer is the repository in which a patch is applied.
	outer *Surroundings
}

// Directory is a directory of the workspace in two states, as git sees it. The new state's rules say what is ignored.
type Directory struct {
	*workspace
	inWorkspace  string           // its path, with a slash at its end unless it is empty
	inRepository string           // the same from the top of the innermost repository
	repository   [2]*Surroundings // that one, in each state
	ignoreFiles  []File
	ignored      ignoreList
	attributes   [2]func() []attributeLine
}

// Workspace starts at the directory that two sandbox roots have at an absolute path. dirs has it open, or -1 where it
// is missing. origin may be nil.
func Workspace(roots [2]Root, path string, dirs [2]int, origin *Origin) *Directory {
	d := &Directory{workspace: &workspace{roots: roots, origin: origin, path: path}}
	onHost := cmp.Or(cmp.Or(origin, &Origin{}).Repository, &Surroundings{})
	var found [2]*Surroundings
	for side, root := range roots {
		// After `git init` in a subdirectory, the patch is still for the host's repository.
		if repo := root.findRepository(path, nil); repo != nil && onHost.Prefix == "" {
			user := onHost.Settings
			if origin == nil || origin.Repository == nil {
				user = d.userSettings(repo)
			}
			found[side] = repo.surroundings(path, user, sandboxEnv)
		}
	}
	// A repository that has moved during the run gives way to the one that was there first.
	if found[Old] != nil && found[New] != nil && found[Old].Prefix != found[New].Prefix {
		found[New] = nil
	}
	if origin != nil && origin.Repository != nil {
		found[Old] = cmp.Or(found[Old], onHost)
	}
	d.outer = cmp.Or(found[Old], onHost)
	d.begin([2]*Surroundings{cmp.Or(found[Old], onHost), cmp.Or(found[New], found[Old], onHost)})
	d.read(dirs)
	return d
}

func (w *workspace) userSettings(repo *Repository) Settings {
	if w.origin != nil {
		return w.origin.User
	}
	return repo.root.userSettings(sandboxEnv, repo)
}

// begin drops the rules of the repository around it.
func (d *Directory) begin(repository [2]*Surroundings) {
	d.repository, d.inRepository, d.ignoreFiles, d.ignored = repository, repository[New].Prefix, repository[New].Ignores, ignoreList{}
	for side, s := range repository {
		d.attributes[side] = sync.OnceValue(func() []attributeLine {
			return parseAttributes(s.Settings.IgnoreCase, append([]File{builtInAttributes}, s.Attributes...)...)
		})
	}
}

// read adds the rules of its own files.
func (d *Directory) read(dirs [2]int) {
	newest := dirs[New]
	if newest < 0 {
		newest = dirs[Old]
	}
	if text := readRules(newest, ".gitignore"); text != nil || d.ignored.matcher == nil {
		d.ignoreFiles = append(slices.Clip(d.ignoreFiles), File{d.inRepository, text})
		d.ignored = newIgnoreList(d.ignoreFiles, d.repository[New].Settings.IgnoreCase)
	}
	for side, dir := range dirs {
		if own, inherited := (File{d.inRepository, readRules(dir, ".gitattributes")}), d.attributes[side]; own.Text != nil {
			d.attributes[side] = sync.OnceValue(func() []attributeLine {
				return slices.Concat(inherited(), parseAttributes(d.repository[side].Settings.IgnoreCase, own))
			})
		}
	}
}

// Enter gives a subdirectory, which dirs has open. If it is a submodule or another repository, it has its own rules.
func (d *Directory) Enter(name string, dirs [2]int) *Directory {
	child := *d
	child.inWorkspace, child.inRepository = d.inWorkspace+name+"/", d.inRepository+name+"/"
	var found [2]*Surroundings
	for side, dir := range dirs {
		if _, err := fsops.Stat(dir, ".git"); err != nil {
			continue
		}
		if repo := d.roots[side].Open(d.path + "/" + d.inWorkspace + name); repo != nil && !d.tracksUnder(child.inRepository) {
			found[side] = repo.surroundings(repo.Top, d.userSettings(repo), sandboxEnv)
		}
	}
	if found != [2]*Surroundings{} {
		child.begin([2]*Surroundings{cmp.Or(found[Old], found[New]), cmp.Or(found[New], found[Old])})
	}
	child.read(dirs)
	return &child
}

func (d *Directory) tracksUnder(dir string) bool {
	return len(d.repository[Old].index().under(dir))+len(d.repository[New].index().under(dir)) > 0
}

// Ignores says whether git leaves out an entry. It never does so with what either state's index has.
func (d *Directory) Ignores(name string, isDir bool) bool {
	path := d.inRepository + name
	return d.ignored.ignores(path, isDir) &&
		!d.repository[Old].index().has(path) && !d.repository[New].index().has(path) && (!isDir || !d.tracksUnder(path+"/"))
}
