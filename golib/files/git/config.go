package git

import (
	"bytes"
	"cmp"
	"fmt"
	"path"
	"slices"
	"strings"

	"github.com/go-git/gcfg/v2"

	"deltabox/golib/log"
)

// Environment has the variables that git would see.
type Environment map[string]string

func (env Environment) expand(path string) string {
	if rest, is := strings.CutPrefix(path, "~/"); is {
		return env["HOME"] + "/" + rest
	}
	return path
}

func (env Environment) userFile(name string) string {
	return cmp.Or(env["XDG_CONFIG_HOME"], env["HOME"]+"/.config") + "/git/" + name
}

// Setting is one line of a configuration. Its section and key are in lower case.
type Setting struct{ Section, Subsection, Key, Value string }

// Config has the weakest setting first.
type Config []Setting

// Get takes a name such as "filter.lfs.clean".
func (c Config) Get(name string) (value string, isSet bool) {
	for _, s := range slices.Backward(c) {
		if strings.TrimSuffix(s.Section+"."+s.Subsection, ".")+"."+s.Key == name {
			return s.Value, true
		}
	}
	return "", false
}

var escapeValue = strings.NewReplacer(`\`, `\\`, `"`, `\"`, "\n", `\n`)

// Text gives it as a file.
func (c Config) Text() (text []byte) {
	for i, s := range c {
		switch {
		case i > 0 && c[i-1].Section == s.Section && c[i-1].Subsection == s.Subsection:
		case s.Subsection == "":
			text = fmt.Appendf(text, "[%s]\n", s.Section)
		default:
			text = fmt.Appendf(text, "[%s \"%s\"]\n", s.Section, escapeValue.Replace(s.Subsection))
		}
		text = fmt.Appendf(text, "\t%s = \"%s\"\n", s.Key, escapeValue.Replace(s.Value))
	}
	return text
}

func isTrue(value string) bool {
	return !slices.Contains([]string{"", "0", "false", "no", "off"}, strings.ToLower(value))
}

// userConfig gives the system's and the user's settings, as they hold in a git directory.
func (r Root) userConfig(env Environment, gitDir string) Config {
	reader := &configReader{root: r, env: env, gitDir: gitDir}
	if !isTrue(env["GIT_CONFIG_NOSYSTEM"]) {
		reader.read(cmp.Or(env["GIT_CONFIG_SYSTEM"], "/etc/gitconfig"))
	}
	if global, isSet := env["GIT_CONFIG_GLOBAL"]; isSet {
		reader.read(global)
	} else {
		reader.read(env.userFile("config"))
		reader.read(env.expand("~/.gitconfig"))
	}
	return reader.config
}

// mostConfigFiles ends includes that go round in a circle.
const mostConfigFiles = 64

type configReader struct {
	root   Root
	env    Environment
	gitDir string
	files  int
	config Config
}

func (r *configReader) read(file string) {
	if r.files++; r.files > mostConfigFiles {
		return
	}
	dir, _ := path.Split(file)
	text := bytes.TrimPrefix(bytes.ToValidUTF8(r.root.read(file, largestText), []byte("?")), byteOrderMark)
	text = bytes.ReplaceAll(text, []byte("\r\n"), []byte("\n"))
	err := gcfg.ReadWithCallback(bytes.NewReader(text), func(section, subsection, key, value string, bare bool) error {
		s := Setting{strings.ToLower(section), subsection, strings.ToLower(key), value}
		if bare {
			s.Value = "true"
		}
		switch {
		case s.Key == "path" && (s.Section == "include" || s.Section == "includeif" && r.holds(subsection, dir)):
			r.read(from(dir, r.env.expand(value)))
		case s.Key != "":
			r.config = append(r.config, s)
		}
		return nil
	})
	if err != nil {
		log.Logger.Debug("the rest of a file of git's settings is left out", "file", file, "error", err)
	}
}

// holds decides the condition of an includeIf in a file of that directory.
func (r *configReader) holds(condition, dir string) bool {
	kind, pattern, _ := strings.Cut(condition, ":")
	if strings.HasSuffix(pattern, "/") {
		pattern += "**"
	}
	if kind == "onbranch" {
		branch, isOn := strings.CutPrefix(r.root.readLine(r.gitDir+"/HEAD"), "ref: refs/heads/")
		return isOn && newPattern("/"+pattern, false).matches(branch)
	}
	if rest, is := strings.CutPrefix(pattern, "./"); is {
		pattern = dir + rest
	} else if pattern = r.env.expand(pattern); !path.IsAbs(pattern) {
		pattern = "**/" + pattern
	}
	return (kind == "gitdir" || kind == "gitdir/i") && newPattern(path.Clean(pattern), kind == "gitdir/i").matches(path.Clean(r.gitDir)[1:])
}
