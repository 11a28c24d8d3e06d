/* Code generated from golib/api by `make generate`. DO NOT EDIT. */
#include "_cgo_export.h"
#include "internal.h"

db_call_t db_store_open(const db_store_options *options)
{
	return dbc_forked() ? 0 : dbgoLibraryOpenStore((db_store_options *)options);
}

db_error *db_store_default(db_result **result)
{
	if (result != NULL)
		*result = NULL;
	return dbc_forked() ? dbc_forked_error() : dbgoLibraryDefaultStore(result);
}

db_call_t db_probe(const db_store_options *options)
{
	return dbc_forked() ? 0 : dbgoLibraryProbe((db_store_options *)options);
}

db_call_t db_store_survey(const char *path)
{
	return dbc_forked() ? 0 : dbgoLibrarySurvey((char *)path);
}

db_call_t db_git_patch(const db_change *changes, size_t change_count, const db_form *forms, size_t form_count)
{
	return dbc_forked() ? 0 : dbgoLibraryGitPatch((db_change *)changes, change_count, (db_form *)forms, form_count);
}

db_call_t db_renames(const db_change *changes, size_t change_count, const db_form *forms, size_t form_count)
{
	return dbc_forked() ? 0 : dbgoLibraryRenames((db_change *)changes, change_count, (db_form *)forms, form_count);
}

db_call_t db_patch(const db_change *changes, size_t change_count)
{
	return dbc_forked() ? 0 : dbgoLibraryPatch((db_change *)changes, change_count);
}

db_call_t db_apply(const db_change *changes, size_t change_count, const char *host_path)
{
	return dbc_forked() ? 0 : dbgoLibraryApply((db_change *)changes, change_count, (char *)host_path);
}

db_error *db_log_read(int level, db_result **result)
{
	if (result != NULL)
		*result = NULL;
	return dbc_forked() ? dbc_forked_error() : dbgoLibraryReadLog(level, result);
}

db_call_t db_store_close(db_store_t store)
{
	return dbc_forked() ? 0 : dbgoStoreClose(store);
}

db_call_t db_store_settle(db_store_t store)
{
	return dbc_forked() ? 0 : dbgoStoreSettle(store);
}

db_error *db_store_stats(db_store_t store, db_stats *stats)
{
	return dbc_forked() ? dbc_forked_error() : dbgoStoreStats(store, stats);
}

db_call_t db_sandbox_open(db_store_t store, const db_sandbox_options *options)
{
	return dbc_forked() ? 0 : dbgoStoreOpenSandbox(store, (db_sandbox_options *)options);
}

db_error *db_store_checkpoints(db_store_t store, db_result **result)
{
	if (result != NULL)
		*result = NULL;
	return dbc_forked() ? dbc_forked_error() : dbgoStoreCheckpoints(store, result);
}

db_error *db_checkpoint_find(db_store_t store, db_sandbox_t sandbox, const char *id_or_name, db_result **result)
{
	if (result != NULL)
		*result = NULL;
	return dbc_forked() ? dbc_forked_error() : dbgoStoreFind(store, sandbox, (char *)id_or_name, result);
}

db_call_t db_store_load(db_store_t store, const char *host_path)
{
	return dbc_forked() ? 0 : dbgoStoreLoad(store, (char *)host_path);
}

db_call_t db_store_gc(db_store_t store)
{
	return dbc_forked() ? 0 : dbgoStoreGC(store);
}

db_call_t db_store_usage(db_store_t store)
{
	return dbc_forked() ? 0 : dbgoStoreUsage(store);
}

db_call_t db_store_remove_damaged(db_store_t store, const char *id)
{
	return dbc_forked() ? 0 : dbgoStoreRemoveDamaged(store, (char *)id);
}

db_call_t db_store_images(db_store_t store)
{
	return dbc_forked() ? 0 : dbgoStoreImages(store);
}

db_call_t db_image_pull(db_store_t store, const char *source)
{
	return dbc_forked() ? 0 : dbgoStorePullImage(store, (char *)source);
}

db_call_t db_image_resolve(db_store_t store, const char *id_or_source)
{
	return dbc_forked() ? 0 : dbgoStoreResolveImage(store, (char *)id_or_source);
}

db_call_t db_image_build(db_store_t store, const db_build_options *options)
{
	return dbc_forked() ? 0 : dbgoStoreBuildImage(store, (db_build_options *)options);
}

db_call_t db_build_cache_clear(db_store_t store)
{
	return dbc_forked() ? 0 : dbgoStoreClearBuildCache(store);
}

db_call_t db_image_save(db_store_t store, const char *id_or_source, const char *host_path)
{
	return dbc_forked() ? 0 : dbgoStoreSaveImage(store, (char *)id_or_source, (char *)host_path);
}

db_call_t db_image_remove(db_store_t store, const char *id_or_source)
{
	return dbc_forked() ? 0 : dbgoStoreRemoveImage(store, (char *)id_or_source);
}

db_call_t db_microvm_kernel(db_store_t store, const char *host_path)
{
	return dbc_forked() ? 0 : dbgoStoreInstallKernel(store, (char *)host_path);
}

db_call_t db_microvm_base(db_store_t store, const db_base_options *options)
{
	return dbc_forked() ? 0 : dbgoStoreBuildBase(store, (db_base_options *)options);
}

db_call_t db_run(db_sandbox_t sandbox, const char *command, const db_run_options *options)
{
	return dbc_forked() ? 0 : dbgoWorkloadRun(sandbox, (char *)command, (db_run_options *)options);
}

db_call_t db_shell(db_sandbox_t sandbox, const char *command, const db_run_options *options)
{
	return dbc_forked() ? 0 : dbgoWorkloadShell(sandbox, (char *)command, (db_run_options *)options);
}

db_call_t db_run_code(db_sandbox_t sandbox, const char *source, size_t size, const db_run_options *options)
{
	return dbc_forked() ? 0 : dbgoWorkloadRunCode(sandbox, (char *)source, size, (db_run_options *)options);
}

db_call_t db_restart_interpreter(db_sandbox_t sandbox)
{
	return dbc_forked() ? 0 : dbgoWorkloadRestartInterpreter(sandbox);
}

db_call_t db_variable_set(db_sandbox_t sandbox, const char *name, const char *value, size_t size, const db_run_options *options)
{
	return dbc_forked() ? 0 : dbgoWorkloadSetVariable(sandbox, (char *)name, (char *)value, size, (db_run_options *)options);
}

db_call_t db_variable_get(db_sandbox_t sandbox, const char *name, const db_run_options *options)
{
	return dbc_forked() ? 0 : dbgoWorkloadGetVariable(sandbox, (char *)name, (db_run_options *)options);
}

db_call_t db_processes(db_sandbox_t sandbox)
{
	return dbc_forked() ? 0 : dbgoWorkloadProcesses(sandbox);
}

db_call_t db_file_read(db_sandbox_t sandbox, const char *path)
{
	return dbc_forked() ? 0 : dbgoWorkloadReadFile(sandbox, (char *)path);
}

db_call_t db_file_write(db_sandbox_t sandbox, const char *path, const char *data, size_t size)
{
	return dbc_forked() ? 0 : dbgoWorkloadWriteFile(sandbox, (char *)path, (char *)data, size);
}

db_call_t db_file_write_as(db_sandbox_t sandbox, const char *path, const char *data, size_t size, const char *user)
{
	return dbc_forked() ? 0 : dbgoWorkloadWriteFileAs(sandbox, (char *)path, (char *)data, size, (char *)user);
}

db_call_t db_file_list(db_sandbox_t sandbox, const char *path)
{
	return dbc_forked() ? 0 : dbgoWorkloadListFiles(sandbox, (char *)path);
}

db_call_t db_file_exists(db_sandbox_t sandbox, const char *path)
{
	return dbc_forked() ? 0 : dbgoWorkloadFileExists(sandbox, (char *)path);
}

db_call_t db_file_stat(db_sandbox_t sandbox, const char *path, int follow)
{
	return dbc_forked() ? 0 : dbgoWorkloadStatFile(sandbox, (char *)path, follow);
}

db_call_t db_file_mkdir(db_sandbox_t sandbox, const char *path, unsigned mode, unsigned flags, const char *user)
{
	return dbc_forked() ? 0 : dbgoWorkloadMakeDirectory(sandbox, (char *)path, mode, flags, (char *)user);
}

db_call_t db_file_rename(db_sandbox_t sandbox, const char *old_path, const char *new_path)
{
	return dbc_forked() ? 0 : dbgoWorkloadRenameFile(sandbox, (char *)old_path, (char *)new_path);
}

db_call_t db_file_remove(db_sandbox_t sandbox, const char *path)
{
	return dbc_forked() ? 0 : dbgoWorkloadRemoveFile(sandbox, (char *)path);
}

db_call_t db_start(db_sandbox_t sandbox, const char *command, const db_run_options *options)
{
	return dbc_forked() ? 0 : dbgoSandboxStart(sandbox, (char *)command, (db_run_options *)options);
}

db_call_t db_file_upload(db_sandbox_t sandbox, const char *host_path, const char *path)
{
	return dbc_forked() ? 0 : dbgoSandboxUpload(sandbox, (char *)host_path, (char *)path);
}

db_call_t db_file_upload_as(db_sandbox_t sandbox, const char *host_path, const char *path, const char *user)
{
	return dbc_forked() ? 0 : dbgoSandboxUploadAs(sandbox, (char *)host_path, (char *)path, (char *)user);
}

db_call_t db_file_download(db_sandbox_t sandbox, const char *path, const char *host_path)
{
	return dbc_forked() ? 0 : dbgoSandboxDownload(sandbox, (char *)path, (char *)host_path);
}

db_call_t db_checkpoint(db_sandbox_t sandbox, const char *name)
{
	return dbc_forked() ? 0 : dbgoSandboxCheckpoint(sandbox, (char *)name);
}

db_call_t db_rollback(db_sandbox_t sandbox, db_checkpoint_t checkpoint)
{
	return dbc_forked() ? 0 : dbgoSandboxRollback(sandbox, checkpoint);
}

db_call_t db_rollback_files(db_sandbox_t sandbox, db_checkpoint_t checkpoint)
{
	return dbc_forked() ? 0 : dbgoSandboxRollbackFiles(sandbox, checkpoint);
}

db_call_t db_fork(db_sandbox_t sandbox, int count, unsigned flags)
{
	return dbc_forked() ? 0 : dbgoSandboxFork(sandbox, count, flags);
}

db_call_t db_diff(db_sandbox_t sandbox, db_checkpoint_t since)
{
	return dbc_forked() ? 0 : dbgoSandboxDiff(sandbox, since);
}

db_call_t db_raw_diff(db_sandbox_t sandbox, db_checkpoint_t since, const db_raw_diff_options *options)
{
	return dbc_forked() ? 0 : dbgoSandboxRawDiff(sandbox, since, (db_raw_diff_options *)options);
}

db_error *db_limit(db_sandbox_t sandbox, int which, int64_t *value)
{
	return dbc_forked() ? dbc_forked_error() : dbgoSandboxLimit(sandbox, which, value);
}

db_error *db_expose(db_sandbox_t sandbox, int port, int *host_port)
{
	return dbc_forked() ? dbc_forked_error() : dbgoSandboxExpose(sandbox, port, host_port);
}

db_call_t db_close(db_sandbox_t sandbox)
{
	return dbc_forked() ? 0 : dbgoSandboxClose(sandbox);
}

db_error *db_checkpoint_describe(db_checkpoint_t checkpoint, db_result **result)
{
	if (result != NULL)
		*result = NULL;
	return dbc_forked() ? dbc_forked_error() : dbgoCheckpointDescribe(checkpoint, result);
}

db_call_t db_checkpoint_fork(db_checkpoint_t checkpoint, int count, unsigned flags)
{
	return dbc_forked() ? 0 : dbgoCheckpointFork(checkpoint, count, flags);
}

db_call_t db_checkpoint_diff(db_checkpoint_t checkpoint, db_checkpoint_t since)
{
	return dbc_forked() ? 0 : dbgoCheckpointDiff(checkpoint, since);
}

db_call_t db_checkpoint_persist(db_checkpoint_t checkpoint)
{
	return dbc_forked() ? 0 : dbgoCheckpointPersist(checkpoint);
}

db_call_t db_checkpoint_memory(db_checkpoint_t checkpoint)
{
	return dbc_forked() ? 0 : dbgoCheckpointMemory(checkpoint);
}

db_call_t db_checkpoint_evict(db_checkpoint_t checkpoint)
{
	return dbc_forked() ? 0 : dbgoCheckpointEvict(checkpoint);
}

db_call_t db_checkpoint_save(db_checkpoint_t checkpoint, const char *host_path)
{
	return dbc_forked() ? 0 : dbgoCheckpointSave(checkpoint, (char *)host_path);
}

db_error *db_release(db_checkpoint_t checkpoint)
{
	return dbc_forked() ? dbc_forked_error() : dbgoCheckpointRelease(checkpoint);
}

db_call_t db_checkpoint_remove(db_checkpoint_t checkpoint)
{
	return dbc_forked() ? 0 : dbgoCheckpointRemove(checkpoint);
}

db_call_t db_process_wait(db_process_t process, int64_t timeout_ms)
{
	return dbc_forked() ? 0 : dbgoProcessWait(process, timeout_ms);
}

db_call_t db_process_read(db_process_t process, int64_t timeout_ms)
{
	return dbc_forked() ? 0 : dbgoProcessRead(process, timeout_ms);
}

db_call_t db_process_send(db_process_t process, const char *data, size_t size, int close_input)
{
	return dbc_forked() ? 0 : dbgoProcessSend(process, (char *)data, size, close_input);
}

db_call_t db_process_resize(db_process_t process, int rows, int columns)
{
	return dbc_forked() ? 0 : dbgoProcessResize(process, rows, columns);
}

db_call_t db_process_kill(db_process_t process, int signal)
{
	return dbc_forked() ? 0 : dbgoProcessKill(process, signal);
}

void db_process_free(db_process_t process)
{
	if (!dbc_forked())
		dbgoProcessFree(process);
}
