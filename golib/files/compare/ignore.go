package compare

import (
	"io"
	"path"
	"slices"
	"strings"

	"github.com/bmatcuk/doublestar/v4"
	"github.com/go-git/go-git/v5/plumbing/format/index"

	"deltabox/golib/log"
)

// rule is one line of a .gitignore.
type rule struct {
	prefix                      string // the directory of that file
	pattern                     string
	negated, dirsOnly, anchored bool
}

// rules has the weakest first.
type rules []rule

// Braces mean nothing to git.
var literalBraces = strings.NewReplacer(`\\`, `\\`, `\{`, `\{`, `\}`, `\}`, "{", `\{`, "}", `\}`)

func parseRules(prefix string, text []byte) (parsed rules) {
	for line := range strings.Lines(strings.TrimPrefix(string(text), "\ufeff")) {
		line = strings.TrimRight(line, "\r\n")
		r := rule{prefix: prefix, pattern: strings.TrimRight(line, " ")}
		if strings.HasSuffix(r.pattern, `\`) && r.pattern != line {
			r.pattern += " "
		}
		r.pattern, r.negated = strings.CutPrefix(r.pattern, "!")
		r.pattern, r.dirsOnly = strings.CutSuffix(r.pattern, "/")
		r.anchored = strings.Contains(r.pattern, "/")
		r.pattern = literalBraces.Replace(strings.TrimPrefix(r.pattern, "/"))
		if strings.HasSuffix(r.pattern, "/**") { // what is inside, and not the directory itself
			r.pattern += "/*"
		}
		if r.pattern != "" && !strings.HasPrefix(line, "#") {
			parsed = append(parsed, r)
		}
	}
	return parsed
}

func (all rules) ignores(name string, isDir bool) bool {
	for _, r := range slices.Backward(all) {
		subject := path.Base(name)
		if r.anchored {
			subject = name[len(r.prefix):]
		}
		if matched, _ := doublestar.Match(r.pattern, subject); matched && (isDir || !r.dirsOnly) {
			return !r.negated
		}
	}
	return false
}

// tracked is the files in git's index on either side. No rule ignores those. It is read when first asked.
type tracked struct {
	roots [2]int
	paths []string
	read  bool
}

// has takes a file's path, or a directory's with a slash at its end.
func (t *tracked) has(name string) bool {
	if !t.read {
		t.read = true
		t.paths = slices.Concat(readIndex(t.roots[0]), readIndex(t.roots[1]))
		slices.Sort(t.paths)
	}
	at, found := slices.BinarySearch(t.paths, name)
	return found || strings.HasSuffix(name, "/") && at < len(t.paths) && strings.HasPrefix(t.paths[at], name)
}

// readIndex gives the entries that come before any error: extensions follow them, and some are unknown.
func readIndex(root int) (paths []string) {
	const limit = 256 << 20
	file := openRegular(root, ".git/index")
	if file == nil {
		return nil
	}
	defer file.Close()
	defer func() {
		if recover() != nil { // the sandbox wrote it, and the decoder trusts it
			log.Logger.Debug("the decoder of git's index panicked, so no file counts as tracked")
		}
	}()
	var decoded index.Index
	_ = index.NewDecoder(io.LimitReader(file, limit)).Decode(&decoded)
	for _, entry := range decoded.Entries {
		paths = append(paths, entry.Name)
	}
	return paths
}
