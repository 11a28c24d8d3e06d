/* The calls that change a file. One of a lower layer goes to the helper first, which copies it up. */
#include "shim.h"

/* The helper's answer if it must see the file again after the call. */
#define LATER 1
#define RENAME_NOREPLACE 1
#define RENAME_EXCHANGE 2

/* The kernel must not make the call. */
#define OWNED (STALE - 1)

long ask_about(const struct operand *o, enum intent intent, long a, long b)
{
	bool by_name = o->dir == AT_FDCWD || *o->path;
	long fd = by_name ? open_path(o) : o->dir;

	if (fd < 0)
		return fd == -EMFILE || fd == -ENFILE || fd == -ENOMEM || intent >= TO_CHOWN ? fd : 0;
	long result = ask_helper(COPY_UP_CALL, fd, intent, a, b);

	if (by_name)
		own_call(fd, 0, 0, 0, __NR_close);
	return result;
}

static long ask(const struct operand *o, enum intent intent)
{
	return ask_about(o, intent, 0, 0);
}

/* Notes whether the kernel, in making the call, would erase the record of an emulated owner or leave a stale one. */
static void note_owner(struct operand *o, const struct stat *s)
{
	if ((s->st_mode & IFMT) == IFREG || (s->st_mode & IFMT) == IFDIR)
		o->owned |= o->kind != SET_TIMES && s->st_mode & ISVTX;
	else
		o->owned |= o->kind != CHMOD && stamped_owner((const __s64 *)&s->st_atime, (struct owner *)&o->number);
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

enum { READY, AGAIN, ASK, WRITES_FIFO };

static OWN_FRAME int examine(const struct reading *r, struct operand *o, bool *has_names)
{
	struct stat s;
	long fd = o->in_root ? open_path(o) : o->dir;
	long failure = own_call(fd, (long)(o->in_root ? "" : o->path), (long)&s, o->flags, __NR_newfstatat);

	if (o->in_root)
		own_call(fd, 0, 0, 0, __NR_close);
	if (failure)
		return READY;
	o->exists = true;
	if ((s.st_mode & IFMT) == IFIFO && o->intent <= TO_TRUNCATE)
		return WRITES_FIFO;
	if (o->kind >= CHOWN && header->emulates) {
		note_owner(o, &s);
		if (o->owned && o->kind != SET_TIMES)
			return OWNED;
	}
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
	if (!o->owned)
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

	if (need == WRITES_FIFO)
		return is_hosts(o) ? -EROFS : READY;
	if (need != ASK)
		return need;
	long answer = ask(o, o->intent);

	if (answer == LATER && o->intent == TO_LINK) {
		/* By now no descriptor of the shim's holds the file. */
		ask_helper(COPY_UP_CALL, -1, TO_UNCACHE, o->device, 0);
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

/* Gives the number of operands: none if the file is only read, or is sure to be new. */
static int opening(struct operand *o, long flags)
{
	o->intent = flags & O_TRUNC ? TO_TRUNCATE : TO_WRITE;
	o->creates = flags & (O_CREAT | __O_TMPFILE) && !(flags & O_PATH);
	if (flags & __O_TMPFILE) {
		o->kind = CREATE;
		return 0;
	}
	if (flags & O_NOFOLLOW)
		o->flags |= AT_SYMLINK_NOFOLLOW;
	if (flags & O_PATH || (flags & (O_CREAT | O_EXCL)) == (O_CREAT | O_EXCL))
		return 0;
	if (!(flags & (O_ACCMODE | O_TRUNC)) && o->creates)
		o->exists = own_call(o->dir, (long)o->path, 0, 0, __NR_faccessat) != -ENOENT;
	return !!(flags & (O_ACCMODE | O_TRUNC));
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

/* The helper makes the calls that change an emulated owner, or the mode of a file that has one. */
static long change_owned(const struct call *call, const struct rule *rule, const struct operand *o)
{
	/* This fails as the call would for a bad path, descriptor or flag, and otherwise only for lack of a buffer. */
	long failure = own_call(o->dir, (long)o->path, 0, o->flags, __NR_newfstatat);

	if (failure != -EFAULT || !is_readable(o->path))
		return failure;
	if (rule->path >= 0 && !call->arg[rule->path])
		return -EFAULT;
	return ask_about(o, rule->kind == CHOWN ? TO_CHOWN : TO_CHMOD, call->arg[rule->out], call->arg[rule->out + 1]);
}

/* The kernel can answer a chown that root makes to root. */
static bool names_others(const long *ids)
{
	return (__u32)ids[0] + 1 > 1 || (__u32)ids[1] + 1 > 1 || key_of(0);
}

static void keep_owners(const struct rule *rule, struct operand *o, long result)
{
	if (o->owned) {
		ask_about(o, TO_GIVE_BACK, (__u32)o->number, o->number >> 32);
		return;
	}
	if (!o->creates || o->exists || !needs_claim(o, rule->kind != CREATE && o->kind == CREATE))
		return;
	if (rule->kind != CREATE)
		*o = (struct operand){ .path = "", .dir = result };
	ask(o, TO_CLAIM);
}

OWN_FRAME long change_call(const struct call *call, const struct rule *rule)
{
	struct operand operands[2];
	long flags = rule->flags < 0 ? 0 : call->arg[rule->flags];
	int count = 1;

	find_operand(operands, call, rule, 0);
	operands[1].intent = TO_CHANGE;
	switch (rule->kind) {
	case OPEN:
		count = opening(operands, flags);
		break;
	case OPEN_HOW:
		count = opening_how(call, operands);
		break;
	case TRUNCATE:
		operands[0].intent = TO_TRUNCATE;
		operands[0].creates = call->number == __NR_creat;
		break;
	case CREATE:
		operands[0].creates = true;
		count = 0;
		break;
	case REMOVE:
		operands[0].intent = TO_REMOVE;
		break;
	case RENAME:
		operands[0].intent = TO_MOVE;
		find_operand(&operands[1], call, rule, rule->dir < 0 ? 1 : 2);
		operands[1].intent = flags & RENAME_EXCHANGE ? TO_MOVE : TO_REMOVE;
		count = flags & RENAME_NOREPLACE ? 1 : 2;
		break;
	case LINK:
		operands[0].intent = TO_LINK;
		break;
	case CHOWN:
		if (header->emulates && names_others(&call->arg[rule->out]))
			return change_owned(call, rule, operands);
	}
	long result = make(call, operands, count);

	if (result == OWNED)
		return change_owned(call, rule, operands);
	if (result >= 0 && header->emulates)
		keep_owners(rule, operands, result);
	return result;
}
