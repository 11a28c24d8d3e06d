// Package driver is the contract between the native backend and the mechanisms under it.
//
// A files driver turns immutable SavedFiles into writable Views. A process driver runs a Generation on a View, and
// turns a paused Generation into immutable SavedProcesses. A checkpoint is one of each, from the same pause:
//
//	pause     := generation.Pause(channels)   every thread stops; refusals happen here
//	seal      := view.Seal(pause.InUse())     the changes so far become a layer
//	processes := pause.Commit(seal.Next())    the processes go on, in the next view
//	files     := seal.Commit()
//
// On any error, abort the seal and then the pause: the sandbox is as it was. The way back is
//
//	view       := Files.Mount(files)
//	restored   := processes.Restore(view)
//	generation := restored.Wake(limits)
//
// Every method is safe for concurrent use, with one rule: while a generation is paused, its caller
// makes no other call on it or its view, and holds no file of that view open.
// Close, Release and Discard return at once and finish in the background.
package driver

import "context"

// Drivers is a working set. They are opened together because processes run on the files driver's views,
// and the vault stores what both make.
type Drivers struct {
	Files     Files
	Processes Processes
	Vault     Vault
	Room      Room
	// RunDir is their directory in the store, which is locked while they live and removed after them.
	RunDir string
	// Settle returns once all background teardown and merging has finished.
	Settle func(ctx context.Context) error
	// Died reports that they have ended by themselves, with every process. If so, it returns once those have gone.
	Died func() bool
	// Close ends every process and mount, and removes what was not persisted.
	Close func() error
}
