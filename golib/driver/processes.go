package driver

import (
	"cmp"
	"context"
	"encoding/binary"
	"os"
	"syscall"
	"time"

	"deltabox/golib/api"
)

// Processes starts generations.
type Processes interface {
	// Probe says why an engine cannot work on this host.
	Probe(ctx context.Context, engine Engine) error
	// Boot starts a generation that holds only its init. Its Channels has only Exits and Proxy.
	Boot(ctx context.Context, view View, limits Limits) (Generation, Channels, error)
}

// Engine is a way of saving processes. Any generation can be paused by either.
type Engine string

// The engines.
const (
	Fork Engine = "fork"
	CRIU Engine = "criu"
	// Auto is Fork, but for the states that only a working CRIU can keep.
	Auto Engine = "auto"
)

// Generation is one set of namespaces and the processes in it. PIDs are as the sandbox sees them.
type Generation interface {
	// Spawn starts a child of init, in a session of its own, and returns once it has been executed.
	// A program that the kernel refuses gives NotExecuted, and a directory that is missing gives fault.OS.
	Spawn(ctx context.Context, command Command) (pid int, channels Channels, err error)
	// Signal is kill(2) from inside: a negative pid names a process group. No such process gives ESRCH.
	Signal(ctx context.Context, pid int, signal syscall.Signal) error
	// Dial connects to a TCP port of its loopback. A server that is not there gives fault.OS.
	Dial(ctx context.Context, port int) (*os.File, error)
	Network() Network
	// Rebuild lets a directory of a lower layer be renamed. What the processes hold in it goes on working.
	Rebuild(ctx context.Context, path string) error
	// List gives every process but init.
	List(ctx context.Context) ([]Process, error)
	// Exceeded is up to date as of the call. Only a generation with limits has any.
	Exceeded(ctx context.Context) (Exceeded, error)
	// Holding measures what its processes hold of a resource.
	Holding(ctx context.Context, resource Resource) (Holding, error)
	// Footprint disturbs nothing. Unlike the other calls it may come during a pause, and then waits for its end.
	Footprint(ctx context.Context) (api.Footprint, error)
	// Pause stops every thread and records it. open lists the channels whose host end is still open.
	// The caller must not write to or close a channel from this call until Commit or Abort returns.
	// Between Pause and Commit it drains the output channels: a checkpoint holds none of their bytes.
	// It goes on reading those of terminals throughout.
	Pause(ctx context.Context, open []ChannelID, engine Engine) (Pause, error)
	// Doomed is true from before its processes can notice that the drivers have died. It takes microseconds.
	Doomed() bool
	// Close kills the generation.
	Close()
}

// Command is a program to start. Descriptors 0 to 2 that have no pipe are /dev/null.
type Command struct {
	Path string
	// Fallbacks are tried in turn while the program is missing or forbidden, as execvp(3) tries those of a PATH.
	Fallbacks []string
	Args      []string // each of any length, unless it is Anchored
	Env       []string
	Dir       string
	User      User
	Pipes     []Pipe
	// Terminal, if there is one, is its controlling terminal and its descriptors 0 to 2.
	Terminal *Terminal
	// MergeOutput makes descriptor 2 a copy of 1.
	MergeOutput bool
	// Anchored makes the program's memory cheap to checkpoint from the start, until it calls exec.
	Anchored bool
}

// NotExecuted is the kernel's refusal of a command's program.
type NotExecuted struct {
	Path  string
	Errno syscall.Errno
	Cause string // what the errno hides, if that is known
}

func (n *NotExecuted) Error() string {
	return "execute " + n.Path + ": " + cmp.Or(n.Cause, n.Errno.Error())
}

func (n *NotExecuted) Unwrap() error { return n.Errno }

// Pipe is a channel to make for a command.
type Pipe struct {
	Channel ChannelID
	FD      int
	Input   bool // the host writes and the command reads
}

// Terminal is a pseudo-terminal to make for a command. The host's end of each channel is its master.
type Terminal struct {
	Input, Output ChannelID
	Rows, Columns uint16
}

// ChannelID names a pipe between the host and a sandbox, in every state that has it. The caller chooses it.
type ChannelID uint64

// Exits is the channel on which init reports each child that ends, adopted ones included.
// An end may be reported again after a rollback.
const Exits ChannelID = 0

// Channels are the host's ends, non-blocking and ready for Go's poller. The receiver closes them.
// An open channel that is missing here has no end left inside.
type Channels map[ChannelID]*os.File

// ExitSize is the size of one record on Exits: the head of a siginfo_t.
const ExitSize = 32

// Exit is how a child of init ended.
type Exit struct {
	PID    int            `stored:"PID"`
	Code   int            `stored:"Code"`   // when Signal is zero
	Signal syscall.Signal `stored:"Signal"` // what killed it
}

// ParseExit decodes one record of ExitSize bytes.
func ParseExit(record []byte) Exit {
	const exited = 1 // CLD_EXITED
	field := func(offset int) int { return int(int32(binary.LittleEndian.Uint32(record[offset:]))) }
	if field(8) == exited {
		return Exit{PID: field(16), Code: field(24)}
	}
	return Exit{PID: field(16), Signal: syscall.Signal(field(24))}
}

// Process describes one process.
type Process struct {
	PID, Parent, Group, Session int
	Args                        []string
	Name                        string
	Zombie                      bool
}

// Pause is a stopped and recorded generation. Call Commit or Abort; after a failed Commit, Abort as well.
type Pause interface {
	InUse() InUse
	// Commit finishes saving, moves the processes to the next mounts (unless they can stay) and lets them go on.
	Commit(ctx context.Context, next ViewID) (SavedProcesses, error)
	Abort()
}

// SavedProcesses is the immutable state of a generation's processes.
type SavedProcesses interface {
	// Restore builds a new generation on a view of the files that were saved with these processes.
	Restore(ctx context.Context, view View, options RestoreOptions) (Restored, error)
	Costs() Costs
	// Memory gives their present share of the memory that they hold with others.
	Memory() (int64, error)
	// Write stores it. Only what the disk lacks is written.
	Write(ctx context.Context) (StoredProcesses, error)
	// Release frees them. Their spares and generations live on.
	Release()
	// Free is Release, but returns once the memory is free.
	Free()
}

// RestoreOptions tune a restore.
type RestoreOptions struct {
	// Spare marks a restore that nobody waits for: it yields the processor, and takes the
	// copy-on-write faults that the next step is likely to need.
	Spare bool
	// Eager says that all its memory must be there before it runs. A limit on memory would count some twice, and
	// forks that are made together can then share it.
	Eager bool
	// Network gives it the routes of Network.Open from the start, so that its netlink sockets hear of no change.
	Network bool
}

// Costs are what saved processes take of the host.
type Costs struct {
	// Held is the most that they themselves can hold, and Spare is what each spare adds.
	Held, Spare Cost
	// Lightweight says that its files and its templates are those of the checkpoint before.
	Lightweight bool
}

// Cost is an amount of the host's resources.
type Cost struct {
	Bytes int64
	Tasks int
}

// Ageless is the life of a restore that can wait for ever.
const Ageless = 100 * 365 * 24 * time.Hour

// Restored is a finished restore that has not run. Its timers do not tick, but its clocks do. Call Wake or Discard.
type Restored interface {
	// Life is how much longer it can wait before its clocks are too far past the checkpoint's. If a restore that is
	// no spare has none from the start, the next one of those processes allows for so slow a build.
	Life() time.Duration
	// Channels hands over the host's ends, which are the caller's to close from then on. Call it once.
	Channels() Channels
	// Network lasts as long as the generation that it becomes.
	Network() Network
	// Wake lets it run, without waiting. It fails if it has been killed meanwhile.
	// It fails too if the limits cannot be enforced, or if it is beyond them already.
	Wake(limits Limits) (Generation, error)
	Discard()
}
