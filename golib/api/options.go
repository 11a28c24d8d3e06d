package api

import "time"

// NoMemory is a store's budget of nothing.
//
//c:enum
const NoMemory = -1

// Limit names one of a sandbox's limits.
type Limit int

// The limits of a sandbox, as `exceeded` names them.
//
//c:enum
const (
	LimitMemory Limit = 1
	LimitPIDs   Limit = 2
	LimitDisk   Limit = 3
)

// ForkFlags are the options of a fork.
type ForkFlags uint32

// The flags of a fork.
//
//c:enum
const (
	ForkReseed  ForkFlags = 1 // each fork's interpreter gets random streams of its own
	ForkIsolate ForkFlags = 2 // each fork gets a microVM of its own; the source must be in one
	ForkFiles   ForkFlags = 4 // each fork gets the files alone, with nothing running
)

// MkdirFlags are the options of a new directory.
type MkdirFlags uint32

// The flags of a new directory.
//
//c:enum
const (
	MkdirParents MkdirFlags = 1 // make the directories above it as needed
	MkdirExistOK MkdirFlags = 2 // a directory that is there already is no error
)

// LogLevel has the numbers of log/slog.
type LogLevel int

// The levels of the log.
//
//c:enum
const (
	LogDebug   LogLevel = -4 // each step, with its time
	LogInfo    LogLevel = 0
	LogWarning LogLevel = 4 // a failure that no call can report
	LogError   LogLevel = 8 // a fault of DeltaBox itself
)

// StoreOptions are the options of a store to open.
//
//c:db_store_options input sized
type StoreOptions struct {
	Path     string // default: $DELTABOX_HOME, else deltabox in the XDG state directory
	Helper   string // default: deltabox-helper, beside this library
	Memory   int64  // bytes for warm checkpoints and spares, or DB_NO_MEMORY; 0 keeps the present budget
	NoSpares bool   // build none, until the store is closed
}

// Route is a server that the sandbox calls as http://HOST[:PORT]. The proxy adds the headers, and goes on to the origin.
//
//c:db_route input
type Route struct {
	Origin  string   // such as "https://api.example.org"
	Headers []string // "Name: value"
}

// Python is what a Python of the host says of itself. The library works out from it what a sandbox must see.
//
//c:db_python input sized
type Python struct {
	Executable    string   // sys.executable
	Prefixes      []string // sys.prefix, sys.exec_prefix, and the same of its base
	SitePackages  []string // site.getsitepackages()
	UserBase      string   // site.getuserbase(), if the user's packages are enabled
	UserPackages  string   // site.getusersitepackages(), if they are
	InstallPrefix string   // sysconfig.get_path("data")
	ImportPath    []string // sys.path
}

// RunOptions are the options of everything that runs.
//
//c:db_run_options input sized
type RunOptions struct {
	Timeout     time.Duration // default: none. Not for db_start
	MaxOutput   uint          // bytes kept of each stream; default: 16 MiB
	Stream      bool          // db_call_poll also gives output as it comes. Not for db_start
	MergeOutput bool          // standard error goes to standard output. From here on, only for db_run and db_start
	Dir         string        `c:"cwd"` // relative to the workspace
	Env         []string      // "NAME=value", over the sandbox's
	Input       []byte        // standard input; db_run closes it after these bytes
	Args        []string      // all of argv, to run a program with no shell. `command` then names the program, or is "" for args[0]
	User        string        // "USER" or "USER:GROUP", by name or number; default: the sandbox's
	PTY         bool          // only for db_start: all three streams are a controlling terminal, of 24 rows and 80 columns

	Interpreter   string `c:"-"` // for RunCode: the name of one of the Interpreters, in place of the first
	Label         []byte `c:"-"` // for Launch: what Commands gives back
	Rows, Columns int    `c:"-"` // for Start and Launch: the first size of the terminal
}

// BaseOptions say what a microVM's base holds: an image, or else the host's system directories.
//
//c:db_base_options input sized
type BaseOptions struct {
	Image      string  // an id from db_image_resolve
	HostPython *Python // is added to the host's directories
	ToRun      bool    // fail at once if no microVM could run here, since a base takes minutes to build
	Renew      bool    // copy the host's directories again, even if no package has changed
}
