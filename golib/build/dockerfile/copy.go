package dockerfile

import (
	"io/fs"
	"net/url"
	"path"
	"regexp"
	"strconv"
	"strings"

	"github.com/moby/buildkit/frontend/dockerfile/instructions"
	"github.com/moby/patternmatcher"
	mode "github.com/tonistiigi/dchapes-mode"
	"golang.org/x/sys/unix"
)

var (
	isURL      = regexp.MustCompile(`^https?://`).MatchString
	isGit      = regexp.MustCompile(`^(git://|ssh://|git@[\w.-]+:|https?://[^?#]*\.git/?([?#]|$))`).MatchString
	isChecksum = regexp.MustCompile(`^(sha256:[0-9a-f]{64}|sha384:[0-9a-f]{96}|sha512:[0-9a-f]{128})$`).MatchString
)

func (p *planner) copy(s *state, c *instructions.CopyCommand) (*Copy, error) {
	planned := &Copy{Owner: c.Chown, Mode: c.Chmod, Exclude: c.ExcludePatterns, KeepsParents: c.Parents}
	for _, name := range c.SourcePaths {
		if isURL(name) || isGit(name) {
			return nil, invalid("COPY takes no URL: use ADD")
		}
		planned.Sources = append(planned.Sources, Source{Path: name})
	}
	err := s.complete(planned, c.SourcesAndDest)
	if err == nil {
		planned.From, err = p.origin(s, c.From)
	}
	return planned, err
}

func (s *state) add(c *instructions.AddCommand) (*Copy, error) {
	switch {
	case c.Checksum == "":
	case len(c.SourcePaths) != 1 || !isURL(c.SourcePaths[0]):
		return nil, invalid("--checksum needs a URL as the only source")
	case !isChecksum(c.Checksum) && !isGit(c.SourcePaths[0]):
		return nil, invalid("--checksum must be sha256:, sha384: or sha512: and then the digest, in lower-case hexadecimal")
	}
	planned := &Copy{Owner: c.Chown, Mode: c.Chmod, Exclude: c.ExcludePatterns}
	for _, name := range c.SourcePaths {
		source := Source{Path: name, Unpack: true}
		if isGit(name) {
			return nil, invalid("ADD of a git repository is not supported: use RUN git clone")
		} else if isURL(name) {
			if address, err := url.Parse(name); err != nil || address.Host == "" {
				return nil, invalid("the URL is malformed")
			}
			source = Source{URL: name, Checksum: c.Checksum}
		}
		if c.Unpack != nil {
			source.Unpack = *c.Unpack
		}
		planned.Sources = append(planned.Sources, source)
	}
	return planned, s.complete(planned, c.SourcesAndDest)
}

// complete adds and checks what COPY and ADD have in common.
func (s *state) complete(planned *Copy, written instructions.SourcesAndDest) error {
	for i, source := range planned.Sources {
		if source.URL == "" && source.Path == "" { // as a variable that is not set leaves it
			planned.Sources[i].Path = "."
		}
		if _, err := path.Match(source.Path, ""); err != nil {
			return invalid("the pattern %q is malformed: write [[] for a bracket", source.Path)
		}
	}
	for _, document := range written.SourceContents {
		planned.Sources = append(planned.Sources, Source{Document: Document{Name: path.Base(document.Path), Text: document.Data}})
	}
	planned.To = s.absolute(written.DestPath)
	if _, last := path.Split(written.DestPath); last == "" || last == "." {
		planned.To = strings.TrimSuffix(planned.To, "/") + "/"
	}
	if _, err := patternmatcher.New(planned.Exclude); err != nil {
		return invalid("--exclude has a bad pattern: %v", err)
	}
	_, _, err := ParseMode(planned.Mode)
	return err
}

// ParseMode reads a --chmod, which may be empty. It gives the change to a copied entry's mode, whose type it needs
// for an X, and the mode of the directories that are made above the copy.
func ParseMode(text string) (change func(fs.FileMode) int64, ofParents int64, _ error) {
	if number, err := strconv.ParseUint(text, 8, 12); err == nil {
		return func(fs.FileMode) int64 { return int64(number) }, int64(number & 0o777), nil
	} else if text == "" {
		return modeBits, 0o755, nil
	}
	symbolic, err := mode.ParseWithUmask(text, 0)
	if err != nil || strings.ContainsAny(text, "0123456789") {
		return nil, 0, invalid("--chmod=%s is neither an octal mode, such as 755, nor a symbolic one, such as u+x", text)
	}
	return func(old fs.FileMode) int64 { return modeBits(symbolic.Apply(old)) }, 0o755, nil
}

func modeBits(of fs.FileMode) int64 {
	bits := int64(of.Perm())
	for flag, bit := range map[fs.FileMode]int64{fs.ModeSetuid: unix.S_ISUID, fs.ModeSetgid: unix.S_ISGID, fs.ModeSticky: unix.S_ISVTX} {
		if of&flag != 0 {
			bits |= bit
		}
	}
	return bits
}
