/* Chooses the calls that the shim makes itself. It must take every call that the seccomp filter would stop. */
#include "shim.h"

static bool answer(struct call *call, long result)
{
	call->number = result;
	return true;
}

bool dispatch(struct call *call)
{
	if ((__u32)call->number >= CALLS)
		return false;
	const struct rule *rule = (const struct rule *)RULES + (__u32)call->number;

	if (rule->kind == NATIVE)
		return false;
	if (state->jailed && is_jailed_from(call, rule))
		return answer(call, -ENOENT);
	if (rule->kind >= CREATE && !header->emulates)
		return false;

	switch (rule->kind) {
	case STAT:
	case STATX:
		return answer(call, stat_call(call, rule));
	case LIST:
		return answer(call, list_call(call));
	case REWIND:
		return rewind_stat_file(call, rule);
	case CPU:
		return cpu_call(call);
	case CHROOT:
		return answer(call, chroot_call(call, rule));
	case EXECUTE:
		return false;
	case ADDRESS:
	case SEND:
		if (addresses_host(call, rule))
			return answer(call, -ECONNREFUSED);
		return rule->kind == SEND && header->emulates && send_call(call);
	case BIND:
		return answer(call, bind_call(call));
	case LIST_ATTRIBUTES:
		return answer(call, list_attributes(call, rule));
	case GET_ID:
	case GET_IDS:
		return answer(call, ids_call(call, rule));
	case CREDENTIALS:
	case LIMIT:
		return credentials_call(call, rule);
	case PEER:
		return (int)call->arg[rule->flags] == rule->out && answer(call, peer_call(call));
	case RECEIVE:
		return receive_call(call);
	case IPC_GET:
		return answer(call, ipc_get_call(call, rule));
	case IPC_CONTROL:
		return answer(call, ipc_control_call(call, rule));
	case OPEN:
		if (!(call->arg[rule->flags] & (O_ACCMODE | O_TRUNC | O_CREAT)))
			return open_stat_file(call, rule);
		__attribute__((fallthrough));
	default:
		return answer(call, change_call(call, rule));
	}
}
