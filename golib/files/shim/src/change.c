/* The calls that change a file. One of a lower layer goes to the helper first, which copies it up. */
#include "shim.h"

/* The helper's answer if it must see the file again after the call. */
#define LATER 1
#define RENAME_NOREPLACE 1
#define RENAME_EXCHANGE 2

/* A file that a call names. */
struct operand {
	const char *path;
	__s64 asked; /* when the mount was made on which the helper has seen it */
	__u64 number; /* as it shows, if it has several names */
	__u32 device; /* the kernel's */
	int dir;
	__u16 flags; /* as fstatat takes them */
	__u8 intent;
	bool later : 1;
	bool in_root : 1; /* as with RESOLVE_IN_ROOT */
};

static OWN_FRAME long open_path(const struct operand *o)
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

static long ask(const struct operand *o, enum intent intent)
{
	bool by_name = o->dir == AT_FDCWD || *o->path;
	long fd = by_name ? open_path(o) : o->dir;
	long result;

	if (fd < 0)
		return fd == -EMFILE || fd == -ENFILE || fd == -ENOMEM ? fd : 0;
	while ((result = own_call(fd, intent, 0, 0, COPY_UP_CALL)) == -EINTR)
		continue;
	if (by_name)
		own_call(fd, 0, 0, 0, __NR_close);
	return result;
}

static bool needs_helper(const struct entry *device, const struct entry *file, const struct stat *s, enum intent intent)
{
	__s64 changed = nanoseconds(s->st_ctime, s->st_ctime_nsec);
	bool is_dir = (s->st_mode & IFMT) == IFDIR;
	bool known = file && file->flags & KNOWN;
	/* Within one tick of the clock, a change would not end the pretence that there has been none. */
	bool pretends = known && changed == file->real_changed && changed != file->changed;

	if (intent == TO_MOVE_DIR)
		return is_dir;
	if (intent == TO_MOVE && is_dir)
		return pretends && !(file->flags & LOWER);
	if (intent <= TO_TRUNCATE ? (s->st_mode & IFMT) != IFREG : is_dir && intent != TO_CHANGE)
		return false;
	if (!known)
		return changed <= device->since;
	if (intent == TO_LINK && s->st_nlink == 1)
		return true;
	return file->flags & LOWER || (pretends && intent != TO_WRITE);
}

enum { READY, AGAIN, ASK };

static OWN_FRAME int examine(const struct reading *r, struct operand *o, bool *has_names)
{
	struct stat s;
	long fd = o->in_root ? open_path(o) : o->dir;
	long failure = own_call(fd, (long)(o->in_root ? "" : o->path), (long)&s, o->flags, __NR_newfstatat);

	if (o->in_root)
		own_call(fd, 0, 0, 0, __NR_close);
	if (failure)
		return READY;
	const struct entry *device = device_of(r, s.st_dev);

	if (!device || !(device->flags & VOLUME))
		return READY;
	if (device->flags & BUSY) {
		nap();
		return AGAIN;
	}
	const struct entry *file = file_of(r, device, s.st_ino, 0);
	__s64 mounted = device->since;

	o->device = s.st_dev;
	o->number = s.st_nlink > 1 ? number_of(device, file, s.st_ino) : 0;
	if (o->asked == mounted || !needs_helper(device, file, &s, o->intent))
		return READY;
	if (!current(r))
		return AGAIN;
	o->asked = mounted;
	*has_names = s.st_nlink > 1 && (s.st_mode & IFMT) != IFDIR;
	return ASK;
}

/* Gives READY, AGAIN, or the error with which the call must fail. */
static long prepare(const struct reading *r, struct operand *o)
{
	bool has_names;
	int need = examine(r, o, &has_names);

	if (need != ASK)
		return need;
	long answer = ask(o, o->intent);

	if (answer == LATER && o->intent == TO_LINK) {
		/* By now no descriptor of the shim's holds the file. */
		while (own_call(-1, TO_UNCACHE, o->device, 0, COPY_UP_CALL) == -EINTR)
			continue;
		return AGAIN;
	}
	o->later = answer == LATER;
	/* A process with no descriptor to spare must still be able to remove a file. */
	return answer < 0 && (has_names || answer != -EMFILE) ? answer : AGAIN;
}

/* Overlayfs will not move a directory that a lower layer has, and says so as if it were another mount. */
static OWN_FRAME bool is_one_mount(const struct operand *from, const struct operand *to)
{
	long dir = open_path(from);
	/* The kernel compares the mounts before it refuses to move ".". */
	bool same = dir >= 0 && own_call(dir, (long)".", to->dir, (long)to->path, __NR_renameat) != -EXDEV;

	own_call(dir, 0, 0, 0, __NR_close);
	return same;
}

static long make(const struct call *call, struct operand *operands, int count)
{
	struct reading r;

again:
	if (!begin(&r))
		return -ENOMEM;
	for (int i = 0; i < count; i++) {
		long outcome = prepare(&r, &operands[i]);

		if (outcome == AGAIN)
			goto again;
		if (outcome < 0)
			return outcome;
	}
	long result = guarded_call(call, r.sequence);

	if (result == STALE)
		goto again;
	if (result == -EXDEV && operands[0].intent == TO_MOVE && is_one_mount(&operands[0], &operands[1])) {
		count = operands[1].intent == TO_MOVE ? 2 : 1;
		operands[0].intent = operands[1].intent = TO_MOVE_DIR;
		operands[0].asked = operands[1].asked = 0;
		goto again;
	}
	/* Overlayfs can take two names of one file for two files, until it comes to rename one to the other. */
	if (result == -ESTALE && count == 2 && operands[0].number && operands[0].number == operands[1].number)
		return 0;
	if (count && operands[0].later)
		ask(&operands[0], TO_FINISH);
	return result;
}

static struct operand operand_at(const struct call *call, const struct rule *rule, int shift, enum intent intent)
{
	const char *path = rule->path < 0 ? NULL : (const char *)call->arg[rule->path + shift];

	return (struct operand){
		.path = path ? path : "",
		.dir = rule->dir < 0 ? AT_FDCWD : call->arg[rule->dir + shift],
		.flags = (path ? 0 : AT_EMPTY_PATH) | (rule->follows ? 0 : AT_SYMLINK_NOFOLLOW),
		.intent = intent,
	};
}

/* Gives the number of operands: none if the file is only read, or is sure to be new. */
static int opening(struct operand *o, long flags)
{
	o->intent = flags & O_TRUNC ? TO_TRUNCATE : TO_WRITE;
	if (flags & O_NOFOLLOW)
		o->flags |= AT_SYMLINK_NOFOLLOW;
	return flags & (O_ACCMODE | O_TRUNC) && !(flags & O_PATH) && (flags & (O_CREAT | O_EXCL)) != (O_CREAT | O_EXCL);
}

/* With an empty path, openat2 tells whether its argument can be read. */
static int opening_how(const struct call *call, struct operand *o)
{
	const struct open_how *how = (const struct open_how *)call->arg[2];

	if (own_call(AT_FDCWD, (long)"", (long)how, call->arg[3], __NR_openat2) != -ENOENT)
		return 0;
	if (how->resolve & RESOLVE_IN_ROOT) {
		o->in_root = true;
		o->flags |= AT_EMPTY_PATH;
	}
	return opening(o, how->flags);
}

OWN_FRAME long change_call(const struct call *call, const struct rule *rule)
{
	struct operand operands[2] = { operand_at(call, rule, 0, TO_CHANGE) };
	long flags = rule->flags < 0 ? 0 : call->arg[rule->flags];
	int count = 1;

	switch (rule->kind) {
	case OPEN:
		count = opening(operands, flags);
		break;
	case OPEN_HOW:
		count = opening_how(call, operands);
		break;
	case TRUNCATE:
		operands[0].intent = TO_TRUNCATE;
		break;
	case REMOVE:
		operands[0].intent = TO_REMOVE;
		break;
	case RENAME:
		operands[0].intent = TO_MOVE;
		operands[1] = operand_at(call, rule, rule->dir < 0 ? 1 : 2, flags & RENAME_EXCHANGE ? TO_MOVE : TO_REMOVE);
		count = flags & RENAME_NOREPLACE ? 1 : 2;
		break;
	case LINK:
		operands[0].intent = TO_LINK;
		__attribute__((fallthrough));
	default:
		/* A call takes the one of these two flags that is not its default. */
		operands[0].flags ^= flags & (AT_SYMLINK_FOLLOW | AT_SYMLINK_NOFOLLOW) ? AT_SYMLINK_NOFOLLOW : 0;
		operands[0].flags |= flags & AT_EMPTY_PATH;
	}
	return make(call, operands, count);
}
