/*
 * DeltaBox: sandboxes that checkpoint, roll back and fork their files and live processes together.
 *
 * Calls. Whatever can take long starts a call and returns its handle at once. Starting never fails: a bad
 * argument is the call's error. End each call in one of three ways: db_await, db_call_poll until it gives an
 * error or a result with `done` set, or db_call_free.
 *
 *     db_result *result;
 *     db_error *error = db_await(db_checkpoint(box, "start"), &result);
 *
 * Errors. A function that returns db_error * returns NULL on success. Free errors and results with
 * db_error_free and db_result_free. A failed call leaves its sandbox as it was.
 *
 * Handles are numbers that are never reused; 0 is none. A closed sandbox gives DB_ESANDBOX_CLOSED, a released
 * checkpoint DB_ECHECKPOINT_NOT_FOUND, and any other stale or wrong handle DB_ESTALE_HANDLE.
 *
 * Arguments are copied before the function returns. Zero an options struct and set its `size` to its sizeof:
 * zero is the default of every field, and NULL options are all defaults. Structs grow only at the end.
 *
 * Every function may be called from any thread. In a child of fork() they fail with DB_EHOST_UNSUPPORTED.
 *
 * Code generated from golib/api by `make generate`. DO NOT EDIT.
 */
#ifndef DELTABOX_H
#define DELTABOX_H

#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

/* BEGIN DECLARATIONS: no preprocessor line from here to the end mark, so that bindings can parse it. */

enum { DB_ABI_VERSION = 1 };

typedef uint64_t db_store_t;
typedef uint64_t db_sandbox_t;
typedef uint64_t db_checkpoint_t;
typedef uint64_t db_process_t;
typedef uint64_t db_call_t;

/* The DB_ABI_VERSION that the library was built with. */
int db_abi_version(void);

/* ---- Errors ---- */

enum {
	DB_EINTERNAL = 1,             /* a fault of DeltaBox itself */
	DB_EINVALID_ARGUMENT = 2,     /* the caller's mistake */
	DB_EUNSUPPORTED_STATE = 3,    /* the workload holds something that cannot be reproduced */
	DB_EHOST_UNSUPPORTED = 4,     /* this machine lacks something */
	DB_ESANDBOX_CLOSED = 5,       /* the sandbox has ended */
	DB_EROLLED_BACK = 6,          /* a rollback ended the call, or took the process away */
	DB_ECHECKPOINT_NOT_FOUND = 7, /* unknown or released */
	DB_ECORRUPT_CHECKPOINT = 8,   /* stored state is damaged */
	DB_ELIMIT_EXCEEDED = 9,       /* out of a budget, or of disk, memory or tasks */
	DB_ECONFLICT = 10,            /* the target changed meanwhile */
	DB_ESTALE_HANDLE = 11,        /* a handle that was freed, never existed or is of another kind */
	DB_ECANCELLED = 12,           /* db_call_cancel stopped the call */
	DB_EOS = 13,                  /* a call on a file or a process failed; os_errno says how */
	DB_EINTERPRETER_BUSY = 14,    /* code that was interrupted has not stopped */
	DB_ETOO_LARGE = 15,           /* a result would pass a stated limit, whatever the host has free */
	DB_EBUILD_FAILED = 16         /* a Dockerfile's command has failed */
};

typedef struct db_error {
	int code;
	int os_errno; /* 0 when no system call is to blame */
	const char *message;
} db_error;

void db_error_free(db_error *error);

/* ---- Results ---- */

/* In a result, data[size] is 0, and data is NULL only when the call gives no such value. */
typedef struct db_bytes {
	const char *data;
	size_t size;
} db_bytes;

/* One thing that a probe has tried. */
typedef struct db_check {
	db_bytes name;
	db_bytes error; /* why it failed, if it did */
} db_check;

/* One that has a store open, as ps(1) would show it to the caller. */
typedef struct db_program {
	int pid; /* 0 if the caller cannot see it, as from another container */
	unsigned uid;
	db_bytes command; /* the arguments, joined by spaces */
} db_program;

/* A sandbox of some program. */
typedef struct db_live_sandbox {
	db_bytes id; /* "build" for a step of an image's build */
	db_program owner;
	int64_t created_ns; /* when it was opened or forked, since the Unix epoch */
	int in_microvm;
	int measured; /* if not, it was busy for too long, and the rest is 0 */
	int64_t memory; /* bytes, as its limit would count them */
	int64_t disk; /* likewise */
	int64_t processes;
} db_live_sandbox;

/* A path of the workspace that differs. */
typedef struct db_change {
	db_bytes path;
	unsigned old_mode; /* 0100644, 0100755, 0120000 for a link, or 0 where there is none */
	unsigned new_mode; /* 0100644, 0100755, 0120000 for a link, or 0 where there is none */
	db_bytes old_data; /* of a link, its target */
	db_bytes new_data; /* of a link, its target */
} db_change;

/* How the repository holds a change. */
typedef struct db_form {
	db_bytes path; /* from the top of the repository, which may lie above the workspace */
	unsigned old_flags; /* DB_FORM_ flags */
	unsigned new_flags; /* DB_FORM_ flags */
} db_form;

/* A removed path of the workspace, and the added one that has most of its contents. */
typedef struct db_rename {
	db_bytes old_path;
	db_bytes new_path;
} db_rename;

/* One line of the log. */
typedef struct db_log_record {
	int64_t time_ns; /* since the Unix epoch */
	int level;
	db_bytes program; /* "engine", "helper" or "monitor" */
	db_bytes sandbox_id;
	db_bytes message; /* with its attributes, as name=value */
	int64_t took_ns; /* the time of a step, or 0 */
} db_log_record;

/* The counters of a store, in this program. */
typedef struct db_stats {
	size_t size; /* set by the caller */
	int64_t sandboxes;
	int64_t checkpoints;
	int64_t memory_budget; /* for warm_bytes, cold_bytes and spare_bytes together */
	int64_t warm; /* checkpoints that are in memory */
	int64_t warm_bytes;
	int64_t evictions;
	int64_t cold_restores; /* checkpoints that were read back from disk */
	int64_t lightweight; /* checkpoints that found nothing changed, and share the one before */
	int64_t spares;
	int64_t spare_bytes;
	int64_t spare_hits; /* rollbacks and forks of a checkpoint that found a spare */
	int64_t spare_misses;
	int64_t cold_bytes; /* the memory that keeps track of what is on disk */
} db_stats;

/* What one checkpoint takes on disk. */
typedef struct db_size {
	db_bytes id;
	int64_t bytes; /* all that it needs */
	int64_t own_bytes; /* what no other checkpoint needs */
} db_size;

/* A persisted checkpoint whose record cannot be read. */
typedef struct db_damage {
	db_bytes id;
	db_bytes reason;
} db_damage;

/* A container image that is unpacked in a store. */
typedef struct db_image {
	db_bytes id; /* 64 hexadecimal digits, the same on every machine */
	db_bytes source; /* the reference or absolute path that it was first unpacked from */
	const db_bytes *names; /* the references and paths that gave it when they were last read */
	size_t name_count;
	int64_t bytes; /* on disk */
	int64_t created_ns; /* when it was unpacked, since the Unix epoch */
	const db_bytes *env; /* "NAME=value" */
	size_t env_count;
	db_bytes working_dir;
	db_bytes user;
} db_image;

/* How an image is meant to be started: db_start's args are the entrypoint, and then the cmd or others. */
typedef struct db_image_config {
	const db_bytes *entrypoint;
	size_t entrypoint_count;
	const db_bytes *cmd;
	size_t cmd_count;
	const db_bytes *ports; /* those that it exposes, such as "80/tcp" */
	size_t port_count;
} db_image_config;

/* An image's HEALTHCHECK. Zero stands for Docker's default. */
typedef struct db_healthcheck {
	const db_bytes *test; /* "CMD", "CMD-SHELL" or "NONE", and then the command. It is empty if the image has none */
	size_t test_count;
	int64_t interval_ms;
	int64_t timeout_ms;
	int64_t start_period_ms;
	int retries;
} db_healthcheck;

/* One format of one displayed object. Pictures are raw bytes, JSON is serialised, the rest is UTF-8. */
typedef struct db_display {
	int object; /* counts from 0; the formats of one object are adjacent */
	int is_value; /* the object is the last expression's value */
	db_bytes mime;
	db_bytes data;
} db_display;

/* A running process, with the numbers that it has inside. */
typedef struct db_process_info {
	int pid;
	int ppid;
	db_bytes command; /* the arguments, joined by spaces */
} db_process_info;

/* A time since the Unix epoch. */
typedef struct db_timespec {
	int64_t sec;
	int64_t nsec;
} db_timespec;

/* What stat(2) gives to a program inside. */
typedef struct db_file_status {
	unsigned mode;
	unsigned uid;
	unsigned gid;
	uint64_t inode;
	uint64_t device;
	uint64_t links;
	uint64_t special_device; /* the device that the file is, if it is one */
	int64_t size;
	int64_t block_size;
	int64_t blocks; /* of 512 bytes */
	db_timespec accessed;
	db_timespec modified;
	db_timespec changed;
} db_file_status;

/* What a call gives. Each function names the fields that it fills; the others are zero. */
typedef struct db_result {
	int done; /* 0: the call goes on, and this is a piece of its output, in `out` or `err` */
	db_bytes out; /* standard output; a piece may end inside a UTF-8 sequence */
	db_bytes err; /* standard error */
	int exit_code; /* minus the signal's number, if one killed it */
	int timed_out;
	int truncated; /* output passed max_output: its start and its end are kept */
	db_bytes text; /* the repr of the last expression */
	db_bytes error_name; /* the exception that ended the code; "InterpreterDied" if the process ended */
	db_bytes error_value;
	db_bytes error_traceback;
	const db_display *displays;
	size_t display_count;
	db_store_t store;
	const db_sandbox_t *sandboxes;
	size_t sandbox_count;
	const db_checkpoint_t *checkpoints;
	size_t checkpoint_count;
	db_checkpoint_t checkpoint;
	db_checkpoint_t parent; /* its nearest ancestor that has not been released */
	db_bytes id;
	db_bytes name;
	int64_t created_ns; /* since the Unix epoch */
	int persisted;
	int warm; /* it is in memory, so restoring it reads nothing from disk */
	int64_t bytes;
	const db_size *sizes;
	size_t size_count;
	const db_damage *damaged;
	size_t damaged_count;
	db_process_t process;
	int pid;
	int running; /* a background process has not ended, or code has not stopped after its timeout */
	const db_process_info *processes;
	size_t process_count;
	db_bytes data;
	const db_bytes *names;
	size_t name_count;
	int exists;
	const db_change *changes;
	size_t change_count;
	int exceeded; /* a DB_LIMIT_ that the sandbox ran into during the call, or 0 */
	const db_bytes *sandbox_ids; /* of the sandboxes, as the log has them */
	size_t sandbox_id_count;
	const db_image *images;
	size_t image_count;
	const db_check *checks;
	size_t check_count;
	const db_log_record *records;
	size_t record_count;
	int log_waiting; /* in every result: db_log_read has records to give */
	int fresh; /* this call has made or loaded it */
	const db_form *forms; /* one for each change, or none if git holds them all as they are */
	size_t form_count;
	const db_rename *renames;
	size_t rename_count;
	db_file_status status;
	const db_image_config *image_configs; /* one for each of the images */
	size_t image_config_count;
	const db_live_sandbox *live_sandboxes; /* oldest first */
	size_t live_sandbox_count;
	const db_program *silent_programs; /* those that did not answer: stopped, hung, or of an earlier release */
	size_t silent_program_count;
	const db_healthcheck *healthchecks; /* likewise */
	size_t healthcheck_count;
} db_result;

/* Frees the memory. The handles in it stay valid. */
void db_result_free(db_result *result);

/* ---- Calls ---- */

/* Waits for the end of the call, and frees its handle. result may be NULL where it would hold no new handle. */
db_error *db_await(db_call_t call, db_result **result);

/*
 * Waits up to timeout_ms (negative: without limit) for a piece of output or for the end. *result is NULL if
 * the time ran out. An error, or a result with `done` set, is the end: the handle has then been freed.
 */
db_error *db_call_poll(db_call_t call, int64_t timeout_ms, db_result **result);

/*
 * Gives a descriptor that is readable whenever db_call_poll would not wait. Do not read it. It is the
 * caller's to close, before or after the end of the call.
 */
db_error *db_call_fd(db_call_t call, int *fd);

/* The bytes that a save, a load, a pull or a build has moved, and will in all. The total is 0 while it is unknown. */
db_error *db_call_progress(db_call_t call, int64_t *done, int64_t *total);

/*
 * Asks the call to stop: db_run kills its command; db_run_code and db_shell interrupt theirs and keep their
 * state. The call soon ends, with DB_ECANCELLED or, if it was too late, with its result.
 */
db_error *db_call_cancel(db_call_t call);

/*
 * Cancels the call and frees its handle, without waiting. The sandboxes, checkpoint or process that it would
 * have given are closed, released or killed. Does nothing to a call that has been freed.
 */
void db_call_free(db_call_t call);

/* ---- Options ---- */

/* The modes of a change. */
enum {
	DB_FILE_MODE = 0100644,
	DB_PROGRAM_MODE = 0100755,
	DB_LINK_MODE = 0120000,
};

/* The flags of a form. */
enum {
	DB_FORM_SHA256 = 1, /* objects are named by SHA-256 */
	DB_FORM_BINARY = 2, /* it is not compared by lines */
	DB_FORM_LF = 4, /* CRLF is held as LF */
	DB_FORM_IDENT = 8, /* an expanded $Id$ is held collapsed */
	DB_FORM_LFS = 16, /* it is held as a Git LFS pointer */
};

/* A store's budget of nothing. */
enum {
	DB_NO_MEMORY = -1,
};

/* The limits of a sandbox, as `exceeded` names them. */
enum {
	DB_LIMIT_MEMORY = 1,
	DB_LIMIT_PIDS = 2,
	DB_LIMIT_DISK = 3,
};

/* The flags of a fork. */
enum {
	DB_FORK_RESEED = 1, /* each fork's interpreter gets random streams of its own */
	DB_FORK_ISOLATE = 2, /* each fork gets a microVM of its own; the source must be in one */
	DB_FORK_FILES = 4, /* each fork gets the files alone, with nothing running */
};

/* The flags of a new directory. */
enum {
	DB_MKDIR_PARENTS = 1, /* make the directories above it as needed */
	DB_MKDIR_EXIST_OK = 2, /* a directory that is there already is no error */
};

/* The levels of the log. */
enum {
	DB_LOG_DEBUG = -4, /* each step, with its time */
	DB_LOG_INFO = 0,
	DB_LOG_WARNING = 4, /* a failure that no call can report */
	DB_LOG_ERROR = 8, /* a fault of DeltaBox itself */
};

/* The number of processors that a sandbox asked for. It is never exceeded. */
enum {
	DB_LIMIT_CPUS = 4,
};

/* The options of a store to open. */
typedef struct db_store_options {
	size_t size; /* set by the caller */
	const char *path; /* default: $DELTABOX_HOME, else deltabox in the XDG state directory */
	const char *helper; /* default: deltabox-helper, beside this library */
	int64_t memory; /* bytes for warm checkpoints and spares, or DB_NO_MEMORY; 0 keeps the present budget */
	int no_spares; /* build none, until the store is closed */
} db_store_options;

/* A server that the sandbox calls as http://HOST[:PORT]. The proxy adds the headers, and goes on to the origin. */
typedef struct db_route {
	const char *origin; /* such as "https://api.example.org" */
	const char *const *headers; /* "Name: value" */
	size_t header_count;
} db_route;

/* What a Python of the host says of itself. The library works out from it what a sandbox must see. */
typedef struct db_python {
	size_t size; /* set by the caller */
	const char *executable; /* sys.executable */
	const char *const *prefixes; /* sys.prefix, sys.exec_prefix, and the same of its base */
	size_t prefix_count;
	const char *const *site_packages; /* site.getsitepackages() */
	size_t site_package_count;
	const char *user_base; /* site.getuserbase(), if the user's packages are enabled */
	const char *user_packages; /* site.getusersitepackages(), if they are */
	const char *install_prefix; /* sysconfig.get_path("data") */
	const char *const *import_path; /* sys.path */
	size_t import_path_count;
} db_python;

/* A directory or a file of the host that a sandbox can read. It is not copied, and is no part of a checkpoint. */
typedef struct db_mount {
	const char *path; /* inside; absolute */
	const char *host_path;
} db_mount;

/* The options of a new sandbox. */
typedef struct db_sandbox_options {
	size_t size; /* set by the caller */
	const char *workspace; /* a host directory, copied to /workspace; default: an empty one */
	const char *const *env; /* "NAME=value", over PATH, HOME and LANG */
	size_t env_count;
	const char *python; /* absolute; default: python3 on the sandbox's PATH, at the first db_run_code */
	const char *const *host_paths; /* seen at the same place inside, and not copied: later changes on the host show */
	size_t host_path_count;
	const char *engine; /* "fork", "criu", or the default, "auto": CRIU takes over what the fork engine refuses */
	const char *const *network; /* hosts that it may reach through the proxy; "*" is every public one */
	size_t network_count;
	const db_route *routes;
	size_t route_count;
	const char *install_prefix; /* where that Python's pip installs; it is made writable inside, whoever owns it */
	const char *image; /* an id from db_image_resolve; the image takes the place of the host's directories */
	const char *user; /* "NAME" or "NAME:GROUP" of the image; default: the image's own */
	int64_t memory; /* bytes; default: no limit */
	int64_t pids; /* processes and threads */
	int64_t disk; /* bytes of the files that it makes or changes */
	const char *microvm_base; /* a name from db_microvm_base; the sandbox runs in a new microVM on that base */
	const db_python *host_python; /* is kept as it is now; gives python and install_prefix their defaults, and adds to env */
	const char *workdir; /* where the workspace is inside; default: /workspace, or the image's working directory */
	const db_mount *mounts;
	size_t mount_count;
	int64_t cpus; /* how many processors it may use; default: all */
} db_sandbox_options;

/* Say how an image is made from a Dockerfile. */
typedef struct db_build_options {
	size_t size; /* set by the caller */
	const char *context; /* a host directory */
	const char *dockerfile; /* relative to the context; default: "Dockerfile" */
	const char *const *network; /* as a sandbox's, for the steps that run */
	size_t network_count;
	const db_route *routes;
	size_t route_count;
	const char *const *args; /* "NAME=value", for ARG */
	size_t arg_count;
	const char *target; /* the stage to build; default: the last */
	const char *tag; /* a reference, such as "app:1", that then leads to the image */
	int no_cache; /* perform every step again */
	int stream; /* db_call_poll gives the commands' output in `out`, and the build's own lines in `err` */
} db_build_options;

/* Say what a microVM's base holds: an image, or else the host's system directories. */
typedef struct db_base_options {
	size_t size; /* set by the caller */
	const char *image; /* an id from db_image_resolve */
	const db_python *host_python; /* is added to the host's directories */
	int to_run; /* fail at once if no microVM could run here, since a base takes minutes to build */
	int renew; /* copy the host's directories again, even if no package has changed */
} db_base_options;

/* The options of everything that runs. */
typedef struct db_run_options {
	size_t size; /* set by the caller */
	int64_t timeout_ms; /* default: none. Not for db_start */
	size_t max_output; /* bytes kept of each stream; default: 16 MiB */
	int stream; /* db_call_poll also gives output as it comes. Not for db_start */
	int merge_output; /* standard error goes to standard output. From here on, only for db_run and db_start */
	const char *cwd; /* relative to the workspace */
	const char *const *env; /* "NAME=value", over the sandbox's */
	size_t env_count;
	db_bytes input; /* standard input; db_run closes it after these bytes */
	const char *const *args; /* all of argv, to run a program with no shell. `command` then names the program, or is "" for args[0] */
	size_t arg_count;
	const char *user; /* "USER" or "USER:GROUP", by name or number; default: the sandbox's */
	int pty; /* only for db_start: all three streams are a controlling terminal, of 24 rows and 80 columns */
} db_run_options;

/* The options of db_raw_diff. */
typedef struct db_raw_diff_options {
	size_t size; /* set by the caller */
	const char *const *paths; /* files and directories, relative to the workspace; default: all of it */
	size_t path_count;
} db_raw_diff_options;

/* ---- Library ---- */

/* Library is the calls that need no handle. */

/* Gives `store`, and its absolute path in `name`. One directory has one handle, however often it is opened. */
db_call_t db_store_open(const db_store_options *options);

/* Gives, in `name`, the path that a store has unless its options name another. */
db_error *db_store_default(db_result **result);

/* Tries each thing that a store needs of this machine, and stops at the first that fails. Gives `checks`. */
db_call_t db_probe(const db_store_options *options);

/*
 * Gives the `live_sandboxes` of every program that uses a store, this one too, and the `silent_programs`, for
 * which it waits two seconds. It neither opens nor makes the store. path may be NULL, for the default.
 */
db_call_t db_store_survey(const char *path);

/* Gives, in `data`, UTF-8 text that `git apply` takes anywhere in the workspace's repository. */
db_call_t db_git_patch(const db_change *changes, size_t change_count, const db_form *forms, size_t form_count);

/* Gives the `renames` that db_git_patch writes. */
db_call_t db_renames(const db_change *changes, size_t change_count, const db_form *forms, size_t form_count);

/* db_git_patch with no forms, for a directory that is in no repository. Gives `data`. */
db_call_t db_patch(const db_change *changes, size_t change_count);

/*
 * Makes all the changes in a directory of the host, or none. It follows no link there. It fails with
 * DB_ECONFLICT if one of the paths is not in its old state.
 */
db_call_t db_apply(const db_change *changes, size_t change_count, const char *host_path);

/*
 * Gives the `records` since it was last called, and keeps those from a DB_LOG_ level on for the next time.
 * Until it is first called, warnings and errors go to standard error.
 */
db_error *db_log_read(int level, db_result **result);

/* ---- Store ---- */

/* Store is the directory that holds sandboxes' files, checkpoints and images. */

/* Ends every sandbox and checkpoint of the store, and removes their files. Persisted checkpoints stay on disk. */
db_call_t db_store_close(db_store_t store);

/* Ends once no background work is left: spares are built, and what was closed or released is gone. */
db_call_t db_store_settle(db_store_t store);

/* Fills in the counters. Set the struct's `size` first. */
db_error *db_store_stats(db_store_t store, db_stats *stats);

/* Gives one sandbox in `sandboxes`, and its id in `sandbox_ids`. */
db_call_t db_sandbox_open(db_store_t store, const db_sandbox_options *options);

/* Gives `checkpoints`: this program's and the persisted ones, oldest first. */
db_error *db_store_checkpoints(db_store_t store, db_result **result);

/*
 * Looks for the checkpoint with that id, or else the newest with that name: the sandbox's own first, then its
 * ancestors, this program's and the persisted ones. It refuses that of an unrelated sandbox that is open.
 * sandbox may be 0. Gives `checkpoint`, `parent`, `id`, `name`, `created_ns`, `persisted`, `warm`, `fresh`.
 */
db_error *db_checkpoint_find(db_store_t store, db_sandbox_t sandbox, const char *id_or_name, db_result **result);

/*
 * Reads a file that db_checkpoint_save wrote. The checkpoint keeps its id and name, and is not persisted. If
 * the store has that id already, that checkpoint is the result. Gives `checkpoint`, `parent`, `id`, `name`,
 * `created_ns`, `persisted`, `warm`, `fresh`.
 */
db_call_t db_store_load(db_store_t store, const char *host_path);

/* Frees now what no checkpoint or sandbox needs on disk. Gives the `bytes` freed. */
db_call_t db_store_gc(db_store_t store);

/* Gives the `bytes` that are stored, the checkpoints' `sizes`, and `damaged`. Both lists are sorted by id. */
db_call_t db_store_usage(db_store_t store);

/* Removes a record that db_store_usage lists as damaged. */
db_call_t db_store_remove_damaged(db_store_t store, const char *id);

/* Gives the `images` that are unpacked in the store, oldest first. */
db_call_t db_store_images(db_store_t store);

/*
 * Reads a registry reference, an archive or a directory anew, and unpacks it unless the store has that image.
 * Gives it in `images`.
 */
db_call_t db_image_pull(db_store_t store, const char *source);

/* Gives the `id` of an image that is then in the store. What was pulled before is not read again. */
db_call_t db_image_resolve(db_store_t store, const char *id_or_source);

/*
 * Makes an image from a Dockerfile, and gives it in `images`. Its progress counts steps. A command that fails
 * gives DB_EBUILD_FAILED, with "FILE, line N: RUN ... failed with exit code N" and, from the next line on, its
 * last output. Gives `images`, `image_configs`, `healthchecks`.
 */
db_call_t db_image_build(db_store_t store, const db_build_options *options);

/* Forgets the steps and the cache mounts of builds. Images stay. Gives the `bytes` freed. */
db_call_t db_build_cache_clear(db_store_t store);

/*
 * Writes a built image to one file, which db_image_pull reads under the same id. A failure leaves an existing
 * file as it was.
 */
db_call_t db_image_save(db_store_t store, const char *id_or_source, const char *host_path);

/* Fails with DB_ECONFLICT if a running program or a persisted checkpoint needs the image. Gives it in `images`. */
db_call_t db_image_remove(db_store_t store, const char *id_or_source);

/* Makes a vmlinux file the kernel that the store's microVMs boot. */
db_call_t db_microvm_kernel(db_store_t store, const char *host_path);

/* Gives the `name` of a microVM's base, which is built if it is missing. */
db_call_t db_microvm_base(db_store_t store, const db_base_options *options);

/* ---- Workload ---- */

/*
 * Workload is a sandbox's calls that take and give only plain data. They reach a microVM with no code of
 * their own. A command that fails is a result, not an error. Paths are as the sandbox sees them, relative to the
 * workspace, and a failure of a file is DB_EOS.
 */

/*
 * Runs a command in a new shell, or else the program of `args`, until that ends. A program that is missing
 * exits with 127, and one that cannot be executed with 126. Gives out, err, exit_code, timed_out, truncated and
 * exceeded.
 */
db_call_t db_run(db_sandbox_t sandbox, const char *command, const db_run_options *options);

/* db_run in the sandbox's own bash, which keeps its state and takes one command at a time. Gives the same. */
db_call_t db_shell(db_sandbox_t sandbox, const char *command, const db_run_options *options);

/*
 * Runs UTF-8 Python source in the sandbox's interpreter, which keeps its state and takes one piece at a time.
 * Gives out, err, timed_out, truncated, exceeded, running, text, the error_ fields and displays.
 */
db_call_t db_run_code(db_sandbox_t sandbox, const char *source, size_t size, const db_run_options *options);

/* Kills the interpreter, and the next db_run_code starts a new one. Files and other processes stay. */
db_call_t db_restart_interpreter(db_sandbox_t sandbox);

/* Gives a variable of the interpreter a value, in the encoding of docs/c-api.md. */
db_call_t db_variable_set(db_sandbox_t sandbox, const char *name, const char *value, size_t size, const db_run_options *options);

/* Gives a variable of the interpreter in that encoding, as its only display, or else the error_ fields. */
db_call_t db_variable_get(db_sandbox_t sandbox, const char *name, const db_run_options *options);

/* Lists what runs now. Gives `processes`. */
db_call_t db_processes(db_sandbox_t sandbox);

/* Reads all of a file. Gives `data`. */
db_call_t db_file_read(db_sandbox_t sandbox, const char *path);

/* Replaces a file's contents, and makes the directories above it as needed. */
db_call_t db_file_write(db_sandbox_t sandbox, const char *path, const char *data, size_t size);

/* db_file_write, and gives the file and the new directories to a user, named as in db_run_options. */
db_call_t db_file_write_as(db_sandbox_t sandbox, const char *path, const char *data, size_t size, const char *user);

/* Gives a directory's `names`, sorted. */
db_call_t db_file_list(db_sandbox_t sandbox, const char *path);

/* Looks for a file of any kind. Gives `exists`. */
db_call_t db_file_exists(db_sandbox_t sandbox, const char *path);

/* Describes a file as stat(2) does, or as lstat(2) does unless follow is set. Gives `status`. */
db_call_t db_file_stat(db_sandbox_t sandbox, const char *path, int follow);

/* Makes one directory, with a umask of 022. The flags are DB_MKDIR_, and user is as in db_file_write_as. */
db_call_t db_file_mkdir(db_sandbox_t sandbox, const char *path, unsigned mode, unsigned flags, const char *user);

/* Moves a file or a directory as rename(2) does. */
db_call_t db_file_rename(db_sandbox_t sandbox, const char *old_path, const char *new_path);

/* Removes a file or a tree. */
db_call_t db_file_remove(db_sandbox_t sandbox, const char *path);

/* ---- Sandbox ---- */

/* Sandbox is a private set of files and the processes that work on them. */

/*
 * Starts a command in the background. The handle works whenever the process is part of the sandbox's present
 * state, even if it has ended; otherwise its calls fail with DB_EROLLED_BACK. A program of `args` that cannot be
 * executed is DB_EOS. Gives `process`, `pid`, `running`.
 */
db_call_t db_start(db_sandbox_t sandbox, const char *command, const db_run_options *options);

/* Copies a file or a tree in from the host. */
db_call_t db_file_upload(db_sandbox_t sandbox, const char *host_path, const char *path);

/* db_file_upload, and gives the copies to a user, named as in db_run_options. */
db_call_t db_file_upload_as(db_sandbox_t sandbox, const char *host_path, const char *path, const char *user);

/* Copies a file or a tree out to the host. */
db_call_t db_file_download(db_sandbox_t sandbox, const char *path, const char *host_path);

/*
 * Saves files and processes at one instant. Calls in flight go on. name may be NULL. Gives `checkpoint`,
 * `parent`, `id`, `name`, `created_ns`, `persisted`, `warm`, `fresh`.
 */
db_call_t db_checkpoint(db_sandbox_t sandbox, const char *name);

/* Goes to any checkpoint of the sandbox's store. Calls in flight end with DB_EROLLED_BACK. */
db_call_t db_rollback(db_sandbox_t sandbox, db_checkpoint_t checkpoint);

/* db_rollback for the files alone: nothing runs afterwards. It works where the processes cannot go on. */
db_call_t db_rollback_files(db_sandbox_t sandbox, db_checkpoint_t checkpoint);

/*
 * Makes `count` new sandboxes in the sandbox's present state, or none. The flags are DB_FORK_. Gives
 * `sandboxes`, `sandbox_ids`.
 */
db_call_t db_fork(db_sandbox_t sandbox, int count, unsigned flags);

/*
 * Gives the workspace's `changes` since a checkpoint, or since its start if that is 0, sorted by path, and
 * their `forms`. .git, and what git would ignore, are left out.
 */
db_call_t db_diff(db_sandbox_t sandbox, db_checkpoint_t since);

/*
 * db_diff with no say for git: only .git is left out. Where db_diff would fail with DB_ETOO_LARGE, it leaves
 * out the largest changes, and gives their `names`. Gives `changes`, `forms`, `names`.
 */
db_call_t db_raw_diff(db_sandbox_t sandbox, db_checkpoint_t since, const db_raw_diff_options *options);

/* Gives one of its limits, named by a DB_LIMIT_, or 0 if it has none. */
db_error *db_limit(db_sandbox_t sandbox, int which, int64_t *value);

/* Gives a port on the host's 127.0.0.1 that reaches a TCP port inside, until the sandbox is closed. */
db_error *db_expose(db_sandbox_t sandbox, int port, int *host_port);

/* Ends the sandbox and its calls. Its checkpoints stay usable. Closing twice is no error. */
db_call_t db_close(db_sandbox_t sandbox);

/* ---- Checkpoint ---- */

/*
 * Checkpoint is the files and the processes of a sandbox at one instant. Each has one handle, which lasts
 * until db_release or db_checkpoint_remove.
 */

/*
 * Says what is known of it now. Gives `checkpoint`, `parent`, `id`, `name`, `created_ns`, `persisted`,
 * `warm`, `fresh`.
 */
db_error *db_checkpoint_describe(db_checkpoint_t checkpoint, db_result **result);

/* db_fork in the checkpoint's state. Gives `sandboxes`, `sandbox_ids`. */
db_call_t db_checkpoint_fork(db_checkpoint_t checkpoint, int count, unsigned flags);

/* db_diff for the checkpoint's workspace. Gives `changes`, `forms`, `names`. */
db_call_t db_checkpoint_diff(db_checkpoint_t checkpoint, db_checkpoint_t since);

/* Ends once the checkpoint is safe on disk. It then outlives this program, until db_checkpoint_remove. */
db_call_t db_checkpoint_persist(db_checkpoint_t checkpoint);

/* Gives the `bytes` of memory that it holds now, or 0 if it is not warm. A shared page is split among its holders. */
db_call_t db_checkpoint_memory(db_checkpoint_t checkpoint);

/* Frees its memory. The next rollback or fork reads it from disk. */
db_call_t db_checkpoint_evict(db_checkpoint_t checkpoint);

/* Writes it to one file, for db_store_load. A failure leaves an existing file as it was. */
db_call_t db_checkpoint_save(db_checkpoint_t checkpoint, const char *host_path);

/*
 * Gives the checkpoint up. Its descendants and forks stay usable, and a persisted one stays on disk, where
 * db_checkpoint_find gets it a new handle. Releasing twice is no error.
 */
db_error *db_release(db_checkpoint_t checkpoint);

/* db_release, but takes a persisted one off the disk. After a failure the handle is still good. */
db_call_t db_checkpoint_remove(db_checkpoint_t checkpoint);

/* ---- Process ---- */

/* Process is a command that runs in the background. */

/* Waits up to timeout_ms (negative: without limit) for its end. Gives `running`, or else exit_code. */
db_call_t db_process_wait(db_process_t process, int64_t timeout_ms);

/*
 * Takes the output that has not been read, waiting up to timeout_ms if there is none and more can come. Gives
 * out, err, truncated, and `running` or else exit_code.
 */
db_call_t db_process_read(db_process_t process, int64_t timeout_ms);

/*
 * Queues bytes for its standard input, and then the end of input if close_input is set. On a terminal it
 * types them, and the end of input is Ctrl-D.
 */
db_call_t db_process_send(db_process_t process, const char *data, size_t size, int close_input);

/* Sets the size of its terminal, which sends SIGWINCH. That it has ended is no error. */
db_call_t db_process_resize(db_process_t process, int rows, int columns);

/* Signals its process group. That it has ended is no error. */
db_call_t db_process_kill(db_process_t process, int signal);

/* Frees the handle. The process runs on, and its output is dropped. */
void db_process_free(db_process_t process);

/* END DECLARATIONS */

#ifdef __cplusplus
}
#endif

#endif
