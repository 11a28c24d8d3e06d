package driver

import (
	"context"

	"deltabox/golib/api"
)

// Workspace is where a sandbox has the user's directory, and its first working directory, unless it is given another.
const Workspace = "/workspace"

// Mounts has, for each path inside, the directory or file of the host that is shown there, read-only. Host paths are
// absolute, with no link in them. An empty one leaves its mount empty.
type Mounts map[string]string

// Files makes and mounts saved files.
type Files interface {
	// Settings reads those of a container image in the store. user, unless it is empty, replaces the image's.
	Settings(ctx context.Context, image, user string) (Settings, error)
	// HostPython works out how a sandbox on a workspace, which may be empty, gets a Python of the host.
	// dir is as in Root.
	HostPython(python api.Python, workspace, dir string) Python
	// Create makes a sandbox's first saved files.
	Create(ctx context.Context, root Root) (SavedFiles, error)
	// CatchUp gives first files that nothing has used the packages that the host's Python has gained since, unless it
	// has changed or lost any. It reports whether it did. Views that exist already stay as they are.
	CatchUp(ctx context.Context, first SavedFiles) (bool, error)
	// WithMounts gives the same files, with other host paths for their mounts.
	WithMounts(saved SavedFiles, mounts Mounts) (SavedFiles, error)
	// Mount gives a private writable view of saved files, and keeps what it needs of them alive.
	// It returns at once, so that mounting overlaps forking: a failure shows when the view is first used.
	Mount(ctx context.Context, saved SavedFiles) View
}

// Python is an interpreter of the host as a sandbox has it.
type Python struct {
	Executable, InstallPrefix string
	Env                       []string // NAME=value
	// Live, Frozen and Rewritten are Root's HostPaths, Frozen and Rewritten.
	Live, Frozen []string
	Rewritten    map[string]string
	// Added is the directories that Env and Rewritten put on its import path.
	Added []string
}

// Root describes a sandbox's first file system.
type Root struct {
	// Workspace is the host directory to import. Empty gives an empty workspace.
	Workspace string
	// HostPaths appear at the same place inside, beside the system directories, as the host has them at each moment.
	HostPaths []string
	// Frozen paths are a Python's. What belongs to it or to a package there appears as the host has it now, for good.
	Frozen []string
	// Rewritten has other contents for some of those files, and other targets for links, by their real paths.
	Rewritten map[string]string
	// InstallPrefix, which lies in those, is made writable as far as pip needs, whoever owns it.
	InstallPrefix string
	// Extra files are written into the root, by absolute path. One that starts with "#!" can be executed.
	Extra map[string][]byte

	// Image is the id of a container image. It takes the place of the host's directories, and of the five above.
	Image string
	// Dir, unless it is empty, is where the workspace is inside. What an image has there serves, if none is imported.
	Dir string
	// Mounts belong to all the saved files that descend from these.
	Mounts Mounts
	// Owner gets the workspace, and whatever FileAccess makes.
	Owner User
	// GitOrigin is what git on the host knows of the workspace, encoded. It may be empty.
	GitOrigin []byte
}

// Settings are what a container image asks for.
type Settings struct {
	Env  []string
	Dir  string // absolute, with no link in it
	User User
}

// User is who a command runs as. The zero value is the sandbox's root.
type User struct {
	UID    int   `stored:"UID"`
	GID    int   `stored:"GID"`
	Groups []int `stored:"Groups"`
}

// SavedFiles is an immutable state of the files.
type SavedFiles interface {
	// Mounts is what their views show of the host. For stored files, that is only what those claim.
	Mounts() Mounts
	Release()
}

// ViewID names one set of mounts to the process driver. Zero is none.
type ViewID uint64

// SameMounts stands for mounts that stay in use although files have changed.
const SameMounts = ^ViewID(0)

// View is a sandbox's writable file system.
type View interface {
	FileAccess
	// ID names the view's present mounts. A committed seal changes it.
	ID() ViewID
	// Seal seals the changes so far. The view's processes must be paused.
	Seal(ctx context.Context, inUse InUse) (Seal, error)
	// Diff compares the workspace with that of saved files, or with its first state if that is nil.
	Diff(ctx context.Context, since SavedFiles, scope api.Scope) (api.Diff, error)
	// Close drops the view and its changes. Close its generation first.
	Close()
}

// InUse is what paused processes hold of their view.
type InUse struct {
	// Files are the regular files, still linked, that are open or mapped shared.
	Files []OpenFile
	// NeedsNewMounts asks for a next view even if no file changed: the saved processes need mounts that never change again
	// (for a newly mapped library, say). They are the present ones, or the next if the processes are tied to those.
	NeedsNewMounts bool
	// NeedsOpenFiles says that the saved processes use, on such next mounts, a file that is open for writing.
	NeedsOpenFiles bool
	// TiedToMounts says that the processes could not move to other mounts, or would notice.
	TiedToMounts bool
	// TiedToLayers says too that the mounts' own layers must not change under them.
	TiedToLayers bool
}

// NeedsCopy reports that the changes must be copied out of the view. switchable says that its mounts can take a layer as they are.
func (u InUse) NeedsCopy(switchable bool) bool {
	return u.TiedToLayers || u.TiedToMounts && (u.NeedsNewMounts || !switchable)
}

// OpenFile is a file that must show the same inode number in every view of the saved files.
type OpenFile struct {
	Path  string `stored:"Path"`
	Inode uint64 `stored:"Inode"` // as the processes see it
	// Writable files are copied up as soon as they are opened again.
	Writable bool `stored:"Writable"`
	// MappedWritable files can change without their times changing.
	MappedWritable bool `stored:"MappedWritable"`
}

// Seal is a sealed layer that is not yet part of the view's history. Call Commit or Abort.
type Seal interface {
	// Next names new mounts of the saved files, or is zero or SameMounts if none are needed. The processes must go on
	// in them, unless they are tied to their own: these are then for the saved processes to use up.
	Next() ViewID
	Commit() SavedFiles
	Abort()
}
