package driver

import (
	"context"
	"time"
)

// Vault keeps whole checkpoints on disk, where other programs can find them.
type Vault interface {
	// Put gathers a checkpoint, and takes over nothing. state is the caller's own part of it.
	Put(ctx context.Context, label Label, snapshot Snapshot, image ColdImage, state []byte) (Entry, error)
	// Import reads the file that Entry.Export wrote.
	Import(ctx context.Context, hostPath string, progress Progress) (Entry, Label, error)

	// Labels, Label, Get and Remove concern the persisted checkpoints.
	Labels() ([]Label, error)
	Label(id string) (Label, error)
	Get(id string) (Entry, error)
	Remove(id string) error

	// Collect frees what nothing needs, and gives the bytes freed. That also happens by itself.
	Collect(ctx context.Context) (int64, error)
	// Usage measures the persisted checkpoints, and those that are given by id.
	Usage(held map[string]Stored) (Usage, error)
	// IndexBytes is the memory in which it keeps track of what it has stored.
	IndexBytes() (int64, error)
}

// Stored is something on disk that lasts until it is released, or until the program ends.
type Stored interface {
	Release()
}

// ColdImage is an Image on disk.
type ColdImage interface {
	Stored
	// Read brings it back into memory.
	Read(ctx context.Context) (Image, error)
}

// Entry is a whole checkpoint on disk.
type Entry interface {
	Stored
	// Persist returns once it would survive a loss of power. It then lasts until Vault.Remove.
	Persist(label Label) error
	// Export writes one file. After a failure, a file of that name is as it was.
	Export(ctx context.Context, hostPath string, progress Progress) error
	// Open checks that this machine can run it, and gives what Put took.
	Open(ctx context.Context) (snapshot Snapshot, image ColdImage, state []byte, err error)
}

// Label is what is known of a checkpoint without opening it.
type Label struct {
	ID   string `stored:"ID"`
	Name string `stored:"Name"`
	// Ancestors has ids, the nearest first. Some may be gone, and distant ones are left out.
	Ancestors []string `stored:"Ancestors"`
	Created   int64    `stored:"Created"` // nanoseconds since the Unix epoch
	// Image is the id of the container image that its files lie on, if they do.
	Image string `stored:"Image"`
}

// Time is when it was created.
func (l Label) Time() time.Time { return time.Unix(0, l.Created) }

// Progress is told how many bytes have been moved.
type Progress func(done, total int64)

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
