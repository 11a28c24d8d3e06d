package driver

import (
	"context"
	"os"

	"deltabox/golib/api"
)

// FileAccess reaches files as the sandbox sees them. Paths are absolute, no link leads out of the view,
// and the errors of the calls themselves have the code fault.OS. The view must have a generation.
// What a call makes is its owner's, or the sandbox's own user's if that is nil.
type FileAccess interface {
	// Open opens a regular file or a directory, and never blocks on a FIFO.
	Open(ctx context.Context, path string, flags int, mode os.FileMode) (*os.File, error)
	// WriteFile replaces a file's contents, and makes it and its directories as needed. A failure changes nothing.
	// An owner gets a file that was there before, too.
	WriteFile(ctx context.Context, path string, data []byte, owner *User) error
	// CopyFile is WriteFile with the contents of a file that Open gave.
	CopyFile(ctx context.Context, path string, source *os.File, owner *User) error
	// SetAttributes replaces the extended attributes whose names have the prefix, which the map's keys lack.
	SetAttributes(ctx context.Context, path, prefix string, attributes map[string]string) error
	// Describe leaves the names of owners empty.
	Describe(ctx context.Context, path string, scope api.FileScope) ([]api.FileEntry, error)
	Exists(ctx context.Context, path string) (bool, error)
	// Stat gives what a program inside would get.
	Stat(ctx context.Context, path string, follow bool) (api.FileStatus, error)
	Mkdir(ctx context.Context, path string, mode uint32, parents bool, owner *User) error
	// Rename leaves a directory of a lower layer where it is, and gives its real path for Generation.Rebuild.
	Rename(ctx context.Context, oldPath, newPath string) (lower string, err error)
	// RemoveAll removes a file or a tree. A missing path is an error.
	RemoveAll(ctx context.Context, path string) error
	// Upload and Download copy a file or a tree, with modes, times and symbolic links.
	Upload(ctx context.Context, hostPath, path string, owner *User) error
	Download(ctx context.Context, path, hostPath string) error
}
