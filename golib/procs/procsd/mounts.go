package procsd

import (
	"deltabox/golib/driver"
	"deltabox/golib/files/identity"
	"deltabox/golib/files/layer"
	"deltabox/golib/procs/limits"
	"deltabox/golib/procs/memory"
	"deltabox/golib/procs/object"
	"deltabox/golib/sys/cpus"
)

// Files is what processes need of the files driver. The helper's main package joins the two.
type Files interface {
	// EmptyNamespace is a descriptor of a mount namespace with nothing in it. Each generation's starts as a copy.
	EmptyNamespace() int
	// RunDir is the helper's locked directory in the store.
	RunDir() string
	// NewScratch makes a directory that lasts no longer than the helper.
	NewScratch() (string, error)
	NewMounts(namespaces Namespaces) (Mounts, error)
}

// Namespaces are borrowed descriptors of a new generation. ProcContext is an fsopen("proc") made in its PID namespace.
type Namespaces struct{ Mount, Net, IPC, ProcContext int }

// Mounts is a generation's mount namespace.
type Mounts interface {
	limits.Files
	// OpenWritten gives the directories that Written measures. Close them, even if there is an error.
	OpenWritten() ([]layer.Dir, error)
	// Tree is the view that it is on now.
	Tree() Tree
	// Enter moves the namespace, and the root of each process in it, to a view.
	Enter(view driver.ViewID) (Switch, error)
	// SetUsers must come before any process runs.
	SetUsers(users FileUsers)
	// ShowProcessors has /proc and /sys list only these.
	ShowProcessors(own cpus.Set) error
	// Retire makes the present view read-only.
	Retire() error
	Close()
}

// Switch is a change of view that can still be taken back. Call Commit or Undo.
type Switch interface {
	Commit() error
	Undo() error
}

// FileUsers is a generation's processes, as its mounts need them when a file is copied up.
type FileUsers interface {
	// Holds reports whether one of them has a file open, or mapped shared. root is that of their tree.
	Holds(root int, file identity.File) bool
	// MoveHeldFiles pauses them, and moves what they hold of TakeOutdated's files to the copies.
	MoveHeldFiles()
}

// Tree is the mounts of one view in one generation. Two values for the same mounts must be equal.
type Tree interface {
	memory.Tree
	object.Tree

	// The rest answer the shim.

	// CopyUp prepares a file for a change.
	CopyUp(fd int, intent identity.Intent) (AfterCopyUp, error)
	HasOutdated() bool
	TakeOutdated() []identity.Outdated
	Backdate(fd int, changed int64) error
	Uncache(device uint64) error
	Recache(path string) error
	// NeedsRebuild gives the path of an open directory, and whether overlayfs would refuse to rename it before Rebuild.
	NeedsRebuild(dir int) (path string, needed bool)
	// Replicate does ahead what it can of Rebuild, while the processes run, and reports whether that was anything.
	Replicate(path string) bool
	Rebuild(path string) error
}

// AfterCopyUp is what must follow a copy-up.
type AfterCopyUp struct {
	// AskAgain says that the shim has a second request to make.
	AskAgain bool
	// Recache says that Tree.Recache, in a pause, can take the place of that request.
	Recache bool
}
