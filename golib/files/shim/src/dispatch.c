/* Chooses the calls that the shim makes itself. It must take every call that the seccomp filter would stop. */
#include "shim.h"

bool dispatch(struct call *call)
{
	if ((__u32)call->number >= CALLS)
		return false;
	const struct rule *rule = (const struct rule *)RULES + (__u32)call->number;

	switch (rule->kind) {
	case NATIVE:
		return false;
	case STAT:
	case STATX:
		call->number = stat_call(call, rule);
		return true;
	case LIST:
		call->number = list_call(call);
		return true;
	case REWIND:
		return rewind_stat_file(call, rule);
	case CPU:
		return cpu_call(call);
	case OPEN:
		if (!(call->arg[rule->flags] & (O_ACCMODE | O_TRUNC)))
			return open_stat_file(call, rule);
		__attribute__((fallthrough));
	default:
		call->number = change_call(call, rule);
		return true;
	}
}
