package hostpython

import (
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"

	"deltabox/golib/api"
	"deltabox/golib/files/installed"
)

// addedPaths is a file that is read after the others of its kind.
const addedPaths = "zz-deltabox.pth"

// imports is where a Python imports from, besides its own directories of packages.
type imports struct {
	paths []string // to show
	// The sandbox's Python would not find these by itself. They come before its own packages, and after them.
	before, after []string
	editable      []string          // the directories of the workspace that .pth files lead to
	scripts       []string          // the bin of each other environment that it takes packages from
	rewritten     map[string]string // the files that lead into the workspace

	sites     []string // real paths
	known     []string // the real paths that need no more thought
	hooks     string   // the lines of the .pth files that run code
	prefixes  []string // real paths
	workspace []string // as given, and its real path
	dir       string   // where the sandbox has it
}

func findImports(python api.Python, sites []string, workspace, dir string) *imports {
	found := &imports{rewritten: map[string]string{}, dir: dir}
	if workspace != "" && resolve(workspace) != "/" {
		found.workspace = slices.Compact([]string{absolute(workspace), resolve(workspace)})
	}
	for _, prefix := range python.Prefixes {
		found.prefixes = append(found.prefixes, resolve(prefix))
	}
	for _, site := range sites {
		found.readSite(resolve(site))
	}
	own, unfound := "", &found.before
	for _, entry := range python.ImportPath {
		if !filepath.IsAbs(entry) || !exists(entry) {
			continue
		}
		if own == "" && slices.Contains(sites, entry) {
			own, unfound = resolve(entry), &found.after
		}
		*unfound = append(*unfound, found.addEntry(entry)...)
	}
	if len(found.after) > 0 {
		found.rewritten[join(own, addedPaths)] = strings.Join(found.after, "\n") + "\n"
	}
	return found
}

// addEntry takes one of sys.path, and gives it if the sandbox's Python must be told of it.
// The program's own folder is there too, and whatever it has added.
func (m *imports) addEntry(entry string) (unfound []string) {
	real := resolve(entry)
	inside, inWorkspace := m.inside(real)
	switch {
	case slices.Contains(m.known, real):
	case installed.IsStandardLibrary(real):
		m.paths = slices.Concat(m.paths, []string{entry}, sharedLibraries(real))
	case strings.Contains(m.hooks, entry) && installed.HasPackages(real): // as `uv run --with` joins environments
		m.addPackages(entry)
		m.readSite(real)
	case installed.WithinAny(real, m.sites): // a package has put its own directory there, and will again
	case !installed.HasPackages(real) || installed.IsSource(real):
	case inWorkspace:
		unfound = []string{inside}
	default:
		m.addPackages(entry)
		unfound = []string{entry}
	}
	m.known = append(m.known, real)
	return unfound
}

// addPackages shows the whole environment that a directory belongs to, since packages have programs and data there.
func (m *imports) addPackages(dir string) {
	m.paths = append(m.paths, dir)
	if prefix := filepath.Join(dir, "../../.."); installed.IsSite(filepath.Clean(dir)) && installed.IsEnvironment(prefix) {
		m.paths, m.scripts = append(m.paths, prefix), append(m.scripts, join(prefix, "bin"))
		m.prefixes = append(m.prefixes, resolve(prefix))
	}
}

func (m *imports) readSite(site string) {
	if slices.Contains(m.sites, site) {
		return
	}
	m.sites, m.known = append(m.sites, site), append(m.known, site)
	entries, _ := os.ReadDir(site)
	for _, entry := range entries {
		name, extension := join(site, entry.Name()), filepath.Ext(entry.Name())
		if entry.Type() == fs.ModeSymlink && m.workspace != nil {
			if target, inWorkspace := m.inside(resolve(name)); inWorkspace {
				m.rewritten[name] = target
				continue
			}
		}
		if extension != ".pth" && extension != ".egg-link" && (extension != ".py" || !strings.Contains(entry.Name(), "editable")) {
			continue
		}
		text, _ := os.ReadFile(name)
		changed := m.rewrite(string(text))
		if extension == ".pth" {
			changed = m.readPathFile(site, entry.Name(), string(text))
		}
		if changed != string(text) {
			m.rewritten[name] = changed
		}
	}
}

// readPathFile gives the text that the sandbox gets.
func (m *imports) readPathFile(site, name, text string) string {
	var changed strings.Builder
	for line := range strings.Lines(text) {
		dir := strings.TrimRight(strings.TrimPrefix(line, "\ufeff"), " \t\r\n")
		switch {
		case strings.HasPrefix(dir, "import ") || strings.HasPrefix(dir, "import\t"):
			m.hooks += line
			line = m.rewrite(line)
		case dir != "" && dir[0] != '#':
			if !filepath.IsAbs(dir) {
				dir = filepath.Join(site, dir)
			}
			real := resolve(dir)
			m.known = append(m.known, real)
			if inside, inWorkspace := m.inside(real); inWorkspace {
				line, m.editable = inside+"\n", append(m.editable, inside)
			} else if installed.IsSite(real) || !isEditable(site, name, real) && !installed.IsSource(real) {
				m.addPackages(dir)
			}
		}
		changed.WriteString(line)
	}
	return changed.String()
}

// isEditable knows the names that setuptools, hatchling and their like give to such a .pth file.
func isEditable(site, name, dir string) bool {
	if strings.Contains(name, "editable") {
		return true
	}
	eggs, _ := fs.Glob(os.DirFS(dir), "*.egg-info")
	records, _ := fs.Glob(os.DirFS(site), strings.Trim(strings.TrimSuffix(name, ".pth"), "_")+"-*.dist-info/direct_url.json")
	return name == "easy-install.pth" && len(eggs) > 0 || slices.ContainsFunc(records, func(record string) bool {
		text, _ := os.ReadFile(join(site, record))
		return saysEditable(string(text))
	})
}

var saysEditable = regexp.MustCompile(`"editable"\s*:\s*true`).MatchString

// inside gives the path that a host's path has in the sandbox. An environment in the workspace stays where it is.
func (m *imports) inside(path string) (_ string, inWorkspace bool) {
	for _, workspace := range m.workspace {
		isEnvironments := func(prefix string) bool {
			return installed.Within(path, prefix) && prefix != workspace && installed.Within(prefix, workspace)
		}
		if installed.Within(path, workspace) && !strings.Contains(path+"/", "/site-packages/") && !slices.ContainsFunc(m.prefixes, isEnvironments) {
			return m.dir + path[len(workspace):], true
		}
	}
	return path, false
}

// quotedPath is one in a string of Python's, or on a line by itself.
var quotedPath = regexp.MustCompile(`(?m)'/[^'\n]*'|"/[^"\n]*"|^/[^\r\n]*`)

func (m *imports) rewrite(text string) string {
	if !slices.ContainsFunc(m.workspace, func(workspace string) bool { return strings.Contains(text, workspace) }) {
		return text
	}
	return quotedPath.ReplaceAllStringFunc(text, func(found string) string {
		path := strings.Trim(found, `'"`)
		inside, _ := m.inside(path)
		return strings.Replace(found, path, inside, 1)
	})
}
