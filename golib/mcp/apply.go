package mcp

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"syscall"

	"deltabox/golib/api"
)

// host is the user's directory. Every sandbox grew from one copy of it, and it has since had the applies.
type host struct {
	path    string // absolute, with no links; empty if there is none
	applies int
	written map[string]written
}

// written is what an apply last put at a path. Its old blob is the copy's.
type written struct {
	api.Change
	apply int
}

func checkWorkspace(given *string) (path string, err error) {
	if given == nil {
		return "", nil
	}
	if _, err = os.ReadDir(*given); err == nil {
		path, err = filepath.Abs(*given)
	}
	if err == nil {
		path, err = filepath.EvalSymlinks(path)
	}
	if err != nil {
		return "", fmt.Errorf("the workspace %q must be a directory that you can read: %w", *given, err)
	}
	return path, nil
}

type applyArguments struct {
	Replace bool `json:"replace,omitempty" jsonschema:"go on even if this takes back an earlier apply, as after a rollback or from another fork; it never overwrites the user's own text"`
	target
}

// apply brings the host from its state after the earlier applies to the sandbox's, wherever that has come from.
func (s *session) apply(ctx context.Context, box *sandbox, asked applyArguments) (*reply, error) {
	if s.host.path == "" {
		return nil, errors.New("the server was started with no WORKSPACE, so there is nowhere to apply to: give the user the `diff`")
	}
	wanted, err := s.host.wanted(ctx, box)
	if err != nil {
		return nil, err
	}
	p, err := s.host.plan(wanted, box.seen)
	if err != nil {
		return nil, err
	} else if len(p.overruled) > 0 && !asked.Replace {
		return nil, fmt.Errorf("nothing was applied, since it would take back an earlier apply that %s did not grow from, or the user's "+
			"undoing of one, at: %s\nIf the user wants this sandbox's version, set `replace`. To keep both, make these files here as "+
			"they should be, and then set it", box.name, some(p.overruled))
	}
	if len(p.changes) > 0 {
		if _, err := s.library.Apply(p.changes, s.host.path).Within(ctx); err != nil {
			return nil, err
		}
	}
	s.host.applies++
	box.seen = s.host.applies
	for path, change := range wanted {
		if earlier, has := s.host.written[path]; !has || !same(earlier.New, change.New) {
			s.host.written[path] = written{change, s.host.applies}
		}
	}
	return p.report(s.host.path), nil
}

// wanted is how the sandbox differs from the copy, at each path of its diff and each that an apply has written.
func (h *host) wanted(ctx context.Context, box *sandbox) (map[string]api.Change, error) {
	diff, err := box.Diff(nil).Within(ctx)
	if err != nil {
		return nil, err
	}
	wanted := map[string]api.Change{}
	for _, change := range diff.Changes {
		wanted[change.Path] = change
	}
	var others []string
	for path, earlier := range h.written {
		if _, has := wanted[path]; !has {
			wanted[path], others = api.Change{Path: path, Old: earlier.Old, New: earlier.Old}, append(others, path)
		}
	}
	if len(others) == 0 {
		return wanted, nil
	}
	// A path leaves the diff when it is as it was copied, but also when git has come to ignore it.
	raw, err := box.RawDiff(nil, api.RawDiffOptions{Paths: others}).Within(ctx)
	if err != nil {
		return nil, err
	} else if len(raw.LeftOut) > 0 {
		return nil, fmt.Errorf("nothing was applied, since these files are too large: %s", some(raw.LeftOut))
	}
	for _, change := range raw.Changes {
		if _, has := wanted[change.Path]; has {
			wanted[change.Path] = change
		}
	}
	return wanted, nil
}

type plan struct {
	changes   []api.Change
	overruled []string // paths of the changes that undo something which the sandbox knows nothing of
	edited    []string // paths that need no change, but that the user has changed since they were applied
}

func (h *host) plan(wanted map[string]api.Change, seen int) (p plan, _ error) {
	root, err := os.OpenRoot(h.path)
	if err != nil {
		return p, err
	}
	defer root.Close()
	for _, path := range slices.Sorted(maps.Keys(wanted)) {
		change, unseen, edited := wanted[path], false, false
		if earlier, has := h.written[path]; has {
			if edited = !holds(root, path, earlier.New); edited && holds(root, path, earlier.Old) { // as after `git restore`
				unseen, edited = true, false
			} else {
				change.Old, unseen = earlier.New, earlier.apply > seen && !edited
			}
		}
		switch {
		case !same(change.Old, change.New):
			if p.changes = append(p.changes, change); unseen {
				p.overruled = append(p.overruled, path)
			}
		case edited:
			p.edited = append(p.edited, path)
		}
	}
	return p, nil
}

func same(a, b api.Blob) bool { return a.Mode == b.Mode && bytes.Equal(a.Data, b.Data) }

// holds only helps to plan. Apply checks again each path that it changes.
func holds(root *os.Root, path string, blob api.Blob) bool {
	info, err := root.Lstat(path)
	switch {
	case err != nil:
		return blob.Mode == 0 && (errors.Is(err, fs.ErrNotExist) || errors.Is(err, syscall.ENOTDIR))
	case info.Mode().Type() == fs.ModeSymlink:
		target, _ := root.Readlink(path)
		return same(blob, api.Blob{Mode: api.LinkMode, Data: []byte(target)})
	case !info.Mode().IsRegular() || info.Size() != int64(len(blob.Data)):
		return info.IsDir() && blob.Mode == 0
	}
	found := api.Blob{Mode: api.FileMode}
	if info.Mode()&0o100 != 0 {
		found.Mode = api.ProgramMode
	}
	found.Data, err = root.ReadFile(path)
	return err == nil && same(blob, found)
}

func (p plan) report(directory string) *reply {
	var wrote, removed []string
	for _, change := range p.changes {
		if change.New.Mode == 0 {
			removed = append(removed, change.Path)
		} else {
			wrote = append(wrote, change.Path)
		}
	}
	text := "Applied to " + directory + "."
	if len(p.changes) == 0 {
		text = "There is nothing new to apply to " + directory + "."
	}
	list := func(heading string, paths []string) {
		if len(paths) > 0 {
			text += "\n" + heading + ": " + some(paths)
		}
	}
	list("Written", wrote)
	list("Removed", removed)
	list("Left alone, since the user has changed them after an earlier apply", p.edited)
	return say("%s\n%s", text, whatIsLeftOut)
}
