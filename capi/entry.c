/* The entry points. A child of fork() has none of Go's threads and would hang in it, so each checks first. */
#include <string.h>

#include "_cgo_export.h"
#include "internal.h"

static db_error *forked_error(void)
{
	static const char message[] = "DeltaBox was loaded before this process was forked, and cannot work in the child: "
				      "start workers with exec or spawn, or load it only after forking";

	return dbc_error(DB_EHOST_UNSUPPORTED, 0, message, strlen(message));
}

/* In a child, a call gets no handle, and waiting for it gives the error. */
#define START(call) return dbc_forked() ? 0 : (call)
#define CHECK(call) return dbc_forked() ? forked_error() : (call)

int db_abi_version(void)
{
	return DB_ABI_VERSION;
}

db_error *db_await(db_call_t call, db_result **result)
{
	db_result *event = NULL;
	db_error *error;

	do {
		db_result_free(event);
		error = db_call_poll(call, -1, &event);
	} while (error == NULL && !event->done);
	if (result != NULL)
		*result = event;
	else
		db_result_free(event);
	return error;
}

db_error *db_call_poll(db_call_t call, int64_t timeout_ms, db_result **result)
{
	if (result != NULL)
		*result = NULL;
	CHECK(dbgoCallPoll(call, timeout_ms, result));
}

db_error *db_call_fd(db_call_t call, int *fd)
{
	CHECK(dbgoCallFd(call, fd));
}

db_error *db_call_progress(db_call_t call, int64_t *done, int64_t *total)
{
	CHECK(dbgoCallProgress(call, done, total));
}

db_error *db_call_cancel(db_call_t call)
{
	CHECK(dbgoCallCancel(call));
}

void db_call_free(db_call_t call)
{
	if (!dbc_forked())
		dbgoCallFree(call);
}

db_call_t db_store_open(const db_store_options *options)
{
	START(dbgoStoreOpen((db_store_options *)options));
}

db_call_t db_store_close(db_store_t store)
{
	START(dbgoStoreClose(store));
}

db_call_t db_store_settle(db_store_t store)
{
	START(dbgoStoreSettle(store));
}

db_error *db_store_stats(db_store_t store, db_stats *stats)
{
	CHECK(dbgoStoreStats(store, stats));
}

db_error *db_store_checkpoints(db_store_t store, db_result **result)
{
	if (result != NULL)
		*result = NULL;
	CHECK(dbgoStoreCheckpoints(store, result));
}

db_call_t db_store_gc(db_store_t store)
{
	START(dbgoStoreGC(store));
}

db_call_t db_store_usage(db_store_t store)
{
	START(dbgoStoreUsage(store));
}

db_call_t db_store_remove_damaged(db_store_t store, const char *id)
{
	START(dbgoStoreRemoveDamaged(store, (char *)id));
}

db_call_t db_store_load(db_store_t store, const char *host_path)
{
	START(dbgoStoreLoad(store, (char *)host_path));
}

db_call_t db_sandbox_open(db_store_t store, const db_sandbox_options *options)
{
	START(dbgoSandboxOpen(store, (db_sandbox_options *)options));
}

db_call_t db_close(db_sandbox_t sandbox)
{
	START(dbgoClose(sandbox));
}

db_call_t db_run(db_sandbox_t sandbox, const char *command, const db_run_options *options)
{
	START(dbgoRun(sandbox, (char *)command, (db_run_options *)options));
}

db_call_t db_shell(db_sandbox_t sandbox, const char *command, const db_run_options *options)
{
	START(dbgoShell(sandbox, (char *)command, (db_run_options *)options));
}

db_call_t db_run_code(db_sandbox_t sandbox, const char *source, size_t size, const db_run_options *options)
{
	START(dbgoRunCode(sandbox, (char *)source, size, (db_run_options *)options));
}

db_call_t db_processes(db_sandbox_t sandbox)
{
	START(dbgoProcesses(sandbox));
}

db_call_t db_start(db_sandbox_t sandbox, const char *command, const db_run_options *options)
{
	START(dbgoStart(sandbox, (char *)command, (db_run_options *)options));
}

db_call_t db_process_wait(db_process_t process, int64_t timeout_ms)
{
	START(dbgoProcessWait(process, timeout_ms));
}

db_call_t db_process_read(db_process_t process, int64_t timeout_ms)
{
	START(dbgoProcessRead(process, timeout_ms));
}

db_call_t db_process_send(db_process_t process, const char *data, size_t size, int close_input)
{
	START(dbgoProcessSend(process, (char *)data, size, close_input));
}

db_call_t db_process_kill(db_process_t process, int signal)
{
	START(dbgoProcessKill(process, signal));
}

void db_process_free(db_process_t process)
{
	if (!dbc_forked())
		dbgoProcessFree(process);
}

db_call_t db_file_read(db_sandbox_t sandbox, const char *path)
{
	START(dbgoFileRead(sandbox, (char *)path));
}

db_call_t db_file_write(db_sandbox_t sandbox, const char *path, const char *data, size_t size)
{
	START(dbgoFileWrite(sandbox, (char *)path, (char *)data, size));
}

db_call_t db_file_list(db_sandbox_t sandbox, const char *path)
{
	START(dbgoFileList(sandbox, (char *)path));
}

db_call_t db_file_exists(db_sandbox_t sandbox, const char *path)
{
	START(dbgoFileExists(sandbox, (char *)path));
}

db_call_t db_file_remove(db_sandbox_t sandbox, const char *path)
{
	START(dbgoFileRemove(sandbox, (char *)path));
}

db_call_t db_file_upload(db_sandbox_t sandbox, const char *host_path, const char *path)
{
	START(dbgoFileUpload(sandbox, (char *)host_path, (char *)path));
}

db_call_t db_file_download(db_sandbox_t sandbox, const char *path, const char *host_path)
{
	START(dbgoFileDownload(sandbox, (char *)path, (char *)host_path));
}

db_call_t db_checkpoint(db_sandbox_t sandbox, const char *name)
{
	START(dbgoCheckpoint(sandbox, (char *)name));
}

db_call_t db_rollback(db_sandbox_t sandbox, db_checkpoint_t checkpoint)
{
	START(dbgoRollback(sandbox, checkpoint));
}

db_call_t db_fork(db_sandbox_t sandbox, int count, unsigned flags)
{
	START(dbgoFork(sandbox, count, flags));
}

db_call_t db_checkpoint_fork(db_checkpoint_t checkpoint, int count, unsigned flags)
{
	START(dbgoCheckpointFork(checkpoint, count, flags));
}

db_error *db_checkpoint_describe(db_checkpoint_t checkpoint, db_result **result)
{
	if (result != NULL)
		*result = NULL;
	CHECK(dbgoCheckpointDescribe(checkpoint, result));
}

db_error *db_checkpoint_find(db_store_t store, db_sandbox_t sandbox, const char *id_or_name, db_result **result)
{
	if (result != NULL)
		*result = NULL;
	CHECK(dbgoCheckpointFind(store, sandbox, (char *)id_or_name, result));
}

db_call_t db_checkpoint_persist(db_checkpoint_t checkpoint)
{
	START(dbgoCheckpointPersist(checkpoint));
}

db_call_t db_checkpoint_memory(db_checkpoint_t checkpoint)
{
	START(dbgoCheckpointMemory(checkpoint));
}

db_call_t db_checkpoint_evict(db_checkpoint_t checkpoint)
{
	START(dbgoCheckpointEvict(checkpoint));
}

db_call_t db_checkpoint_save(db_checkpoint_t checkpoint, const char *host_path)
{
	START(dbgoCheckpointSave(checkpoint, (char *)host_path));
}

db_error *db_release(db_checkpoint_t checkpoint)
{
	CHECK(dbgoRelease(checkpoint));
}

db_call_t db_checkpoint_remove(db_checkpoint_t checkpoint)
{
	START(dbgoCheckpointRemove(checkpoint));
}

db_call_t db_diff(db_sandbox_t sandbox, db_checkpoint_t since)
{
	START(dbgoDiff(sandbox, since));
}

db_call_t db_checkpoint_diff(db_checkpoint_t checkpoint, db_checkpoint_t since)
{
	START(dbgoCheckpointDiff(checkpoint, since));
}

db_error *db_limit(db_sandbox_t sandbox, int which, int64_t *value)
{
	CHECK(dbgoLimit(sandbox, which, value));
}

db_error *db_expose(db_sandbox_t sandbox, int port, int *host_port)
{
	CHECK(dbgoExpose(sandbox, port, host_port));
}
