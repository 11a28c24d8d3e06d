/*
 * A read-only mount does not stop a process from connecting to a socket or writing to a FIFO. Such mounts show the host's
 * files, and the host may make either at any time, so the shim refuses them.
 */
#include <asm/statfs.h>

#include "shim.h"

#define ST_RDONLY 1
#define MOST_MESSAGES 1024 /* the kernel ignores the rest */

/* The start of a struct msghdr, with the size of a struct mmsghdr. */
struct addressed {
	const struct address *address;
	int size;
	long unused[6];
};

static OWN_FRAME bool is_read_only(long file, long number)
{
	struct statfs mount;

	return own_call(file, (long)&mount, 0, 0, number) == 0 && mount.f_flags & ST_RDONLY;
}

bool is_hosts(const struct operand *o)
{
	if (!o->in_root && (o->dir == AT_FDCWD || *o->path == '/'))
		return is_read_only((long)o->path, __NR_statfs);
	long fd = open_path(o);
	bool found = is_read_only(fd, __NR_fstatfs);

	own_call(fd, 0, 0, 0, __NR_close);
	return found;
}

bool copy_path(struct address_path *copy, const struct address *address, int size)
{
	long length = size - (long)sizeof(address->family);

	if (length <= 0 || size > (int)sizeof(*address) || !is_readable(address))
		return false;
	/* Only the first byte is known to be readable. */
	if (*(const __u8 *)address != AF_UNIX || !is_readable(&address->path[length - 1]) || !*address->path)
		return false;
	for (copy->text[length] = 0; length--;)
		((volatile char *)copy->text)[length] = address->path[length];
	return true;
}

static OWN_FRAME bool leads_to_host(const struct address *address, int size)
{
	struct address_path path;

	return address && copy_path(&path, address, size) && is_read_only((long)path.text, __NR_statfs);
}

/* The rule has the position of the address, which its size follows, or else that of the number of messages. */
bool addresses_host(const struct call *call, const struct rule *rule)
{
	if (rule->out > 0)
		return leads_to_host((const struct address *)call->arg[rule->out], call->arg[rule->out + 1]);
	const struct addressed *message = (const struct addressed *)call->arg[1];
	__u32 count = rule->flags < 0 ? 1 : call->arg[rule->flags];

	for (__u32 i = 0; i < count && i < MOST_MESSAGES && is_readable(message) && is_readable(&message->size); i++, message++)
		if (leads_to_host(message->address, message->size))
			return true;
	return false;
}
