package vaultd

import (
	"context"

	"deltabox/golib/driver"
	"deltabox/golib/files/filesrpc"
	"deltabox/golib/procs/procsrpc"
	"deltabox/golib/vault/blocks"
)

// Manifest is the root of a checkpoint in the vault. F and P are the forms in which the other two drivers pack their parts.
type Manifest[F, P any] struct {
	metadata  driver.Metadata `stored:"label"`
	files     F               `stored:"files"`
	processes P               `stored:"image"`
	state     []byte          `stored:"state"`
}

// Files is what the vault needs of the files driver.
type Files[F any] interface {
	Pack(w *blocks.Writer, saved filesrpc.Saved) (F, error)
	// Outline lists the directories, for the engine to mark those that Unpack must make.
	Outline(packed *F) filesrpc.Saved
	Unpack(ctx context.Context, v *blocks.Vault, packed *F, outline filesrpc.Saved, home string) (places []int, err error)
	RoomToUnpack(ctx context.Context, v *blocks.Vault, packed *F, outline filesrpc.Saved) (driver.Need, error)
}

// Processes is what the vault needs of the process driver. Each id is that of stored processes.
type Processes[P any] interface {
	Pack(w *blocks.Writer, id procsrpc.ID) (P, error)
	// CheckMachine says why this machine cannot run them, and CheckTrust why they must not be taken from an archive.
	CheckMachine(packed *P) error
	CheckTrust(packed *P) error
	Unpack(packed *P, id procsrpc.ID, view driver.ViewID) error
	// Root gives their tree of blocks.
	Root(id procsrpc.ID) (blocks.Ref, bool)
}
