/* Uses the library as a C program would. It takes paths for a store, an archive and a copy, and exits with 0 if all holds. */
#include <errno.h>
#include <poll.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

#include "deltabox.h"

enum { FORKS = 4 };

_Static_assert(offsetof(db_stats, spare_misses) == 96, "a field has moved: structs grow only at the end");

#define CHECK(condition) check(condition, __LINE__, #condition)
#define OK(error) expect(error, 0, __LINE__)
#define FAILS(error, code) expect(error, code, __LINE__)
#define AWAIT(call) await(call, __LINE__)

static void check(int holds, int line, const char *what)
{
	if (!holds) {
		fprintf(stderr, "line %d: %s\n", line, what);
		exit(1);
	}
}

static void expect(db_error *error, int code, int line)
{
	check((error ? error->code : 0) == code, line, error ? error->message : "no error");
	db_error_free(error);
}

static db_result *await(db_call_t call, int line)
{
	db_result *result;

	expect(db_await(call, &result), 0, line);
	return result;
}

/* Runs code, and compares its value with want, which may be NULL. */
static void evaluate(db_sandbox_t box, const char *source, const char *want)
{
	db_result *result = AWAIT(db_run_code(box, source, strlen(source), NULL));

	check(result->error_name.data == NULL, __LINE__, result->error_traceback.data);
	check(want ? result->text.data && !strcmp(result->text.data, want) : !result->text.data, __LINE__, source);
	db_result_free(result);
}

static db_checkpoint_t checkpoint(db_sandbox_t box, const char *name)
{
	db_result *result = AWAIT(db_checkpoint(box, name));
	db_checkpoint_t taken = result->checkpoint;

	db_result_free(result);
	return taken;
}

static void *explore(void *argument)
{
	db_sandbox_t box = *(const db_sandbox_t *)argument;
	db_checkpoint_t start = checkpoint(box, NULL);

	for (int i = 0; i < 5; i++) {
		evaluate(box, "x += 1; x, open('note').read()", "(2, 'one')");
		OK(db_await(db_file_write(box, "note", "two", 3), NULL));
		OK(db_await(db_rollback(box, start), NULL));
	}
	OK(db_release(start));
	OK(db_await(db_close(box), NULL));
	return NULL;
}

static void fork_and_explore(db_sandbox_t box)
{
	db_result *forks = AWAIT(db_fork(box, FORKS, DB_FORK_RESEED));
	pthread_t threads[FORKS];

	CHECK(forks->sandbox_count == FORKS);
	for (int i = 0; i < FORKS; i++)
		CHECK(pthread_create(&threads[i], NULL, explore, (void *)&forks->sandboxes[i]) == 0);
	for (int i = 0; i < FORKS; i++)
		CHECK(pthread_join(threads[i], NULL) == 0);
	db_result_free(forks);
}

static void stream_and_cancel(db_sandbox_t box)
{
	db_run_options options = {.size = sizeof options, .stream = 1};
	db_call_t call = db_run(box, "echo early; sleep 100", &options);
	struct pollfd ready = {.events = POLLIN};
	db_result *piece;

	OK(db_call_fd(call, &ready.fd));
	while (poll(&ready, 1, -1) != 1)
		CHECK(errno == EINTR);
	OK(db_call_poll(call, 0, &piece));
	CHECK(!piece->done && !strcmp(piece->out.data, "early\n"));
	db_result_free(piece);
	OK(db_call_poll(call, 1, &piece));
	CHECK(piece == NULL);
	OK(db_call_cancel(call));
	FAILS(db_await(call, NULL), DB_ECANCELLED);
	FAILS(db_await(call, NULL), DB_ESTALE_HANDLE);
	close(ready.fd);
}

static void make_mistakes(db_sandbox_t box, db_checkpoint_t start)
{
	db_run_options unsized = {0};
	struct { db_run_options known; long unknown; } newer = {{.size = sizeof newer}, 0};
	db_error *missing = db_await(db_file_read(box, "missing"), NULL);

	CHECK(missing != NULL && missing->os_errno == ENOENT);
	FAILS(missing, DB_EOS);
	FAILS(db_await(db_rollback(start, box), NULL), DB_ESTALE_HANDLE);
	FAILS(db_await(db_checkpoint(box + 1000, NULL), NULL), DB_ESTALE_HANDLE);
	FAILS(db_release(0), DB_ESTALE_HANDLE);
	FAILS(db_await(db_run(box, NULL, NULL), NULL), DB_EINVALID_ARGUMENT);
	FAILS(db_await(db_fork(box, 0, 0), NULL), DB_EINVALID_ARGUMENT);
	FAILS(db_await(db_run(box, "true", &unsized), NULL), DB_EINVALID_ARGUMENT);
	OK(db_await(db_run(box, "true", &newer.known), NULL));
	newer.unknown = 1;
	FAILS(db_await(db_run(box, "true", &newer.known), NULL), DB_EINVALID_ARGUMENT);
}

static void use_in_a_child(db_sandbox_t box)
{
	db_result *cat = AWAIT(db_start(box, "cat", NULL));
	int status, leave[2];
	char byte;

	CHECK(pipe(leave) == 0);
	pid_t child = fork();
	if (child == 0) {
		FAILS(db_await(db_checkpoint(box, NULL), NULL), DB_EHOST_UNSUPPORTED);
		close(leave[1]);
		_exit(read(leave[0], &byte, 1) != 0);
	}
	/* The child lives on, and must not be holding cat's input open. */
	OK(db_await(db_process_send(cat->process, NULL, 0, 1), NULL));
	db_result *end = AWAIT(db_process_wait(cat->process, 30000));
	CHECK(!end->running && end->exit_code == 0);
	db_process_free(cat->process);
	db_result_free(cat);
	db_result_free(end);
	close(leave[0]);
	close(leave[1]);
	CHECK(waitpid(child, &status, 0) == child && status == 0);
}

static db_store_t open_store(const char *path)
{
	db_store_options options = {.size = sizeof options, .path = path};
	db_result *result = AWAIT(db_store_open(&options));
	db_store_t store = result->store;

	db_result_free(result);
	return store;
}

static void check_in_a_fork(db_checkpoint_t saved)
{
	db_result *forks = AWAIT(db_checkpoint_fork(saved, 1, 0));

	evaluate(forks->sandboxes[0], "x, open('note').read()", "(1, 'one')");
	OK(db_await(db_close(forks->sandboxes[0]), NULL));
	db_result_free(forks);
}

static void put_on_disk(db_checkpoint_t start, const char *archive)
{
	db_result *result;
	int64_t done, total;

	OK(db_await(db_checkpoint_persist(start), NULL));
	OK(db_await(db_checkpoint_memory(start), &result));
	CHECK(result->bytes > 0);
	db_result_free(result);
	OK(db_await(db_checkpoint_evict(start), NULL));
	OK(db_await(db_checkpoint_memory(start), &result));
	CHECK(result->bytes == 0);
	db_result_free(result);
	OK(db_checkpoint_describe(start, &result));
	CHECK(result->persisted && !result->warm && result->created_ns > 0);
	db_result_free(result);
	check_in_a_fork(start);

	db_call_t saving = db_checkpoint_save(start, archive);
	OK(db_call_progress(saving, &done, &total));
	CHECK(done >= 0 && (total == 0 || done <= total));
	FAILS(db_call_progress(saving, NULL, NULL), DB_EINVALID_ARGUMENT);
	OK(db_await(saving, NULL));
	FAILS(db_await(db_checkpoint_save(start, NULL), NULL), DB_EINVALID_ARGUMENT);
}

/* "start" was persisted and saved, and then released. */
static void take_from_disk(db_store_t store, const char *archive)
{
	db_result *found, *result;

	OK(db_checkpoint_find(store, 0, "start", &found));
	check_in_a_fork(found->checkpoint);
	result = AWAIT(db_store_usage(store));
	CHECK(result->size_count == 1 && result->damaged_count == 0 && !strcmp(result->sizes[0].id.data, found->id.data));
	CHECK(result->sizes[0].own_bytes > 0 && result->sizes[0].own_bytes <= result->sizes[0].bytes);
	db_result_free(result);

	OK(db_await(db_checkpoint_remove(found->checkpoint), NULL));
	OK(db_await(db_checkpoint_remove(found->checkpoint), NULL));
	FAILS(db_await(db_checkpoint_remove(0), NULL), DB_ESTALE_HANDLE);
	FAILS(db_checkpoint_find(store, 0, "start", &result), DB_ECHECKPOINT_NOT_FOUND);
	OK(db_await(db_store_gc(store), NULL));

	result = AWAIT(db_store_load(store, archive));
	CHECK(!strcmp(result->id.data, found->id.data) && !result->persisted);
	check_in_a_fork(result->checkpoint);
	db_result_free(result);
	db_result_free(found);
}

/* The sandbox has made the file "note" since its start. */
static void patch_and_apply(db_sandbox_t box, const char *directory)
{
	db_result *diff = AWAIT(db_diff(box, 0));
	db_result *patch = AWAIT(db_patch(diff->changes, diff->change_count));
	db_change escape = {.path = {"../note", 7}, .new_mode = DB_FILE_MODE};

	CHECK(strstr(patch->data.data, "+++ b/note\n@@ -0,0 +1 @@\n+one\n") != NULL);
	CHECK(mkdir(directory, 0700) == 0);
	OK(db_await(db_apply(diff->changes, diff->change_count, directory), NULL));
	FAILS(db_await(db_apply(diff->changes, diff->change_count, directory), NULL), DB_ECONFLICT);
	FAILS(db_await(db_apply(&escape, 1, directory), NULL), DB_EINVALID_ARGUMENT);
	db_result_free(patch);
	db_result_free(diff);
}

static void read_the_log(db_store_t store)
{
	db_result *log, *opened;
	int found = 0;

	OK(db_log_read(DB_LOG_DEBUG, &log));
	db_result_free(log);
	opened = AWAIT(db_sandbox_open(store, NULL));
	OK(db_await(db_close(opened->sandboxes[0]), NULL));
	OK(db_log_read(DB_LOG_WARNING, &log));
	for (const db_log_record *r = log->records; r < log->records + log->record_count; r++)
		found |= r->sandbox_id.data && !strcmp(r->sandbox_id.data, opened->sandbox_ids[0].data) && r->took_ns > 0;
	CHECK(found);
	db_result_free(opened);
	db_result_free(log);
}

int main(int argc, char **argv)
{
	CHECK(argc == 4 && db_abi_version() == DB_ABI_VERSION);
	db_store_t store = open_store(argv[1]);

	struct rlimit files;
	CHECK(getrlimit(RLIMIT_NOFILE, &files) == 0 && files.rlim_cur == 500); /* as the test set it */

	db_result *result = AWAIT(db_sandbox_open(store, NULL));
	db_sandbox_t box = result->sandboxes[0];
	db_result_free(result);

	evaluate(box, "x = 1", NULL);
	OK(db_await(db_file_write(box, "note", "one", 3), NULL));
	db_checkpoint_t start = checkpoint(box, "start");
	evaluate(box, "x = 5; import os; os.remove('note')", NULL);
	OK(db_checkpoint_find(store, box, "start", &result));
	CHECK(result->checkpoint == start && result->parent == 0);
	db_result_free(result);
	OK(db_await(db_rollback(box, start), NULL));

	patch_and_apply(box, argv[3]);
	read_the_log(store);
	fork_and_explore(box);
	stream_and_cancel(box);
	make_mistakes(box, start);
	use_in_a_child(box);
	evaluate(box, "x, open('note').read()", "(1, 'one')");

	put_on_disk(start, argv[2]);
	db_call_free(db_checkpoint_fork(start, FORKS, 0));
	OK(db_release(start));
	FAILS(db_await(db_rollback(box, start), NULL), DB_ECHECKPOINT_NOT_FOUND);
	OK(db_await(db_close(box), NULL));
	FAILS(db_await(db_run(box, "true", NULL), NULL), DB_ESANDBOX_CLOSED);

	db_stats stats = {.size = sizeof stats};
	OK(db_await(db_store_settle(store), NULL));
	OK(db_store_stats(store, &stats));
	CHECK(stats.sandboxes == 0 && stats.checkpoints == 0 && stats.spares == 0);
	CHECK(stats.evictions > 0 && stats.cold_restores > 0 && stats.warm == 0 && stats.memory_budget > 0);
	OK(db_await(db_store_close(store), NULL));
	FAILS(db_store_stats(store, &stats), DB_ESTALE_HANDLE);

	store = open_store(argv[1]);
	take_from_disk(store, argv[2]);
	OK(db_await(db_store_close(store), NULL));
	return 0;
}
