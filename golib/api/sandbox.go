package api

// SandboxOptions are the options of a new sandbox.
//
//c:db_sandbox_options input sized
type SandboxOptions struct {
	GitOrigin []byte   `c:"-"` // an encoded git.Origin, which the store adds
	Only      []string `c:"-"` // if there are any, only these of the Network's hosts can be reached

	Workspace     string   // a host directory, copied to /workspace; default: an empty one
	Env           []string // "NAME=value", over PATH, HOME and LANG
	Python        string   // absolute; default: python3 on the sandbox's PATH, at the first db_run_code
	HostPaths     []string // seen at the same place inside, and not copied: later changes on the host show
	Engine        string   // "fork", "criu", or the default, "auto": CRIU takes over what the fork engine refuses
	Network       []string // hosts that it may reach through the proxy; "*" is every public one
	Routes        []Route
	InstallPrefix string  // where that Python's pip installs; it is made writable inside, whoever owns it
	Image         string  // an id from db_image_resolve; the image takes the place of the host's directories
	User          string  // "NAME" or "NAME:GROUP" of the image; default: the image's own
	Memory        int64   // bytes; default: no limit
	PIDs          int64   // processes and threads
	Disk          int64   // bytes of the files that it makes or changes
	MicrovmBase   string  // a name from db_microvm_base; the sandbox runs in a new microVM on that base
	HostPython    *Python // is kept as it is now; gives python and install_prefix their defaults, and adds to env
	Workdir       string  // where the workspace is inside; default: /workspace, or the image's working directory
	Mounts        []Mount
	CPUs          int64 // how many processors it may use; default: all
}

// Mount is a directory or a file of the host that a sandbox can read. It is not copied, and is no part of a checkpoint.
//
//c:db_mount input
type Mount struct {
	Path     string // inside; absolute
	HostPath string
}

// LimitCPUs is the number of processors that a sandbox asked for. It is never exceeded.
//
//c:enum
const LimitCPUs Limit = 4
