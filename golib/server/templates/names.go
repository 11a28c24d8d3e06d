package templates

import (
	"crypto/sha256"
	"fmt"
	"net/http"
	"regexp"
	"slices"
	"strings"

	"github.com/google/uuid"

	"deltabox/golib/server/web"
)

const (
	defaultTag = "default"
	// maxTags bounds those of one version.
	maxTags = 1000
)

var (
	isName = regexp.MustCompile(`^[a-z0-9_-][a-z0-9._-]{0,127}$`).MatchString
	isID   = regexp.MustCompile(`^tpl_[0-9a-f]{20}$`).MatchString
)

// idOf follows from the name, so that the first versions of a template agree on it without a lock.
func idOf(name string) string { return fmt.Sprintf("tpl_%.10x", sha256.Sum256([]byte(name))) }

// reference is [NAMESPACE/]NAME[:TAG]. An id can take the name's place, and a build's id the tag's.
type reference struct{ namespace, name, tag string }

func parseReference(text string) (r reference, _ error) {
	name, tag, hasTag := strings.Cut(strings.ToLower(strings.TrimSpace(text)), ":")
	namespace, rest, hasNamespace := strings.Cut(name, "/")
	if r = (reference{name: name, tag: tag}); hasNamespace {
		r.namespace, r.name = namespace, rest
	}
	if !isName(r.name) || hasTag && !isName(tag) || hasNamespace && !isName(namespace) {
		return reference{}, web.Fail(http.StatusBadRequest,
			"%.200q is not like NAME, NAME:TAG or TEAM/NAME:TAG, where each part has up to 128 letters, digits, dots, dashes and underscores", text)
	}
	return r, nil
}

func parseTags(given []string) (tags []string, _ error) {
	if len(given) > maxTags {
		return nil, errManyTags
	}
	for _, text := range given {
		tag := strings.ToLower(strings.TrimSpace(text))
		if !isName(tag) || len(tag) == len(uuid.Nil.String()) && uuid.Validate(tag) == nil {
			return nil, web.Fail(http.StatusBadRequest, "a tag has up to 128 letters, digits, dots, dashes and underscores, and is no UUID, unlike %.200q", text)
		}
		tags = append(tags, tag)
	}
	slices.Sort(tags)
	return slices.Compact(tags), nil
}

var errManyTags = web.Fail(http.StatusBadRequest, "a build can have %d tags", maxTags)

func notFound(text string) error {
	return web.Fail(http.StatusNotFound, "template %.200q was not found", text)
}
