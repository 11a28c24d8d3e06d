package source

import (
	"errors"
	"io/fs"
	"net/http"
	"net/url"
	"os"
	"path/filepath"
	"regexp"
	"strings"

	"github.com/google/go-containerregistry/pkg/name"
	"golang.org/x/sys/unix"

	"deltabox/golib/sys/hostenv"
)

// Kind is what a name stands for.
type Kind int

// The kinds.
const (
	Reference Kind = iota // an image in a registry
	Path                  // a file or a directory
	ID                    // an image in the store
)

// Name is what a user gave for an image.
type Name struct {
	Kind Kind
	// Text is a reference as it was given, an absolute path, or the digits that start an id.
	Text string
	// Key is the same for every spelling of it.
	Key string
	// Transport carries the requests for a reference, unless it is nil.
	Transport http.RoundTripper

	reference name.Reference
	// ambiguous marks text that could be a path as well as a reference.
	ambiguous bool
}

var (
	idPattern   = regexp.MustCompile(`^(?:sha256:)?([0-9a-f]{12,64})$`)
	pathPattern = regexp.MustCompile(`^(/|~|\.\.?(/|$))|/$|^[^:]*\.(tar|tgz|tar\.[a-z0-9]+|oci)$`)
)

// Parse takes text for a path if it looks like one, or if such a file exists. It reaches no network.
func Parse(text string) (Name, error) {
	if found := idPattern.FindStringSubmatch(text); found != nil {
		return Name{Kind: ID, Text: found[1]}, nil
	}
	if pathPattern.MatchString(text) {
		return parsePath(text, false)
	}
	reference, refusal := parseReference(text)
	if _, err := os.Lstat(text); err == nil {
		return parsePath(text, reference.ambiguous)
	} else if refusal != nil {
		return Name{}, invalid("there is no such file, and %w", refusal)
	}
	return reference, nil
}

// ParseIn is Parse for a name in a Dockerfile, whose meaning must not depend on which files exist. A relative path
// starts in dir.
func ParseIn(dir, text string) (Name, error) {
	switch {
	case idPattern.MatchString(text), filepath.IsAbs(text), strings.HasPrefix(text, "~/"):
		return Parse(text)
	case pathPattern.MatchString(text):
		return parsePath(dir+"/"+text, false)
	default:
		return parseReference(text)
	}
}

// ParseTag takes only a reference that a built image can be given.
func ParseTag(text string) (Name, error) {
	tag, err := ParseIn("/", text)
	if err != nil || tag.Kind != Reference || strings.Contains(text, "@") {
		return Name{}, invalid("the tag %q must be like app or app:1.0, in lower case, and must not look like a path or an id", text)
	}
	return tag, nil
}

// ParseReference takes only a reference, whatever files exist.
func ParseReference(text string) (Name, error) {
	reference, err := parseReference(text)
	if err != nil || idPattern.MatchString(text) || pathPattern.MatchString(text) {
		return Name{}, invalid("%q is not a reference such as python:3.12 or HOST/REPOSITORY:TAG", text)
	}
	reference.ambiguous = false
	return reference, nil
}

// Registry is the address of a reference's.
func (n Name) Registry() *url.URL {
	return &url.URL{Scheme: n.reference.Context().Scheme(), Host: n.reference.Context().RegistryStr()}
}

func parseReference(text string) (Name, error) {
	reference, err := name.ParseReference(text)
	if err != nil || strings.Contains(text, "://") {
		return Name{}, invalid("it is not a reference such as python:3.12 or HOST/REPOSITORY:TAG")
	}
	return Name{Kind: Reference, Text: text, Key: reference.Name(), reference: reference, ambiguous: !strings.ContainsAny(text, ":@")}, nil
}

func parsePath(text string, ambiguous bool) (Name, error) {
	if rest, found := strings.CutPrefix(text, "~/"); found && hostenv.Get("HOME") != "" {
		text = filepath.Join(hostenv.Get("HOME"), rest)
	}
	// Links come first, since they decide what ".." means.
	if !filepath.IsAbs(text) {
		dir, err := unix.Getwd()
		if err != nil {
			return Name{}, unreadable(".", err)
		}
		text = dir + "/" + text
	}
	path, err := filepath.EvalSymlinks(text)
	if errors.Is(err, fs.ErrNotExist) { // the store may still have what it once gave
		path = filepath.Clean(text)
	} else if err != nil {
		return Name{}, unreadable(text, err)
	}
	return Name{Kind: Path, Text: path, Key: path, ambiguous: ambiguous}, nil
}
