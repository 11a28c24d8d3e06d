/*
 * No checkpoint could keep a chroot, and no program in one would find the shim. But servers such as sshd call it only to
 * give up all files, with an empty directory. That much is emulated: afterwards the shim finds no path.
 */
#include "shim.h"

#define DOTS 48 /* the size of the records of "." and ".." */

static OWN_FRAME long check_empty(const char *path)
{
	char records[2 * DOTS];
	long dir = own_call((long)path, O_RDONLY | O_DIRECTORY | O_CLOEXEC, 0, 0, __NR_open);

	if (dir < 0)
		return dir;
	long size = own_call(dir, (long)records, sizeof(records), 0, __NR_getdents64);

	if (size == DOTS)
		size += own_call(dir, (long)records, sizeof(records), 0, __NR_getdents64);
	own_call(dir, 0, 0, 0, __NR_close);
	return size == DOTS ? 0 : -EPERM;
}

long chroot_call(const struct call *call, const struct rule *rule)
{
	long failure = check_empty((const char *)call->arg[rule->path]);

	if (failure)
		return failure;
	if (header->emulates ? owner_of(key_of(0), EFFECTIVE).user : own_call(0, 0, 0, 0, __NR_geteuid))
		return -EPERM;
	state->spared = own_call(0, 0, 0, 0, __NR_getppid);
	state->jailed = true;
	return 0;
}

bool is_jailed_from(const struct call *call, const struct rule *rule)
{
	const char *path = rule->path < 0 ? NULL : (const char *)call->arg[rule->path];

	if (id_of(false) == state->spared) /* the parent of a vfork shares the memory */
		state->jailed = false;
	return state->jailed && is_readable(path) && (rule->dir < 0 || (int)call->arg[rule->dir] == AT_FDCWD || *path == '/');
}
