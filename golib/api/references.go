package api

import (
	"time"

	"deltabox/golib/api/call"
)

// References is a store's images as a stranger may name them.
type References interface {
	// ResolveReference is ResolveImage, but never takes the text for a path or an id.
	ResolveReference(options ReferenceOptions) *call.Call[Referenced]
	// ReferencesChanged says when any last came, went or moved, and is zero if there has never been one.
	ReferencesChanged() (time.Time, error)
}

// ReferenceOptions say which image is wanted, and from where it may come.
type ReferenceOptions struct {
	Reference string
	Network   []string // as a sandbox's; a pull reaches nothing else
	Renew     bool     // pull it again if that is allowed, unless a build has given the name
}

// Referenced is what a reference has led to.
type Referenced struct {
	ID       string // empty if the store lacks it, and its registry is outside the network
	Registry string
}
