// Package driver is the contract between the state manager and the mechanisms under it.
//
// A files driver turns immutable Snapshots into writable Views. A process driver runs a Generation
// on a View, and turns a paused Generation into an immutable Image. A checkpoint is one Snapshot
// and one Image from the same pause:
//
//	pause  := generation.Pause(channels)      every thread stops; refusals happen here
//	freeze := view.Freeze(pause.Holdings())   the changes so far become a layer
//	image  := pause.Commit(freeze.Next())     the processes go on, in the next view
//	snapshot := freeze.Commit()
//
// On any error, abort the freeze and then the pause: the sandbox is as it was. The way back is
//
//	view  := files.Mount(snapshot)
//	spare := image.Clone(view)
//	generation := spare.Wake(limits)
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
	// Settle returns once all background teardown and merging has finished.
	Settle func(ctx context.Context) error
	// Close ends every process and mount, and removes what was not persisted.
	Close func() error
}
