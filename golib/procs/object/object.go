// Package object records and rebuilds the kernel objects that processes hold: open files, working
// directories and shared mappings, with their contents and their sharing.
//
// Each kind of object is one file, which registers itself. Whatever no kind claims is refused.
//
// A record is used in two ways. Restore gives new processes a copy of every object. Follow moves the
// recorded processes themselves to new mounts, and replaces only the objects that live on a mount.
package object

import (
	"iter"
	"net/netip"

	"deltabox/golib/driver"
	"deltabox/golib/files/identity"
	"deltabox/golib/procs/object/sock"
	"deltabox/golib/procs/refusal"
	"deltabox/golib/sys/procfs"
	"deltabox/golib/sys/ptrace"
)

// Scope is a stopped generation.
type Scope struct {
	Tree Tree
	// Init holds every capability, and can make calls in the generation's namespaces.
	Init *ptrace.Task
	// In Restore the zombies exist already, and every process and thread has its number.
	// Processes leaves out init and zombies. Restore and Follow get them in the order that Capture did.
	Processes []*Process
	// Channels are the pipes whose other end the host holds, by inode. Restore does not read it.
	Channels map[uint64]Channel
	// Shared is the endpoints of loopback that may lead out of the sandbox. Only Capture reads it.
	Shared []netip.AddrPort
	// Seen passes from one Capture of a generation to the next.
	Seen SeenQueues
	// Tracker does too, from the Restore on. It may be nil.
	Tracker *Tracker
	// HostTerminals are the other channels. Only Capture reads it.
	HostTerminals HostTerminals
	// Terminals is from Set.OpenTerminals. Only Restore reads it.
	Terminals *Terminals
	// Replaced gives a borrowed descriptor of the file that a path showed at the checkpoint, if the host has since changed
	// that. It is nil except in Restore and Complete.
	Replaced func(path string) (fd int, replaced bool)
	// ForCRIU has Capture pass over what only CRIU can keep. Use Complete in place of Restore.
	ForCRIU bool
}

// SeenQueues has, by the inode of their socket, the queues that cannot be read whole a second time.
type SeenQueues map[uint64]sock.Seen

// Tree is a generation's mounts.
type Tree interface {
	// Root is an O_PATH descriptor of "/".
	Root() int
	// Holds is true of the mounts that a checkpoint replaces: all but /proc, /dev and /sys.
	Holds(mountID uint64) bool
	// FromHost is true of a path in a directory that the host can change.
	FromHost(path string) bool
	// OnImage is true if the root is a container image.
	OnImage() bool
	// Identity gives what processes see of a file that each restore will make anew, and SetIdentity has the new one show that.
	Identity(fd int) (identity.Identity, error)
	SetIdentity(fd int, id identity.Identity) error
	// Locate finds a name for a file that was made since the last checkpoint, given one that it has had.
	Locate(inode uint64, former string) (path string, ok bool)
	// ListWithout has the directories that list opens and reads from leave some names out.
	ListWithout(path string, names []string, list func() error) error
}

// Process is one stopped process. In Restore it has all its threads, every capability, every signal
// blocked, no descriptor and no shared mapping.
type Process struct {
	refusal.Subject
	// Task is its leading thread, which can run batches.
	Task *ptrace.Task

	UID int

	// Only Capture reads these.
	Maps      []procfs.Mapping
	FileLimit int // the soft RLIMIT_NOFILE
}

// Channel is a pipe between the host and the sandbox.
type Channel struct {
	ID    driver.ChannelID `stored:"ID"`
	Input bool             `stored:"Input"` // the host writes
}

// kind is one sort of open file description. No two kinds claim the same descriptor.
type kind struct {
	claims  func(d *descriptor) bool
	capture func(c *capturer, d *descriptor) (object, error)
}

// mappingKind is one sort of shared mapping.
type mappingKind struct {
	claims func(m *sharedMapping) bool
	// capture gives the description to map, or nil if the kind makes the mapping again by itself.
	capture func(c *capturer, m *sharedMapping) (*description, error)
}

var (
	kinds        []kind
	mappingKinds []mappingKind
	// scopeKinds look for state that no descriptor leads to, once every descriptor table is recorded.
	scopeKinds []func(c *capturer) error
)

// scopeState is recorded state that belongs to no one description. It is immutable once Capture returns.
type scopeState interface {
	// restore runs before any descriptor table is rebuilt: in Restore, and in Follow if it has livesOnMount.
	restore(r *rebuilder) error
}

// object is the recorded state of one open file description. It is immutable once Capture returns,
// and many restores may rebuild it at once.
type object interface {
	// rebuild makes a new description in the helper. The rebuilder closes the descriptor.
	rebuild(r *rebuilder) (fd int, err error)
}

// mounted is an object that lives on the view's mounts, and so is rebuilt by Follow as well.
type mounted interface {
	object
	livesOnMount()
}

// description is an object with what every open file description has.
type description struct {
	object `stored:"object"`
	flags  int `stored:"flags"` // as F_GETFL gives them
	// holder is the first descriptor that was found for it. It is nil if no descriptor table has one.
	holder *place `stored:"holder"`
	byCRIU bool   `stored:"byCRIU"`
}

// place is a descriptor of a process, which is an index of Scope.Processes.
type place struct {
	process int `stored:"process"`
	fd      int `stored:"fd"`
}

func (d *description) onMount() bool {
	_, is := d.object.(mounted)
	return is
}

// processObjects is what one process holds.
type processObjects struct {
	slots    []slot       `stored:"slots"`
	cwd      *description `stored:"cwd"`
	mappings []mapped     `stored:"mappings"`
}

// slot is one entry of a descriptor table.
type slot struct {
	fd           int  `stored:"fd"`
	closeOnExec  bool `stored:"closeOnExec"`
	*description `stored:"description"`
}

// mapped is one shared mapping of a description.
type mapped struct {
	start        int `stored:"start"`
	size         int `stored:"size"`
	prot         int `stored:"prot"`
	offset       int `stored:"offset"`
	*description `stored:"description"`
}

// Set is the objects of one checkpoint.
type Set struct {
	processes    []processObjects  `stored:"processes"`
	states       []scopeState      `stored:"states"`
	openFiles    []driver.OpenFile `stored:"openFiles"`
	stored       int64             `stored:"stored"`
	needsRestore bool              `stored:"needsClone"` //nolint:unused // older checkpoints have it
	spent        bool              `stored:"spent"`      //nolint:unused // older checkpoints have it
	// bound says that the processes must stay on their mounts, and tied that those must keep their layers too.
	bound, tied bool     `stored:"-"`
	releases    []func() `stored:"-"`
	// chunks is of all its contents, if Capture made it.
	chunks []*chunk `stored:"-"`
}

// OpenFiles lists the regular files that are open or mapped shared.
func (s *Set) OpenFiles() []driver.OpenFile { return s.openFiles }

// Processes counts those whose objects it has.
func (s *Set) Processes() int { return len(s.processes) }

// SharedMappings yields the address and size of each that a process has.
func (s *Set) SharedMappings(process int) iter.Seq2[int, int] {
	return func(yield func(start, size int) bool) {
		for _, m := range s.processes[process].mappings {
			if !yield(m.start, m.size) {
				return
			}
		}
		for _, a := range s.attachments() {
			if a.process == process && !yield(a.start, a.size) {
				return
			}
		}
	}
}

// CanFollow reports whether the processes can move to new mounts without noticing.
func (s *Set) CanFollow() bool { return !s.bound && !s.tied }

// IsTiedToLayers reports whether they could not even stay on mounts that take a new layer.
func (s *Set) IsTiedToLayers() bool { return s.tied }

// Bytes is the size of the shared memory and deleted files in the record.
func (s *Set) Bytes() int64 { return s.stored }

// Release frees what the record holds outside Go's heap.
func (s *Set) Release() {
	for _, release := range s.releases {
		release()
	}
	for _, k := range s.chunks {
		k.users.Add(-1)
	}
	s.dropReusable()
	s.releases = nil
}
