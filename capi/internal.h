/* What the Go half of the library needs of its C half. */
#ifndef DELTABOX_INTERNAL_H
#define DELTABOX_INTERNAL_H

#include "deltabox.h"

#pragma GCC visibility push(hidden)

/* Never NULL: without memory it gives a static error. */
db_error *dbc_error(int code, int os_errno, const char *message, size_t size);
/* These two give zeroed memory, or NULL. A block lasts as long as its result. */
db_result *dbc_result(void);
void *dbc_block(db_result *result, size_t size);

/* The absolute path of this library, or NULL. */
const char *dbc_library_path(void);
/* Gives back the open-file limit that the host had before Go started. */
void dbc_restore_file_limit(void);
/* Whether this is a child of the process that loaded the library. */
int dbc_forked(void);
/* What every function fails with there. */
db_error *dbc_forked_error(void);
/* Has a pipe closed in every later child of fork(). */
void dbc_close_in_children(int fd);

#pragma GCC visibility pop

#endif
