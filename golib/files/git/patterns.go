package git

import (
	"bytes"
	"slices"
	"strconv"

	"github.com/git-pkgs/gitignore"
)

var byteOrderMark = []byte("\ufeff")

// File is a .gitignore or a .gitattributes, or one of the files that add to those at the top.
type File struct {
	Dir  string `cbor:"dir"` // from the top of the repository, with a slash at its end unless it is empty
	Text []byte `cbor:"text"`
}

// fold puts ASCII into lower case, if case is to be ignored.
func fold(text string, ignoreCase bool) string {
	if !ignoreCase {
		return text
	}
	folded := []byte(text)
	for i, c := range folded {
		if 'A' <= c && c <= 'Z' {
			folded[i] += 'a' - 'A'
		}
	}
	return string(folded)
}

// ignoreList is the rules of several files.
type ignoreList struct {
	matcher    *gitignore.Matcher
	ignoreCase bool
}

// newIgnoreList takes the weakest file first.
func newIgnoreList(files []File, ignoreCase bool) ignoreList {
	matcher := gitignore.New("")
	for i, file := range files {
		dir := fold(file.Dir[:max(len(file.Dir)-1, 0)], ignoreCase)
		matcher.AddPatternsWithSource([]byte(fold(string(file.Text), ignoreCase)), dir, strconv.Itoa(i))
	}
	return ignoreList{matcher, ignoreCase}
}

func (l ignoreList) ignores(path string, isDir bool) bool {
	return l.matcher.MatchPath(fold(path, l.ignoreCase), isDir)
}

// withoutBlankets takes out the rules that ignore a whole directory, or any file whatever in it.
func withoutBlankets(files []File, dir string, ignoreCase bool) []File {
	const anyName, mostBlankets = "\x01", 32
	files = slices.Clone(files)
	for range mostBlankets {
		rule := newIgnoreList(files, ignoreCase).matcher.MatchDetail(fold(dir+anyName, ignoreCase))
		if !rule.Ignored {
			break
		}
		i, _ := strconv.Atoi(rule.Source)
		lines := bytes.Split(files[i].Text, []byte("\n"))
		files[i].Text = bytes.Join(slices.Delete(lines, rule.Line-1, rule.Line), []byte("\n"))
	}
	return files
}

// pattern matches a file's own path, where a rule of an ignoreList also covers all that is in a directory.
type pattern ignoreList

func newPattern(text string, ignoreCase bool) pattern {
	return pattern(newIgnoreList([]File{{Text: []byte(text + "\n!*/")}}, ignoreCase))
}

func (p pattern) matches(path string) bool { return ignoreList(p).ignores(path, false) }
