package patch

import (
	"bytes"
	"strings"

	"deltabox/golib/api"
	"deltabox/golib/fault"
	"deltabox/golib/files/git"
)

// version is one side of a change, as the repository holds it.
type version struct {
	api.Blob
	path, inWorkspace string
	form              api.FormFlags
	onDisk            []byte
}

// step is one file's part of a patch.
type step struct {
	old, new   version
	similarity int // in percent, if it is a rename
}

func (s step) isRename() bool { return s.old.path != s.new.path }

// withContents puts the contents of an LFS file in the place of its new pointer, since no LFS server has them.
// LFS writes out what is no pointer as it is.
func (s step) withContents() step {
	if s.new.form&api.FormLFS != 0 && !bytes.Equal(s.old.Data, s.new.Data) {
		s.new.Data = s.new.onDisk
	}
	return s
}

// stepsOf gives a step for each change.
func stepsOf(changes []api.Change, forms []api.Form) ([]step, error) {
	if err := Check(changes); err != nil {
		return nil, err
	}
	if len(forms) != 0 && len(forms) != len(changes) {
		return nil, fault.New(fault.InvalidArgument, "there are %d forms for %d changes", len(forms), len(changes))
	}
	steps := make([]step, len(changes))
	for i, change := range changes {
		form := api.Form{Path: change.Path}
		if len(forms) != 0 {
			form = forms[i]
		}
		if !isPath(form.Path) || !strings.HasSuffix("/"+form.Path, "/"+change.Path) {
			return nil, fault.New(fault.InvalidArgument, "%.100q is not a path to %.100q", form.Path, change.Path)
		}
		held := func(file api.Blob, flags api.FormFlags) version {
			return version{git.Held(file, flags), form.Path, change.Path, flags, file.Data}
		}
		steps[i] = step{old: held(change.Old, form.OldFlags), new: held(change.New, form.NewFlags)}
	}
	return steps, nil
}
