/* The calls that report files: each is made as it is, and what the kernel says is then corrected. */
#include "shim.h"

/* What differs between a file and its copy. */
struct facts {
	__u64 device, inode;
	__s64 changed, modified, born;
	bool is_dir;
};

enum outcome { UNKNOWN, PLAIN, OF_PROC, DIRECTORY, WAIT };

static enum outcome correct(const struct reading *r, struct facts *f)
{
	const struct entry *device = device_of(r, f->device);

	if (!device)
		return UNKNOWN;
	f->device = device->number;
	if (!(device->flags & VOLUME))
		return device->flags & PROC ? OF_PROC : PLAIN;
	if (device->flags & BUSY)
		return WAIT;
	const struct entry *file = file_of(r, device, f->inode, f->changed);

	f->inode = number_of(device, file, f->inode);
	if (file && file->flags & KNOWN) {
		bool merged = f->is_dir && file->flags & LOWER; /* identity.Volume.show has the reason */

		if ((merged || f->changed == file->real_changed) && f->modified == file->real_modified)
			f->changed = file->changed;
		else if (merged && f->modified < f->changed)
			f->changed = f->modified > file->changed ? f->modified : file->changed;
		if (f->born <= file->real_changed || file->flags & LOWER)
			f->born = file->born;
	}
	return f->is_dir ? DIRECTORY : PLAIN;
}

/* What a directory shows of these depends on how many layers have it. */
#define LEVEL(outcome, links, size, blocks)    \
	if ((outcome) == DIRECTORY) {          \
		(links) = (links) != 0;        \
		(size) = 4096;                 \
		(blocks) = 8;                  \
	}

static struct facts facts_of(const struct stat *s)
{
	return (struct facts){
		s->st_dev, s->st_ino, nanoseconds(s->st_ctime, s->st_ctime_nsec), nanoseconds(s->st_mtime, s->st_mtime_nsec), 0,
		(s->st_mode & IFMT) == IFDIR,
	};
}

static enum outcome correct_stat(const struct reading *r, struct stat *s)
{
	struct facts f = facts_of(s);
	__s64 changed = f.changed;
	enum outcome outcome = correct(r, &f);

	s->st_dev = f.device;
	s->st_ino = f.inode;
	if (f.changed != changed) {
		s->st_ctime = f.changed / 1000000000;
		s->st_ctime_nsec = f.changed % 1000000000;
	}
	LEVEL(outcome, s->st_nlink, s->st_size, s->st_blocks);
	return outcome;
}

static __s64 time_of(const struct statx_timestamp *time)
{
	return nanoseconds(time->tv_sec, time->tv_nsec);
}

static void set_time(struct statx_timestamp *time, __s64 value)
{
	if (value != time_of(time)) {
		time->tv_sec = value / 1000000000;
		time->tv_nsec = value % 1000000000;
	}
}

static enum outcome correct_statx(const struct reading *r, struct statx *s)
{
	__u64 minor = s->stx_dev_minor;
	struct facts f = {
		(minor & 0xff) | s->stx_dev_major << 8 | (minor & ~0xffULL) << 12, s->stx_ino,
		time_of(&s->stx_ctime), time_of(&s->stx_mtime), time_of(&s->stx_btime), (s->stx_mode & IFMT) == IFDIR,
	};
	enum outcome outcome = correct(r, &f);

	s->stx_dev_major = f.device >> 8 & 0xfff;
	s->stx_dev_minor = (f.device & 0xff) | (f.device >> 12 & 0xfff00);
	s->stx_ino = f.inode;
	set_time(&s->stx_ctime, f.changed);
	if (s->stx_mask & STATX_BTIME)
		set_time(&s->stx_btime, f.born);
	LEVEL(outcome, s->stx_nlink, s->stx_size, s->stx_blocks);
	return outcome;
}

static OWN_FRAME long stat_as_identified(const struct call *asked, const struct rule *rule, enum outcome *outcome)
{
	struct call call = *asked;
	void *out = (void *)call.arg[rule->out];
	struct reading r;

	if (rule->kind == STATX)
		call.arg[3] |= STATX_BASIC_STATS; /* the table is searched by them, and the kernel may always give more */
	while (begin(&r)) {
		long result = guarded_call(&call, r.sequence);

		if (result == STALE)
			continue;
		if (result < 0)
			return result;
		*outcome = rule->kind == STATX ? correct_statx(&r, out) : correct_stat(&r, out);
		if (*outcome == WAIT)
			nap();
		else if (current(&r))
			return result;
	}
	return -ENOMEM;
}

long stat_call(const struct call *call, const struct rule *rule)
{
	enum outcome outcome;
	long result;

	do
		result = stat_as_identified(call, rule, &outcome);
	while (result == 0 && header->emulates &&
	       !show_owner(call, rule, outcome == OF_PROC ? IN_PROC : outcome == UNKNOWN ? NAMELESS : ELSEWHERE));
	return result;
}

/* The start of a record of getdents or getdents64. */
struct record {
	__u64 inode, offset;
	__u16 size;
	char rest[];
};

static OWN_FRAME long real_stat(long dir, const char *name, struct facts *f)
{
	struct stat s;
	long result = own_call(dir, (long)name, (long)&s, AT_EMPTY_PATH | AT_SYMLINK_NOFOLLOW, __NR_newfstatat);

	if (result == 0)
		*f = facts_of(&s);
	return result;
}

/* A listing cannot be asked for twice. So where the table has changed since, a record's file is looked at again. */
static OWN_FRAME void correct_record(struct reading *r, const struct call *call, __u64 listed, struct record *record)
{
	const char *name = record->rest + (call->number == __NR_getdents64);
	struct facts f = { .device = listed, .inode = record->inode };
	struct reading again;

	for (;;) {
		const struct entry *mount = device_of(r, f.device);
		bool busy = mount && mount->flags & BUSY;

		if (mount && mount->flags & VOLUME)
			f.inode = number_of(mount, file_of(r, mount, f.inode, 0), f.inode);
		if (current(r) && !busy)
			break;
		if (busy)
			nap();
		if (!begin(r = &again) || real_stat(call->arg[0], name, &f) < 0)
			return;
	}
	record->inode = f.inode;
}

/* To list a directory that only the upper layer has can change its time: see view.Tree.Backdate. */
static OWN_FRAME void keep_time(const struct reading *r, long dir, struct facts *before)
{
	const struct entry *mount = device_of(r, before->device);
	const struct entry *file = mount && mount->flags & VOLUME ? file_of(r, mount, before->inode, 0) : NULL;
	struct facts after;

	if (!mount || !(mount->flags & VOLUME) || (file && file->flags & LOWER) || real_stat(dir, "", &after) < 0 ||
	    after.changed == before->changed || after.modified != before->modified)
		return;
	if (correct(r, before) == DIRECTORY && current(r))
		ask_helper(COPY_UP_CALL, dir, TO_BACKDATE, before->changed, 0);
}

OWN_FRAME long list_call(const struct call *call)
{
	struct facts listed = { 0 };
	struct reading r;
	long size;

	do {
		if (!begin(&r))
			return -ENOMEM;
		real_stat(call->arg[0], "", &listed);
	} while ((size = guarded_call(call, r.sequence)) == STALE);

	for (long at = 0; at < size;) {
		struct record *record = (struct record *)(call->arg[1] + at);

		correct_record(&r, call, listed.device, record);
		at += record->size;
	}
	if (size > 0)
		keep_time(&r, call->arg[0], &listed);
	return size;
}
