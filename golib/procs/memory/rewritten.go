package memory

import (
	"golang.org/x/sys/unix"

	"deltabox/golib/procs/refusal"
)

// Mappings show what the host writes to their file, and if it empties the file, they lose even their private pages.

// lastWrite is how a mapped file of the host's stood at a checkpoint. Links to the file may come and go.
type lastWrite struct {
	*file
	size     int64
	modified unix.Timespec
}

func lastWriteOf(f *file) lastWrite {
	var stat unix.Stat_t
	_ = unix.Fstat(f.fd, &stat)
	return lastWrite{f, stat.Size, stat.Mtim}
}

// list adds a user to a mapped file.
func (f *Files) list(key fileKey, mapped *file) {
	mapped.users.Add(1)
	if f.byKey[key] = mapped; mapped.fromHost {
		f.lastWrites = append(f.lastWrites, lastWriteOf(mapped))
	}
}

// rewritten gives the mapped files that the host has written to since the checkpoint.
func (f *Files) rewritten() (files []*file) {
	for _, then := range f.lastWrites {
		if lastWriteOf(then.file) != then {
			files = append(files, then.file)
		}
	}
	return files
}

// CheckUnwritten fails if there is one.
func (f *Files) CheckUnwritten() error {
	if files := f.rewritten(); len(files) > 0 {
		return errNoCopy(files[0].path)
	}
	return nil
}

func errNoCopy(path string) error {
	return refusal.CannotGoOn("they use the host's %s, which is missing or different now, and the store has no copy of the old one", path)
}
