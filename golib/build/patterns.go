package build

import (
	"fmt"
	"strings"

	"github.com/moby/patternmatcher"
)

const wildcards = `*?[\`

// patterns are in the syntax of .dockerignore. A nil list matches nothing.
type patterns struct{ *patternmatcher.PatternMatcher }

func newPatterns(lines []string) (*patterns, error) {
	if len(lines) == 0 {
		return nil, nil
	}
	for _, line := range lines { // the matcher would compile each only at its first use
		if _, err := patternmatcher.MatchesOrParentMatches("x", []string{strings.TrimPrefix(line, "!")}); err != nil {
			return nil, fmt.Errorf("the pattern %q is malformed", line)
		}
	}
	matcher, err := patternmatcher.New(lines)
	return &patterns{matcher}, err
}

// match takes a relative path. What is under a match is one too.
func (p *patterns) match(name string) bool {
	if p == nil || name == "." {
		return false
	}
	matches, _ := p.MatchesOrParentMatches(name) // newPatterns has tried each
	return matches
}

// reachInto reports that one of the exceptions, or else one of the other patterns, may match something under a directory.
func (p *patterns) reachInto(dir string, exceptions bool) bool {
	for _, pattern := range p.Patterns() {
		text := pattern.String()
		wildcard := strings.IndexAny(text, wildcards)
		if pattern.Exclusion() == exceptions && (strings.HasPrefix(text, dir+"/") || wildcard >= 0 && strings.HasPrefix(dir+"/", text[:wildcard])) {
			return true
		}
	}
	return false
}
