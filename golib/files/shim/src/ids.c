/* The calls that read and change emulated credentials. Package creds keeps those, and describes the keys. */
#include <linux/resource.h>

#include "shim.h"

#define KEY_SHIFT 62
#define PLAIN (1L << 61)
#define ID_BITS 18
#define HASH_BITS 25

/* The helper's answer for a call that the kernel should make. */
#define AS_IT_IS 0x20000
#define PR_GET_SECUREBITS 27

/* Gives zero for a root with nothing emulated, and an error for a process that has gone. */
long key_of(int pid)
{
	struct rlimit64 limit;
	long failure = pid ? own_call(pid, RLIMIT_LOCKS, 0, (long)&limit, __NR_prlimit64) :
			     own_call(RLIMIT_LOCKS, (long)&limit, 0, 0, __NR_getrlimit);

	if (failure)
		return failure;
	return limit.rlim_cur >> KEY_SHIFT == 1 ? limit.rlim_cur : 0;
}

/* Takes REAL, EFFECTIVE, SAVED or FILES. */
OWN_FRAME struct owner owner_of(long key, int which)
{
	const long mask = (1 << ID_BITS) - 1;
	struct ids ids;

	if (key > 0 && key & PLAIN)
		return (struct owner){ key >> (HASH_BITS + ID_BITS) & mask, key >> HASH_BITS & mask };
	if (key <= 0 || ask_helper(IDS_CALL, key, (long)&ids, 0, 0) < 0)
		return (struct owner){ 0, 0 };
	return (struct owner){ ids.user[which], ids.group[which] };
}

/* The rule says whether groups are meant, and for one id, which. */
OWN_FRAME long ids_call(const struct call *call, const struct rule *rule)
{
	long result = as_asked(call), key = key_of(0);

	if (result < 0 || !key)
		return result;
	for (int which = REAL; which <= SAVED; which++) {
		struct owner owner = owner_of(key, rule->kind == GET_ID ? rule->out : which);
		__u32 id = rule->follows ? owner.group : owner.user;

		if (rule->kind == GET_ID)
			return id;
		*(__u32 *)call->arg[which] = id;
	}
	return result;
}

/* Whether the kernel's answer is right for a root with nothing emulated. */
static bool is_native_for_root(const struct call *call)
{
	switch (call->number) {
	case __NR_capget:
	case __NR_capset:
	case __NR_getrlimit:
		return true;
	case __NR_prlimit64:
		return !call->arg[2];
	}
	return false;
}

OWN_FRAME bool credentials_call(struct call *call, const struct rule *rule)
{
	long result = AS_IT_IS;

	if (rule->kind == LIMIT && (int)call->arg[rule->flags] != rule->out)
		return false;
	if (key_of(0) || (call->number != __NR_getgroups && !is_native_for_root(call))) {
		long secure_bits = own_call(PR_GET_SECUREBITS, 0, 0, 0, __NR_prctl);

		result = ask_helper(CREDENTIALS_CALL, (long)call, secure_bits, id_of(false), id_of(true));
	} else if (call->number == __NR_getgroups) {
		result = (int)call->arg[0] < 0 ? -EINVAL : 0; /* the real ones are the host's */
	}
	call->number = result == AS_IT_IS ? as_asked(call) : result;
	return true;
}
