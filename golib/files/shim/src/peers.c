/* Where processes learn each other's emulated ids: from Unix sockets and System V objects. */
#include <linux/ipc.h>

#include "shim.h"

#define SOL_SOCKET 1
#define SO_PASSCRED 16
#define SCM_CREDENTIALS 2

struct credentials {
	int pid;
	struct owner owner;
};

struct message {
	long unused[4];
	char *control;
	__u64 control_size;
};

struct control {
	__u64 size;
	int level, type;
	struct credentials credentials;
};

OWN_FRAME long bind_call(const struct call *call)
{
	struct address_path path;
	long result = as_asked(call);

	if (result < 0 || !copy_path(&path, (const struct address *)call->arg[1], call->arg[2]))
		return result;
	struct operand o = { .path = path.text, .dir = AT_FDCWD, .flags = AT_SYMLINK_NOFOLLOW };

	if (needs_claim(&o, false))
		ask_about(&o, TO_CLAIM, 0, 0);
	return result;
}

/* The kernel remembers only which process it was. One that has gone most likely had the ids of whoever asks. */
static void correct_credentials(struct credentials *c, int which)
{
	if (c->pid > 0) {
		long key = key_of(c->pid);

		c->owner = owner_of(key < 0 ? key_of(0) : key, which);
	}
}

OWN_FRAME long peer_call(const struct call *call)
{
	long result = as_asked(call);

	if (result == 0 && (int)call->arg[1] == SOL_SOCKET && *(__u32 *)call->arg[4] >= sizeof(struct credentials))
		correct_credentials((struct credentials *)call->arg[3], EFFECTIVE);
	return result;
}

static struct credentials *credentials_in(const struct message *message)
{
	const __u64 whole = offsetof(struct control, credentials) + sizeof(struct credentials);

	if (!is_readable(&message->control) || !is_readable(&message->control_size))
		return NULL;
	for (__u64 at = 0; at < message->control_size && message->control_size - at >= whole;) {
		struct control *c = (struct control *)(message->control + at);

		if (!is_readable(c) || !is_readable(&c->credentials.owner.group) || !c->size || c->size > message->control_size)
			break;
		if (c->level == SOL_SOCKET && c->type == SCM_CREDENTIALS && c->size == whole)
			return &c->credentials;
		at += (c->size + 7) & -8L;
	}
	return NULL;
}

/* The kernel would refuse ids that it has no number for. The receiver looks the sender up. */
OWN_FRAME bool send_call(struct call *call)
{
	struct credentials *c = key_of(0) ? credentials_in((const struct message *)call->arg[1]) : NULL;

	if (!c || !(c->owner.user || c->owner.group))
		return false;
	struct owner claimed = c->owner;

	c->owner = (struct owner){ 0, 0 };
	call->number = as_asked(call);
	c->owner = claimed;
	return true;
}

OWN_FRAME bool receive_call(struct call *call)
{
	int passes = 0, size = sizeof(passes);

	if (wide_call(call->arg[0], SOL_SOCKET, SO_PASSCRED, (long)&passes, (long)&size, 0, __NR_getsockopt) < 0 || !passes)
		return false;
	call->number = as_asked(call);
	struct credentials *c = call->number < 0 ? NULL : credentials_in((const struct message *)call->arg[1]);

	if (c)
		correct_credentials(c, REAL);
	return true;
}

/* shim.IPCOwnerCall's operations. */
enum { IPC_MADE, IPC_GIVEN, IPC_SHOWN };

/* The rule has the position of the flags, and the class. */
OWN_FRAME long ipc_get_call(const struct call *call, const struct rule *rule)
{
	bool is_new = key_of(0) && ((int)call->arg[0] == IPC_PRIVATE || own_call(call->arg[0], 0, 0, 0, call->number) == -ENOENT);
	long id = as_asked(call);

	if (id >= 0 && is_new)
		ask_helper(IPC_OWNER_CALL, IPC_MADE, rule->out, id, 0);
	return id;
}

/* The rule has the position of the command, which the buffer follows, and the class. */
OWN_FRAME long ipc_control_call(const struct call *call, const struct rule *rule)
{
	/* SHM_STAT and SHM_STAT_ANY, and the like for semaphores and messages. These give the id. */
	static const __u8 by_index[3][2] = { { 13, 15 }, { 18, 20 }, { 11, 13 } };
	int command = call->arg[rule->flags];
	struct owner *owner = (struct owner *)(call->arg[rule->flags + 1] + sizeof(__kernel_key_t)), given = { 0, 0 };

	if (command == IPC_SET && is_readable(owner) && is_readable(&owner->group)) {
		given = *owner;
		if (given.user == -1U || given.group == -1U)
			return -EINVAL;
		if (given.user || given.group)
			*owner = (struct owner){ 0, 0 };
	}
	long result = as_asked(call);

	if (given.user || given.group)
		*owner = given;
	if (result < 0)
		return result;
	if (command == IPC_SET)
		ask_helper(IPC_OWNER_CALL, IPC_GIVEN, rule->out, (int)call->arg[0], (long)owner);
	else if (command == IPC_STAT || command == by_index[rule->out][0] || command == by_index[rule->out][1])
		ask_helper(IPC_OWNER_CALL, IPC_SHOWN, rule->out, command == IPC_STAT ? (int)call->arg[0] : result, (long)owner);
	return result;
}
