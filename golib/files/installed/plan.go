package installed

import (
	"encoding/csv"
	"encoding/json"
	"os"
	"path"
	"path/filepath"
	"strings"
	"sync"

	"deltabox/golib/files/secrets"
)

// rule says which entries of a directory are wanted.
type rule int

const (
	named    rule = iota // those that the plan names
	programs             // those that can be executed too
	packages             // those that can be imported too
	whole                // all but credentials
)

// plan is what a selection asks for, by absolute path.
type plan struct {
	rules map[string]rule
	// wanted has each path that is named, and the directories above it. recorded has those that an installer listed.
	wanted, recorded map[string]bool
	// ordinary has the lines of records that matter only for links, by the directory that they start from.
	ordinary map[string][]string
	// isOrdinary has them as paths. Most environments have no link in their packages, and so never need it.
	isOrdinary func() map[string]bool
}

func newPlan(s Selection) *plan {
	p := &plan{rules: map[string]rule{}, wanted: map[string]bool{"/": true}, recorded: map[string]bool{}, ordinary: map[string][]string{}}
	p.isOrdinary = sync.OnceValue(p.ordinaryPaths)
	for _, name := range s.Paths {
		p.addPath(name)
	}
	for _, name := range s.Dirs {
		p.want(name)
	}
	return p
}

func (p *plan) want(names ...string) {
	for _, name := range names {
		for ; !p.wanted[name]; name = path.Dir(name) {
			p.wanted[name] = true
		}
	}
}

func (p *plan) record(name string) {
	p.recorded[name] = true
	p.want(name)
}

func (p *plan) add(how rule, dirs ...string) {
	for _, dir := range dirs {
		if _, known := p.rules[dir]; known {
			continue
		}
		p.rules[dir] = how
		p.want(dir)
		if how == packages {
			p.addRecords(dir)
		}
	}
}

func (p *plan) addPath(name string) {
	info, err := os.Lstat(name)
	switch {
	case err != nil:
	case !info.IsDir():
		p.want(name)
	case IsSystemPrefix(name):
		p.addInstallTargets(name)
	case IsPrefix(name):
		p.addPrefix(name)
	case IsStandardLibrary(name):
		p.add(packages, glob(name, "*-packages")...)
		p.add(whole, name)
	case path.Base(name) == "bin":
		p.add(programs, name)
	default:
		p.add(packages, name)
	}
}

func (p *plan) addPrefix(prefix string) {
	p.addSites(prefix)
	p.add(programs, path.Join(prefix, "bin"))
	p.want(path.Join(prefix, "pyvenv.cfg"), path.Join(prefix, "lib64"), path.Join(prefix, "include"))
	p.want(glob(prefix, "*.so")...)
	p.want(glob(prefix, "bin/[aA]ctivate*")...)
	if has(prefix, "pyvenv.cfg") {
		return
	}
	for _, part := range []string{"lib", "lib64", "include", "share/terminfo"} {
		p.add(whole, path.Join(prefix, part))
	}
	for _, record := range glob(prefix, "conda-meta/*.json") {
		var listed struct{ Files []string }
		text, _ := os.ReadFile(record)
		_ = json.Unmarshal(text, &listed) // a damaged one lists nothing
		for _, name := range append(listed.Files, "conda-meta/"+path.Base(record)) {
			p.record(path.Join(prefix, name))
		}
	}
}

func (p *plan) addSites(prefix string) {
	for _, site := range glob(prefix, "lib*/py*/*-packages") {
		if real, _ := filepath.EvalSymlinks(site); real == site { // lib64 may lead to lib
			p.add(packages, site)
		} else {
			p.want(site)
		}
	}
}

// addInstallTargets names the directories that pip writes to. Overlayfs cannot copy up a directory whose owner it
// cannot name, but it takes each from the topmost layer that has it.
func (p *plan) addInstallTargets(prefix string) {
	p.addSites(prefix)
	for _, pattern := range []string{"bin", "lib", "etc", "etc/*", "etc/*/*", "etc/*/*/*", "include", "include/*", "man", "man/*", "share", "share/*", "share/*/*"} {
		for _, name := range glob(prefix, pattern) {
			if info, err := os.Lstat(name); err == nil && info.IsDir() {
				p.want(name)
			}
		}
	}
}

// addRecords names what the packages in a directory have installed, there and elsewhere.
func (p *plan) addRecords(site string) {
	for _, name := range names(site) {
		switch info := path.Join(site, name); path.Ext(name) {
		case ".dist-info":
			p.addRecord(info+"/RECORD", site)
		case ".egg-info":
			p.addRecord(info+"/installed-files.txt", info)
		}
	}
}

func (p *plan) addRecord(record, from string) {
	text, _ := os.ReadFile(record)
	for line := range strings.Lines(string(text)) {
		name, _, _ := strings.Cut(strings.TrimRight(line, "\r\n"), ",")
		if strings.HasPrefix(line, `"`) {
			if fields, err := csv.NewReader(strings.NewReader(line)).Read(); err == nil {
				name = fields[0]
			}
		}
		switch dir, base := path.Split(name); {
		case name == "":
		case path.IsAbs(name):
			p.record(path.Clean(name))
		case dir == "" || dir[0] == '.' || strings.Contains(name, "/.") || secrets.IsNamedSo(base) || secrets.MayBeKey(base):
			p.record(path.Join(from, name))
		default:
			p.ordinary[from] = append(p.ordinary[from], name)
		}
	}
}

func (p *plan) ordinaryPaths() map[string]bool {
	paths := map[string]bool{}
	for from, lines := range p.ordinary {
		for _, line := range lines {
			paths[path.Join(from, line)] = true
		}
	}
	return paths
}

// isRecorded is for links.
func (p *plan) isRecorded(name string) bool { return p.recorded[name] || p.isOrdinary()[name] }
