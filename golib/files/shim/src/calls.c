/* The steps that every kind of call is made of. */
#include "shim.h"

/* Makes a call whose result does not depend on the table. */
long as_asked(const struct call *call)
{
	long result;

	while ((result = guarded_call(call, header->sequence)) == STALE)
		continue;
	return result;
}

long ask_helper(long number, long a, long b, long c, long d)
{
	long answer;

	while ((answer = own_call(a, b, c, d, number)) == -EINTR)
		continue;
	return answer;
}

/* The kernel reads the mask before it refuses the operation. With no mask, it does neither. */
bool is_readable(const void *address)
{
	return own_call(-1, (long)address & -8L, 0, 8, __NR_rt_sigprocmask) == -EINVAL;
}

int id_of(bool thread)
{
	return own_call(0, 0, 0, 0, thread ? __NR_gettid : __NR_getpid);
}

/* shift is how far the operand's arguments lie after those that the rule gives. */
void find_operand(struct operand *o, const struct call *call, const struct rule *rule, int shift)
{
	const char *path = rule->path < 0 ? NULL : (const char *)call->arg[rule->path + shift];

	*o = (struct operand){
		.path = path ? path : "",
		.dir = rule->dir < 0 ? AT_FDCWD : call->arg[rule->dir + shift],
		.flags = (path ? 0 : AT_EMPTY_PATH) | (rule->follows ? 0 : AT_SYMLINK_NOFOLLOW),
		.intent = TO_CHANGE,
		.kind = rule->kind,
	};
	if (rule->flags < 0 || rule->kind == OPEN || rule->kind == RENAME)
		return;
	/* A call takes the one of these two flags that is not its default. */
	o->flags ^= call->arg[rule->flags] & (AT_SYMLINK_FOLLOW | AT_SYMLINK_NOFOLLOW) ? AT_SYMLINK_NOFOLLOW : 0;
	o->flags |= call->arg[rule->flags] & AT_EMPTY_PATH;
}

OWN_FRAME long open_path(const struct operand *o)
{
	struct open_how how = {
		.flags = O_PATH | O_CLOEXEC | (o->flags & AT_SYMLINK_NOFOLLOW ? O_NOFOLLOW : 0),
		.resolve = o->in_root ? RESOLVE_IN_ROOT : 0,
	};
	long fd;

	while ((fd = own_call(o->dir, (long)(*o->path ? o->path : "."), (long)&how, sizeof(how), __NR_openat2)) == -EAGAIN)
		continue;
	return fd;
}
