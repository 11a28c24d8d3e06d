// Package dockerfile reads a Dockerfile with BuildKit's parser, and works out the steps that it stands for.
// Variables are expanded here, so all that is wrong with the text shows before any step has run.
package dockerfile

import (
	"fmt"
	"slices"
	"strings"

	dockerspec "github.com/moby/docker-image-spec/specs-go/v1"
)

// Config is what an image says of how it is run.
type Config = dockerspec.DockerOCIImageConfig

// Plan is the stages that the target needs, each after those that it uses. The target is the last.
type Plan struct {
	Stages []*Stage
	// UnusedArgs are the build arguments that no ARG declares.
	UnusedArgs []string
}

// Stage starts from an image, from another stage or from nothing.
type Stage struct {
	Place
	Image  string // an id
	Parent *Stage
	Steps  []Step
	Config Config
}

// Place is an instruction as it was written.
type Place struct {
	File string
	Line int
	Text string
}

// Blame passes nil through.
func (p Place) Blame(err error) error {
	if err == nil {
		return nil
	}
	return fmt.Errorf("%s, line %d: %w", p.File, p.Line, err)
}

// Step is an instruction that changes files. It has one of the three actions.
type Step struct {
	Place
	Action
}

// Action holds all that decides a step's result, but for the files that it reads.
type Action struct {
	MakeDir *MakeDir
	Copy    *Copy
	Run     *Run
}

// MakeDir is WORKDIR.
type MakeDir struct{ Path, Owner string }

// Copy is COPY or ADD.
type Copy struct {
	From    *Stage // nil is the context
	Sources []Source
	// To is absolute. With a slash at its end, it is a directory.
	To           string
	Owner, Mode  string
	Exclude      []string
	KeepsParents bool
}

// Source is a URL, or else a named Document, or else a path with wildcards.
type Source struct {
	Path          string
	URL, Checksum string
	Document      Document
	// Unpack says that a tar archive stands for its contents.
	Unpack bool
}

// Document is a file whose text is in the Dockerfile.
type Document struct{ Name, Text string }

// Run is RUN.
type Run struct {
	Args, Env []string
	Dir, User string
	Mounts    []Mount
	Offline   bool
}

// Mount is files that a command sees at a path, and that are no part of its layer.
type Mount struct {
	Target string
	// It starts with what Source names in From, which is the context if it is nil, or as a Script, or else empty.
	Source string
	From   *Stage
	Script string
	// Mode, UID and GID are those of an empty one.
	Mode, UID, GID int
	// Cache, unless it is empty, names what is kept for later commands. ReadOnly leaves that as it was.
	Cache    string
	ReadOnly bool
}

// String differs for any two actions that differ, apart from the stages that they read.
func (a Action) String() string {
	var text strings.Builder
	fmt.Fprintf(&text, "%#v", a.MakeDir)
	if a.Copy != nil {
		plain := *a.Copy
		plain.From = nil
		fmt.Fprintf(&text, "%#v", plain)
	}
	if a.Run != nil {
		plain := *a.Run
		plain.Mounts = slices.Clone(plain.Mounts)
		for i := range plain.Mounts {
			plain.Mounts[i].From = nil
		}
		fmt.Fprintf(&text, "%#v", plain)
	}
	return text.String()
}
