// Package filesrpc is what the two sides of the files driver say to each other.
//
// A base is a sandbox's first file system. It has volumes: the root, then each host directory that
// can be written. A volume is one overlay mount, of a stack of layers over the base's directories.
// The engine chooses every ID, and says when each may go.
package filesrpc

import (
	"deltabox/golib/api"
	"deltabox/golib/driver"
	"deltabox/golib/files/deltas"
	"deltabox/golib/files/identity"
	"deltabox/golib/wire"
)

// ID names a directory of the helper: a base, a layer, or the side files of one volume's state. Zero is none.
type ID uint64

// The calls on bases, layers and mounts.
const (
	UseStateDir  = wire.Method[string, wire.None]("files.use-state-dir") // the first message; empty if the user has none
	Settings     = wire.Method[SettingsRequest, driver.Settings]("files.settings")
	Create       = wire.Method[CreateRequest, int]("files.create")
	CancelCreate = wire.Method[ID, wire.None]("files.cancel-create")
	CatchUp      = wire.Method[ID, bool]("files.catch-up")
	Mount        = wire.Method[MountRequest, wire.None]("files.mount")
	Unmount      = wire.Method[driver.ViewID, wire.None]("files.unmount")
	Seal         = wire.Method[SealRequest, []Sealed]("files.seal")
	Switch       = wire.Method[SwitchRequest, wire.None]("files.switch")
	Unseal       = wire.Method[driver.ViewID, wire.None]("files.unseal")
	Merge        = wire.Method[MergeRequest, int64]("files.merge") // gives the new layer's weight
	Diff         = wire.Method[DiffRequest, api.Diff]("files.diff")
	Remove       = wire.Method[[]ID, wire.None]("files.remove")
	Settle       = wire.Method[wire.None, wire.None]("files.settle")
)

// The calls of driver.FileAccess.
const (
	Open      = wire.Method[Access, wire.None]("files.open")
	Exists    = wire.Method[Access, bool]("files.exists")
	Stat      = wire.Method[Access, api.FileStatus]("files.stat")
	Mkdir     = wire.Method[Access, wire.None]("files.mkdir")
	Rename    = wire.Method[Access, string]("files.rename")
	RemoveAll = wire.Method[Access, wire.None]("files.remove-all")
	Upload    = wire.Method[Access, wire.None]("files.upload")
	Download  = wire.Method[Access, wire.None]("files.download")

	Describe      = wire.Method[Access, []api.FileEntry]("files.describe")
	SetAttributes = wire.Method[Access, wire.None]("files.set-attributes")
)

// SettingsRequest asks what an image wants of its sandboxes.
type SettingsRequest struct{ Image, User string }

// CreateRequest asks for a base. The reply is the number of its volumes.
type CreateRequest struct {
	Base ID
	Root driver.Root
	Home string // the user's home directory, which is never shown whole
}

// MountRequest describes one view.
type MountRequest struct {
	View    driver.ViewID
	Base    ID
	Volumes []Volume
	Given   driver.Mounts
	// Previous is the view whose overlays the volumes marked Keep go on using, and whose large open files this one takes over.
	Previous driver.ViewID
}

// Volume is the state of one overlay.
type Volume struct {
	Layers    []ID // newest first
	OpenFiles OpenFiles
	Keep      bool
}

// OpenFiles are the files that are open for writing, which a stack of layers cannot express. Each mount makes them
// again in its upper directory. Paths are relative to the volume.
type OpenFiles struct {
	SideDir   ID // the directory that has the data of SideFiles
	SideFiles []SideFile
	Writable  []string // all of them
}

// SideFile is one that has changed, and whose data lies beside the stack. The stack still shows an earlier state of
// it, at Origin; a mount copies that up, moves it to Path, and fills it from the file in SideDir that Inode names.
type SideFile struct {
	Inode    uint64            `stored:"Inode"`
	Origin   string            `stored:"Origin"`
	Path     string            `stored:"Path"`
	Identity identity.Identity `stored:"Identity"`
	// Deltas, if it has any, are in SideDir instead of that file, and lie over the earlier state.
	Deltas deltas.Chain `stored:"Deltas"`
}

// SealRequest turns the changes of a view into layers. The reply has one entry for each volume.
type SealRequest struct {
	View driver.ViewID
	// Volume i may use First+2i for its layer, and the next ID for its side files.
	First ID
	InUse driver.InUse
	// Copies has the state that a copy would be laid on, for each volume.
	Copies []Volume
}

// Sealed is what became of one volume.
type Sealed struct {
	Layer     ID    // zero if nothing changed
	Weight    int64 // what copying the layer costs, in bytes
	OpenFiles OpenFiles
	InUse     bool // it has an open file
	Pinned    []ID // the layers that a merge would be noticed in
	// Switchable says that its overlay can take the new layer as it is mounted.
	Switchable bool
	// Copied says that the upper directory is intact, and that the layer has what changed since the last such copy.
	Copied bool
}

// SwitchRequest gives one volume of a sealed view its new state.
type SwitchRequest struct {
	View   driver.ViewID
	Index  int
	Volume Volume
}

// MergeRequest asks for one layer that does what a run of layers does.
type MergeRequest struct {
	Base       ID
	Volume     int
	Run, Below []ID // newest first
	Into       ID
}

// DiffRequest compares the workspaces of two views.
type DiffRequest struct {
	Old, New driver.ViewID
	Scope    api.Scope
}

// Saved is saved files on their way into the vault, or out of it.
type Saved struct {
	Base    SavedDir
	Volumes []SavedVolume
	Given   driver.Mounts
}

// SavedVolume is the state of one of their overlays.
type SavedVolume struct {
	Layers    []SavedDir // newest first
	OpenFiles OpenFiles
}

// SavedDir is a base or a layer.
type SavedDir struct {
	ID ID
	// On the way out, Key names it in the vault, and New says that it is yet to be unpacked.
	Key string
	New bool

	Weight      int64
	First, Last int
	Pinned      bool
}

// Access is one call on a view's files.
type Access struct {
	View           driver.ViewID
	Path, HostPath string
	NewPath        string // of a rename
	Parents        bool   // are made too
	Flags          int
	Mode           uint32
	Owner          *driver.User // of what is made; nil is the base's
	Scope          api.FileScope
	Attributes     map[string]string
}
