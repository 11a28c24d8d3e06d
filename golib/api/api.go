// Package api declares DeltaBox's calls, options and results, once.
//
// `make generate` makes from it deltabox.h and the entry points in capi, Python's raw binding, and the calls to a
// microVM. The comments here become the header's, so they use C's names. A directive gives a declaration its C form:
//
//	//c:db_run            a method is this function, and its interface is the first argument, as a handle
//	//c:db_diff since?    that argument may be 0 or NULL
//	//c:db_close manual   it frees a handle, and its Go half is written by hand in capi/handles.go
//	//c:db_route input    a struct of the caller's, with C strings; with `sized` too, it starts with its size
//	//c:db_size           a struct inside a result
//	//c:db_result         a result, whose fields are db_result's of the same names
//	//c:order a b         the order of a struct's fields in C, where it is not Go's
//	//c:enum              constants
//
// A method with no directive, and a field with the tag `c:"-"`, are Go's alone.
//
// A field's C name is its own in snake case, unless a `c` tag gives one. With the tag's option `optional`, a result's
// bytes are NULL when they are unset. A struct inside a struct lends it its fields, with its own name before each.
//
// Programs are compiled against the layout of these structs: add fields at the end.
package api

import (
	"net"

	"deltabox/golib/api/call"
)

// Library is the calls that need no handle.
type Library interface {
	// OpenStore gives `store`, and its absolute path in `name`. One directory has one handle, however often it is opened.
	//
	//c:db_store_open
	OpenStore(options StoreOptions) *call.Call[OpenedStore]

	// DefaultStore gives, in `name`, the path that a store has unless its options name another.
	//
	//c:db_store_default
	DefaultStore() (Name, error)

	// Probe tries each thing that a store needs of this machine, and stops at the first that fails.
	//
	//c:db_probe
	Probe(options StoreOptions) *call.Call[Checks]

	// Survey gives the `live_sandboxes` of every program that uses a store, this one too, and the `silent_programs`, for
	// which it waits two seconds. It neither opens nor makes the store. path may be NULL, for the default.
	//
	//c:db_store_survey path?
	Survey(path string) *call.Call[Survey]

	// GitPatch gives, in `data`, UTF-8 text that `git apply` takes anywhere in the workspace's repository.
	//
	//c:db_git_patch
	GitPatch(changes []Change, forms []Form) *call.Call[Data]

	// Renames gives the `renames` that db_git_patch writes.
	//
	//c:db_renames
	Renames(changes []Change, forms []Form) *call.Call[Renames]

	// Patch is db_git_patch with no forms, for a directory that is in no repository.
	//
	//c:db_patch
	Patch(changes []Change) *call.Call[Data]

	// Apply makes all the changes in a directory of the host, or none. It follows no link there. It fails with
	// DB_ECONFLICT if one of the paths is not in its old state.
	//
	//c:db_apply
	Apply(changes []Change, hostPath string) *call.Call[Nothing]

	// LogWaiting reports that ReadLog would give something.
	LogWaiting() bool

	// ReadLog gives the `records` since it was last called, and keeps those from a DB_LOG_ level on for the next
	// time. Until it is first called, warnings and errors go to standard error.
	//
	//c:db_log_read
	ReadLog(level LogLevel) (Log, error)
}

// Store is the directory that holds sandboxes' files, checkpoints and images.
type Store interface {
	// Close ends every sandbox and checkpoint of the store, and removes their files. Persisted checkpoints stay on disk.
	//
	//c:db_store_close manual
	Close() *call.Call[Nothing]

	// Settle ends once no background work is left: spares are built, and what was closed or released is gone.
	//
	//c:db_store_settle
	Settle() *call.Call[Nothing]

	// Stats fills in the counters. Set the struct's `size` first.
	//
	//c:db_store_stats
	Stats() (stats Stats, err error)

	// OpenSandbox gives one sandbox in `sandboxes`, and its id in `sandbox_ids`.
	//
	//c:db_sandbox_open
	OpenSandbox(options SandboxOptions) *call.Call[Sandboxes]

	// Checkpoints gives `checkpoints`: this program's and the persisted ones, oldest first.
	//
	//c:db_store_checkpoints
	Checkpoints() (Checkpoints, error)

	// Find looks for the checkpoint with that id, or else the newest with that name: the sandbox's own first, then its
	// ancestors, this program's and the persisted ones. It refuses that of an unrelated sandbox that is open. sandbox may be 0.
	//
	//c:db_checkpoint_find sandbox?
	Find(sandbox Sandbox, idOrName string) (CheckpointInfo, error)

	// Load reads a file that db_checkpoint_save wrote. The checkpoint keeps its id and name, and is not persisted. If the
	// store has that id already, that checkpoint is the result.
	//
	//c:db_store_load
	Load(hostPath string) *call.Call[CheckpointInfo]

	// GC frees now what no checkpoint or sandbox needs on disk. Gives the `bytes` freed.
	//
	//c:db_store_gc
	GC() *call.Call[Bytes]

	// Usage gives the `bytes` that are stored, the checkpoints' `sizes`, and `damaged`. Both lists are sorted by id.
	//
	//c:db_store_usage
	Usage() *call.Call[Usage]

	// RemoveDamaged removes a record that db_store_usage lists as damaged.
	//
	//c:db_store_remove_damaged
	RemoveDamaged(id string) *call.Call[Nothing]

	// Images gives the `images` that are unpacked in the store, oldest first.
	//
	//c:db_store_images
	Images() *call.Call[Images]

	// PullImage reads a registry reference, an archive or a directory anew, and unpacks it unless the store has that
	// image. Gives it in `images`.
	//
	//c:db_image_pull
	PullImage(source string) *call.Call[Images]

	// ResolveImage gives the `id` of an image that is then in the store. What was pulled before is not read again.
	//
	//c:db_image_resolve
	ResolveImage(idOrSource string) *call.Call[ID]

	// BuildImage makes an image from a Dockerfile, and gives it in `images`. Its progress counts steps. A command that fails
	// gives DB_EBUILD_FAILED, with "FILE, line N: RUN ... failed with exit code N" and, from the next line on, its last output.
	//
	//c:db_image_build
	BuildImage(options BuildOptions) *call.Call[Images]

	// ClearBuildCache forgets the steps and the cache mounts of builds. Images stay. Gives the `bytes` freed.
	//
	//c:db_build_cache_clear
	ClearBuildCache() *call.Call[Bytes]

	// SaveImage writes a built image to one file, which db_image_pull reads under the same id. A failure leaves an existing
	// file as it was.
	//
	//c:db_image_save
	SaveImage(idOrSource, hostPath string) *call.Call[Nothing]

	// RemoveImage fails with DB_ECONFLICT if a running program or a persisted checkpoint needs the image. Gives it in `images`.
	//
	//c:db_image_remove
	RemoveImage(idOrSource string) *call.Call[Images]

	// InstallKernel makes a vmlinux file the kernel that the store's microVMs boot.
	//
	//c:db_microvm_kernel
	InstallKernel(hostPath string) *call.Call[Nothing]

	// BuildBase gives the `name` of a microVM's base, which is built if it is missing.
	//
	//c:db_microvm_base
	BuildBase(options BaseOptions) *call.Call[Name]
}

// Workload is a sandbox's calls that take and give only plain data. They reach a microVM with no code of their own.
//
// A command that fails is a result, not an error. Paths are as the sandbox sees them, relative to the workspace, and a
// failure of a file is DB_EOS.
type Workload interface {
	Interpreters
	FileDetails

	// Run runs a command in a new shell, or else the program of `args`, until that ends. A program that is missing exits with
	// 127, and one that cannot be executed with 126. Gives out, err, exit_code, timed_out, truncated and exceeded.
	//
	//c:db_run
	Run(command string, options RunOptions) *call.Call[Result]

	// Shell is db_run in the sandbox's own bash, which keeps its state and takes one command at a time. Gives the same.
	//
	//c:db_shell
	Shell(command string, options RunOptions) *call.Call[Result]

	// RunCode runs UTF-8 Python source in the sandbox's interpreter, which keeps its state and takes one piece at a time.
	// Gives out, err, timed_out, truncated, exceeded, running, text, the error_ fields and displays.
	//
	//c:db_run_code
	RunCode(source []byte, options RunOptions) *call.Call[Result]

	// RestartInterpreter kills the interpreter, and the next db_run_code starts a new one. Files and other processes stay.
	//
	//c:db_restart_interpreter
	RestartInterpreter() *call.Call[Nothing]

	// SetVariable gives a variable of the interpreter a value, in the encoding of docs/c-api.md.
	//
	//c:db_variable_set
	SetVariable(name string, value []byte, options RunOptions) *call.Call[Result]

	// GetVariable gives a variable of the interpreter in that encoding, as its only display, or else the error_ fields.
	//
	//c:db_variable_get
	GetVariable(name string, options RunOptions) *call.Call[Result]

	// Processes lists what runs now.
	//
	//c:db_processes
	Processes() *call.Call[Processes]

	// ReadFile reads all of a file.
	//
	//c:db_file_read
	ReadFile(path string) *call.Call[Data]

	// WriteFile replaces a file's contents, and makes the directories above it as needed.
	//
	//c:db_file_write
	WriteFile(path string, data []byte) *call.Call[Nothing]

	// WriteFileAs is db_file_write, and gives the file and the new directories to a user, named as in db_run_options.
	//
	//c:db_file_write_as user?
	WriteFileAs(path string, data []byte, user string) *call.Call[Nothing]

	// ListFiles gives a directory's `names`, sorted.
	//
	//c:db_file_list
	ListFiles(path string) *call.Call[Names]

	// FileExists looks for a file of any kind.
	//
	//c:db_file_exists
	FileExists(path string) *call.Call[Exists]

	// StatFile describes a file as stat(2) does, or as lstat(2) does unless follow is set.
	//
	//c:db_file_stat
	StatFile(path string, follow bool) *call.Call[Status]

	// MakeDirectory makes one directory, with a umask of 022. The flags are DB_MKDIR_, and user is as in db_file_write_as.
	//
	//c:db_file_mkdir user?
	MakeDirectory(path string, mode uint32, flags MkdirFlags, user string) *call.Call[Nothing]

	// RenameFile moves a file or a directory as rename(2) does.
	//
	//c:db_file_rename
	RenameFile(oldPath, newPath string) *call.Call[Nothing]

	// RemoveFile removes a file or a tree.
	//
	//c:db_file_remove
	RemoveFile(path string) *call.Call[Nothing]
}

// Sandbox is a private set of files and the processes that work on them.
type Sandbox interface {
	Workload
	Handles
	ID() string
	Closed() bool
	// Head is the nearest checkpoint that its present state grew from and that has not been released, or nil.
	Head() Checkpoint
	// Footprint measures it as it runs.
	Footprint() *call.Call[Footprint]

	// Start starts a command in the background. The handle works whenever the process is part of the sandbox's present
	// state, even if it has ended; otherwise its calls fail with DB_EROLLED_BACK. A program of `args` that cannot be executed
	// is DB_EOS.
	//
	//c:db_start
	Start(command string, options RunOptions) *call.Call[Started]

	// Upload copies a file or a tree in from the host.
	//
	//c:db_file_upload
	Upload(hostPath, path string) *call.Call[Nothing]

	// UploadAs is db_file_upload, and gives the copies to a user, named as in db_run_options.
	//
	//c:db_file_upload_as user?
	UploadAs(hostPath, path, user string) *call.Call[Nothing]

	// Download copies a file or a tree out to the host.
	//
	//c:db_file_download
	Download(path, hostPath string) *call.Call[Nothing]

	// Checkpoint saves files and processes at one instant. Calls in flight go on. name may be NULL.
	//
	//c:db_checkpoint name?
	Checkpoint(name string) *call.Call[NewCheckpoint]

	// Rollback goes to any checkpoint of the sandbox's store. Calls in flight end with DB_EROLLED_BACK.
	//
	//c:db_rollback
	Rollback(checkpoint Checkpoint) *call.Call[Nothing]

	// RollbackFiles is db_rollback for the files alone: nothing runs afterwards. It works where the processes cannot go on.
	//
	//c:db_rollback_files
	RollbackFiles(checkpoint Checkpoint) *call.Call[Nothing]

	// Fork makes `count` new sandboxes in the sandbox's present state, or none. The flags are DB_FORK_.
	//
	//c:db_fork
	Fork(count int, flags ForkFlags) *call.Call[Sandboxes]

	// Diff gives the workspace's `changes` since a checkpoint, or since its start if that is 0, sorted by path, and their
	// `forms`. .git, and what git would ignore, are left out.
	//
	//c:db_diff since?
	Diff(since Checkpoint) *call.Call[Diff]

	// RawDiff is db_diff with no say for git: only .git is left out. Where db_diff would fail with DB_ETOO_LARGE, it
	// leaves out the largest changes, and gives their `names`.
	//
	//c:db_raw_diff since?
	RawDiff(since Checkpoint, options RawDiffOptions) *call.Call[Diff]

	// Limit gives one of its limits, named by a DB_LIMIT_, or 0 if it has none.
	//
	//c:db_limit
	Limit(which Limit) (value int64, err error)

	// Expose gives a port on the host's 127.0.0.1 that reaches a TCP port inside, until the sandbox is closed.
	//
	//c:db_expose
	Expose(port int) (hostPort int, err error)

	// Dial connects to a TCP port inside. If nothing listens there, the connection ends at once.
	Dial(port int) (net.Conn, error)

	// Close ends the sandbox and its calls. Its checkpoints stay usable. Closing twice is no error.
	//
	//c:db_close manual
	Close() *call.Call[Nothing]
}

// Checkpoint is the files and the processes of a sandbox at one instant. Each has one handle, which lasts until
// db_release or db_checkpoint_remove.
type Checkpoint interface {
	ID() string
	Released() bool

	// Describe says what is known of it now.
	//
	//c:db_checkpoint_describe
	Describe() (CheckpointInfo, error)

	// Fork is db_fork in the checkpoint's state.
	//
	//c:db_checkpoint_fork
	Fork(count int, flags ForkFlags) *call.Call[Sandboxes]

	// Open makes one fork that has the network and the limits of the options, and not its source's. In a microVM it gets
	// a new machine. It takes the id of a closed sandbox, or else a new one if that is empty.
	Open(id string, options SandboxOptions, flags ForkFlags) *call.Call[Sandboxes]

	// Diff is db_diff for the checkpoint's workspace.
	//
	//c:db_checkpoint_diff since?
	Diff(since Checkpoint) *call.Call[Diff]

	// Persist ends once the checkpoint is safe on disk. It then outlives this program, until db_checkpoint_remove.
	//
	//c:db_checkpoint_persist
	Persist() *call.Call[Nothing]

	// Memory gives the `bytes` of memory that it holds now, or 0 if it is not warm. A shared page is split among its holders.
	//
	//c:db_checkpoint_memory
	Memory() *call.Call[Bytes]

	// Evict frees its memory. The next rollback or fork reads it from disk.
	//
	//c:db_checkpoint_evict
	Evict() *call.Call[Nothing]

	// Save writes it to one file, for db_store_load. A failure leaves an existing file as it was.
	//
	//c:db_checkpoint_save
	Save(hostPath string) *call.Call[Nothing]

	// Release gives the checkpoint up. Its descendants and forks stay usable, and a persisted one stays on disk, where
	// db_checkpoint_find gets it a new handle. Releasing twice is no error.
	//
	//c:db_release manual
	Release() error

	// Remove is db_release, but takes a persisted one off the disk. After a failure the handle is still good.
	//
	//c:db_checkpoint_remove manual
	Remove() *call.Call[Nothing]
}
