package driver

import "context"

// Room is the free space of the store's disk.
type Room interface {
	// IsShort reports that the disk is all but full. It takes a few microseconds.
	IsShort() bool
	// UseReserve frees the space that is kept for a full disk, until done is called.
	UseReserve(ctx context.Context) (done func())
	// ToMount is what a view of saved files takes of the disk.
	ToMount(ctx context.Context, saved SavedFiles) (Need, error)
	// Blocks reports that the disk lacks what is needed, and would have it once the view was closed.
	// deleted is the size of the files with no name that would go with it. overQuota says that the disk's free space is out of reach.
	Blocks(ctx context.Context, view View, need Need, deleted int64, overQuota bool) bool
}

// Need is what a restore takes of the disk.
type Need struct {
	Bytes, Inodes int64
	// Unpacks says that it counts on the directories that have been unpacked already.
	Unpacks bool
}

// Resource is something of the host's that a generation can use up, for every sandbox of its user.
type Resource int

// The resources.
const (
	Tasks        Resource = iota
	DeletedBytes          // of files that have no name
	DescriptorsInFlight
	InotifyInstances
	InotifyWatches
	PipePages
)

// Holding is how much a generation holds of a resource. Quota is zero for Tasks and DeletedBytes, and where there is none.
type Holding struct{ Held, Quota int64 }
