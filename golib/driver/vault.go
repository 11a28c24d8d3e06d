package driver

import (
	"context"
	"regexp"
)

// Vault keeps whole checkpoints on disk, where other programs can find them.
type Vault interface {
	// Put gathers a checkpoint, and takes over nothing. state is the caller's own part of it.
	Put(ctx context.Context, metadata Metadata, files SavedFiles, processes StoredProcesses, state []byte) (StoredCheckpoint, error)
	// Load reads the file that StoredCheckpoint.Save wrote.
	Load(ctx context.Context, hostPath string, progress Progress) (StoredCheckpoint, Metadata, error)

	// Adopt holds what a vault that has died was holding. That one must not have been closed.
	Adopt(StoredCheckpoint) (StoredCheckpoint, error)

	// List, Named, Metadata, Get and Remove concern the persisted checkpoints.
	List() ([]Metadata, error)
	Named(name string) ([]Metadata, error)
	Metadata(id string) (Metadata, error)
	Get(id string) (StoredCheckpoint, error)
	Remove(id string) error

	// GC frees what nothing needs, and gives the bytes freed. That also happens by itself.
	GC(ctx context.Context) (int64, error)
	// Usage measures the persisted checkpoints, and those that are given by id.
	Usage(held map[string]Stored) (Usage, error)
	// IndexBytes is the memory in which it keeps track of what it has stored.
	IndexBytes() (int64, error)
}

// Stored is something on disk that lasts until it is released, or until the program ends.
type Stored interface {
	Release()
}

// StoredProcesses is SavedProcesses on disk.
type StoredProcesses interface {
	Stored
	// Read brings it back into memory.
	Read(ctx context.Context) (SavedProcesses, error)
}

// StoredCheckpoint is a whole checkpoint on disk.
type StoredCheckpoint interface {
	Stored
	// Persist returns once it would survive a loss of power. It then lasts until Vault.Remove.
	Persist(metadata Metadata) error
	// Save writes one file. After a failure, a file of that name is as it was.
	Save(ctx context.Context, hostPath string, progress Progress) error
	// OpenFiles gives the files and the state that Put took, whether or not this machine can run the processes.
	OpenFiles(ctx context.Context) (files SavedFiles, state []byte, err error)
	// RoomToOpen is at least what OpenFiles and a view of its result take of the disk.
	RoomToOpen(ctx context.Context) (Need, error)
	// OpenProcesses checks that it can, and gives them. It takes what OpenFiles gave.
	OpenProcesses(ctx context.Context, files SavedFiles) (StoredProcesses, error)
}

// IsCheckpointID reports a checkpoint's id, which is safe as a file name.
var IsCheckpointID = regexp.MustCompile(`^[0-9a-f]{16}$`).MatchString

// Metadata is what is known of a checkpoint without opening it.
type Metadata struct {
	ID   string `stored:"ID"`
	Name string `stored:"Name"`
	// Ancestors has ids, the nearest first. Some may be gone, and distant ones are left out.
	Ancestors []string `stored:"Ancestors"`
	Created   int64    `stored:"Created"` // nanoseconds since the Unix epoch
	// Image is the id of the container image that its files lie on, if they do.
	Image string `stored:"Image"`
	// Mounts are those that its forks may have. Only a record's count: anyone can write an archive.
	Mounts Mounts `stored:"Mounts"`
}

// Progress is told how many bytes have been moved.
type Progress = func(done, total int64)

// Usage is what a vault takes of the disk.
type Usage struct {
	Total       int64
	Checkpoints map[string]Size
	Damaged     map[string]string // why, by id
}

// Size is what one checkpoint takes.
type Size struct {
	Bytes int64 // all that it needs
	Own   int64 // what no other needs
}
