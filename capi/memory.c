/* Errors and results live in C's heap, so that freeing them never enters Go. */
#include <errno.h>
#include <stdlib.h>
#include <string.h>

#include "internal.h"

struct block {
	struct block *next;
	max_align_t payload[];
};

struct owned_result {
	db_result result;
	struct block *blocks;
};

static db_error out_of_memory = {DB_ELIMIT_EXCEEDED, ENOMEM, "out of memory"};

db_error *dbc_error(int code, int os_errno, const char *message, size_t size)
{
	db_error *error = calloc(1, sizeof *error + size + 1);

	if (error == NULL)
		return &out_of_memory;
	error->code = code;
	error->os_errno = os_errno;
	error->message = (const char *)(error + 1);
	if (size > 0)
		memcpy(error + 1, message, size);
	return error;
}

void db_error_free(db_error *error)
{
	if (error != &out_of_memory)
		free(error);
}

db_result *dbc_result(void)
{
	return calloc(1, sizeof(struct owned_result));
}

void *dbc_block(db_result *result, size_t size)
{
	struct owned_result *owner = (struct owned_result *)result;
	struct block *block = calloc(1, sizeof *block + size);

	if (block == NULL)
		return NULL;
	block->next = owner->blocks;
	owner->blocks = block;
	return block->payload;
}

void db_result_free(db_result *result)
{
	struct owned_result *owner = (struct owned_result *)result;

	while (owner != NULL && owner->blocks != NULL) {
		struct block *block = owner->blocks;

		owner->blocks = block->next;
		free(block);
	}
	free(owner);
}
