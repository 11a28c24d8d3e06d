/* The entry points for calls. A child of fork() has none of Go's threads and would hang in it, so each checks first. */
#include <string.h>

#include "_cgo_export.h"
#include "internal.h"

db_error *dbc_forked_error(void)
{
	static const char message[] = "DeltaBox was loaded before this process was forked, and cannot work in the child: "
				      "start workers with exec or spawn, or load it only after forking";

	return dbc_error(DB_EHOST_UNSUPPORTED, 0, message, strlen(message));
}

/* In a child, a call gets no handle, and waiting for it gives the error. */
#define CHECK(call) return dbc_forked() ? dbc_forked_error() : (call)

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
