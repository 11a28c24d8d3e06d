package mcp

import (
	"context"
	"fmt"
	"path"
	"path/filepath"
	"strings"

	"deltabox/golib/api"
)

const whatIsLeftOut = "Empty directories, .git and what git ignores are left out."

type diffArguments struct {
	Since string `json:"since,omitempty" jsonschema:"the name or id of a checkpoint; default: the workspace as it was copied"`
	Path  string `json:"path,omitempty" jsonschema:"only this file or directory, relative to the workspace"`
	lines
	target
}

func (s *session) diff(ctx context.Context, box *sandbox, asked diffArguments) (_ *reply, err error) {
	only := path.Clean(asked.Path)
	if !filepath.IsLocal(only) {
		return nil, fmt.Errorf("path must be relative to the workspace, and inside it, which %.200q is not", asked.Path)
	}
	var since checkpoint
	if asked.Since != "" {
		if since, err = s.findCheckpoint(box, asked.Since); err != nil {
			return nil, err
		}
	}
	whole, err := box.Diff(since.Checkpoint).Within(ctx)
	if err != nil {
		return nil, err
	}
	var part api.Diff
	var paths []string
	for i, change := range whole.Changes {
		if paths = append(paths, change.Path); only == "." || strings.HasPrefix(change.Path+"/", only+"/") {
			if part.Changes = append(part.Changes, change); len(whole.Forms) > 0 {
				part.Forms = append(part.Forms, whole.Forms[i])
			}
		}
	}
	if len(paths) == 0 {
		return new(reply).note("No changes. " + whatIsLeftOut), nil
	} else if len(part.Changes) == 0 {
		return new(reply).note("No changes at that path. They are at: %s", some(paths)), nil
	}
	patch, err := s.library.GitPatch(part.Changes, part.Forms).Within(ctx)
	if err != nil {
		return nil, err
	}
	r, err := asked.page(patch.Data)
	if err == nil && len(patch.Data) > maxText && len(part.Changes) > 1 {
		r.note("To see one file, pass it as `path`: %s", some(paths))
	}
	return r, err
}
