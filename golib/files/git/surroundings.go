package git

import (
	"path"
	"strings"
	"sync"

	"deltabox/golib/api"
	"deltabox/golib/sys/fsops"
)

// Settings are those of git's that bear on a diff.
type Settings struct {
	Excludes   []byte `cbor:"excludes"`   // the contents of core.excludesFile
	Attributes []byte `cbor:"attributes"` // those of core.attributesFile
	AutoCRLF   string `cbor:"autocrlf"`
	IgnoreCase bool   `cbor:"ignorecase"`
	LFS        bool   `cbor:"lfs"` // Git LFS is set up
}

// userSettings are what a repository has before its own settings.
func (r Root) userSettings(env Environment, repo *Repository) Settings {
	defaults := Settings{Excludes: r.read(env.userFile("ignore"), largestText), Attributes: r.read(env.userFile("attributes"), largestText)}
	return defaults.under(r.userConfig(env, repo.Dir), env, r, repo.Top)
}

// under lays a configuration over the settings. A file that it names and that is missing changes nothing, since a
// sandbox's copy of a repository may name one of the host's.
func (s Settings) under(config Config, env Environment, root Root, top string) Settings {
	for name, text := range map[string]*[]byte{"core.excludesfile": &s.Excludes, "core.attributesfile": &s.Attributes} {
		if file, isSet := config.Get(name); isSet && (file == "" || file == "/dev/null") {
			*text = nil
		} else if found := root.read(from(top, env.expand(file)), largestText); isSet && found != nil {
			*text = found
		}
	}
	if value, isSet := config.Get("core.autocrlf"); isSet {
		s.AutoCRLF = value
	}
	if value, isSet := config.Get("core.ignorecase"); isSet {
		s.IgnoreCase = isTrue(value)
	}
	for _, name := range []string{"filter.lfs.clean", "filter.lfs.process"} {
		if command, isSet := config.Get(name); isSet {
			s.LFS = command != ""
		}
	}
	return s
}

// Surroundings are all that git knows of a directory, but for the files in it.
type Surroundings struct {
	Prefix   string   `cbor:"prefix"` // its path from the top, with a slash at its end unless it is the top
	SHA256   bool     `cbor:"sha256"`
	Settings Settings `cbor:"settings"`
	// Ignores and Attributes have the weakest file first. Overrides is stronger than any .gitattributes.
	Ignores    []File  `cbor:"ignores"`
	Attributes []File  `cbor:"attributes"`
	Overrides  []byte  `cbor:"overrides"`
	Tracked    []Entry `cbor:"tracked"`

	readIndex func() index // takes the place of Tracked while the repository is at hand
}

func (s *Surroundings) index() index {
	if s.readIndex != nil {
		return s.readIndex()
	}
	return s.Tracked
}

func (s *Surroundings) objectForm() api.FormFlags {
	if s.SHA256 {
		return api.FormSHA256
	}
	return 0
}

// surroundings are those of a directory of the working tree.
func (repo *Repository) surroundings(dir string, user Settings, env Environment) *Surroundings {
	root, config := repo.root, repo.Config(env)
	format, _ := config.Get("extensions.objectformat")
	s := &Surroundings{SHA256: format == "sha256", Settings: user.under(config, env, root, repo.Top)}
	s.Ignores = []File{{Text: s.Settings.Excludes}, {Text: root.read(repo.Common+"/info/exclude", largestText)}}
	s.Attributes, s.Overrides = []File{{Text: s.Settings.Attributes}}, root.read(repo.Common+"/info/attributes", largestText)
	for _, name := range strings.FieldsFunc(dir[len(repo.Top):], func(c rune) bool { return c == '/' }) {
		if parent, err := root.find(path.Join(repo.Top, s.Prefix)); err == nil {
			s.Ignores = append(s.Ignores, File{s.Prefix, readRules(parent, ".gitignore")})
			s.Attributes = append(s.Attributes, File{s.Prefix, readRules(parent, ".gitattributes")})
			fsops.Close(parent)
		}
		s.Prefix += name + "/"
	}
	s.readIndex = sync.OnceValue(func() index { return repo.readIndex(s.objectForm()).under(s.Prefix) })
	if s.Prefix != "" && !s.tracksWork() {
		// The repository keeps such a directory out, as a scratch or a home directory's does. Its diff would always be empty.
		s.Ignores = withoutBlankets(s.Ignores, s.Prefix, s.Settings.IgnoreCase)
	}
	return s
}

// tracksWork says whether git tracks more there than the files that only keep a directory in a repository.
func (s *Surroundings) tracksWork() bool {
	for _, entry := range s.index() {
		if name := path.Base(entry.Path); name != ".gitkeep" && name != ".keep" && name != ".gitignore" {
			return true
		}
	}
	return false
}
