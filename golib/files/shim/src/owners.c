/* Reads the emulated owners of files. Package ids says how a file holds one, and the helper alone changes it. */
#include "shim.h"

#define ATTRIBUTE "user.deltabox.owner"
#define RECORD_SIZE 9
#define FIRST_STAMP (1L << 32)
#define USER_BITS 31
#define STAMPS (5L << USER_BITS)

#define GETXATTRAT 464
#define TERMINALS 136 /* the major number of /dev/pts */

struct record {
	struct owner owner;
	bool sticky;
};

bool stamped_owner(const __s64 *accessed, struct owner *owner)
{
	__u64 stamp = accessed[0] - FIRST_STAMP;

	if (stamp >= STAMPS)
		return false;
	*owner = (struct owner){ stamp % (1L << USER_BITS), (stamp >> USER_BITS) * 1000000000 + (__u32)accessed[1] };
	return true;
}

#define LINK_SIZE 32

/* Gives the descriptor's link in /proc, which it writes at the end of a buffer. */
static const char *link_of(unsigned fd, char buffer[LINK_SIZE])
{
	static const char directory[] = "/proc/thread-self/fd/";
	char *at = buffer + LINK_SIZE;

	*--at = 0;
	do
		*--at = '0' + fd % 10;
	while (fd /= 10);
	for (int i = sizeof(directory) - 2; i >= 0; i--)
		*--at = ((const volatile char *)directory)[i];
	return at;
}

/* Gives the process that an open entry of /proc describes, or zero. */
OWN_FRAME int process_of(long fd)
{
	char buffer[LINK_SIZE];
	long size = own_call((long)link_of(fd, buffer), (long)buffer, LINK_SIZE / 2, 0, __NR_readlink);
	int pid = 0;

	if (size < 7 || *(__u64 *)buffer << 16 != 0x2f636f72702f0000) /* "/proc/" */
		return 0;
	for (int i = 6; i < size && buffer[i] >= '0' && buffer[i] <= '9'; i++)
		pid = 10 * pid + buffer[i] - '0';
	return pid;
}

static long descriptor_of(const struct operand *o)
{
	return o->dir == AT_FDCWD || *o->path ? open_path(o) : o->dir;
}

static void release(const struct operand *o, long fd)
{
	if (fd >= 0 && fd != o->dir)
		own_call(fd, 0, 0, 0, __NR_close);
}

static OWN_FRAME long read_record(const struct operand *o, struct record *record)
{
	const long name = (long)ATTRIBUTE;
	const __u64 value[2] = { (long)record, RECORD_SIZE };
	char buffer[LINK_SIZE];

	if (o->dir == AT_FDCWD && *o->path)
		return own_call((long)o->path, name, (long)record, RECORD_SIZE, o->flags & AT_SYMLINK_NOFOLLOW ? __NR_lgetxattr : __NR_getxattr);
	long size = *o->path ? wide_call(o->dir, (long)o->path, o->flags, name, (long)value, sizeof(value), GETXATTRAT) :
			       own_call(o->dir, name, (long)record, RECORD_SIZE, __NR_fgetxattr);

	/* getxattrat came with Linux 6.13, and neither call takes an O_PATH descriptor. */
	if (size != -ENOSYS && size != -EPERM && size != -EBADF)
		return size;
	long fd = descriptor_of(o);

	size = fd < 0 ? fd : own_call((long)link_of(fd, buffer), name, (long)record, RECORD_SIZE, __NR_getxattr);
	release(o, fd);
	return fd >= 0 && size == -ENOENT ? -ENODATA : size;
}

/* Gives false if the file has gone since the kernel described it. */
static OWN_FRAME bool look_up(const struct call *call, const struct rule *rule, struct owner *owner, __u16 *mode)
{
	struct operand o;
	struct record record;

	find_operand(&o, call, rule, 0);
	if (!(*mode & ISVTX)) {
		long fd = descriptor_of(&o);
		int process = fd < 0 ? 0 : process_of(fd);

		release(&o, fd);
		if (process)
			*owner = owner_of(key_of(process), EFFECTIVE);
		return true;
	}
	long size = read_record(&o, &record);

	if (size == RECORD_SIZE) {
		*owner = record.owner;
		*mode &= record.sticky ? ~0 : ~ISVTX;
	}
	return size != -ENOENT;
}

/* Corrects the result of a stat or a statx. Gives false if that must be made again. */
bool show_owner(const struct call *call, const struct rule *rule, enum place place)
{
	struct stat *s = (struct stat *)call->arg[rule->out];
	struct statx *x = (struct statx *)s;
	bool extended = rule->kind == STATX;
	struct owner *owner = (struct owner *)(extended ? &x->stx_uid : &s->st_uid);
	__u16 *mode = extended ? &x->stx_mode : (__u16 *)&s->st_mode;
	__s64 *accessed = extended ? (__s64 *)&x->stx_atime : (__s64 *)&s->st_atime;
	const __s64 *modified = extended ? (__s64 *)&x->stx_mtime : (__s64 *)&s->st_mtime;
	int type = *mode & IFMT;

	if (owner->user || owner->group) { /* it is the host's, and the kernel has no number for its owner here */
		*owner = (struct owner){ 0, 0 };
	} else if (type == IFREG || type == IFDIR) {
		if (*mode & ISVTX || (type == IFDIR && place == IN_PROC))
			return look_up(call, rule, owner, mode);
	} else if (stamped_owner(accessed, owner)) {
		accessed[0] = modified[0];
		accessed[1] = modified[1];
	} else if (type == IFCHR ? (extended ? x->stx_rdev_major : s->st_rdev >> 8 & 0xfff) == TERMINALS :
				   place == NAMELESS && (type == IFIFO || type == IFSOCK)) {
		/* These can hold no owner, and whoever asks is the likeliest. */
		*owner = owner_of(key_of(0), FILES);
	}
	return true;
}

/* Gives the length of all but the last part of a path, or of the whole. */
static long parent_length(const char *path, bool whole)
{
	long length = 0;

	for (long i = 0; path[i]; i++) {
		if (whole || (path[i] == '/' && path[i + 1] && path[i + 1] != '/'))
			length = i + 1;
	}
	return length;
}

/* Whether a directory has an emulated group to hand down. Of a long path, only the helper can tell. */
static OWN_FRAME bool gives_group(int dir, const char *path, long length)
{
	union { /* the kernel has read the one before it writes the other */
		char path[176];
		struct stat s;
	} u;

	if (length >= (long)sizeof(u.path))
		return true;
	for (u.path[length] = 0; length--;)
		((volatile char *)u.path)[length] = path[length];
	return own_call(dir, (long)u.path, (long)&u.s, AT_EMPTY_PATH, __NR_newfstatat) == 0 && (u.s.st_mode & (ISGID | ISVTX)) == (ISGID | ISVTX);
}

/* Whether a file that has just been made may belong to anyone but root. is_parent is for O_TMPFILE. */
bool needs_claim(const struct operand *o, bool is_parent)
{
	struct owner maker = owner_of(key_of(0), FILES);

	return maker.user || maker.group || o->in_root || gives_group(o->dir, o->path, parent_length(o->path, is_parent));
}

/* Programs that copy all of a file's attributes must not copy its owner along. */
OWN_FRAME long list_attributes(const struct call *call, const struct rule *rule)
{
	volatile char *list = (char *)call->arg[rule->out];
	long size = as_asked(call);

	for (long start = 0, end; call->arg[rule->out + 1] && start < size; start = end + 1) {
		bool same = true;

		for (end = start; end < size && list[end]; end++)
			same = same && list[end] == ATTRIBUTE[end - start];
		if (same && end - start == sizeof(ATTRIBUTE) - 1) {
			for (size -= sizeof(ATTRIBUTE); start < size; start++)
				list[start] = list[start + sizeof(ATTRIBUTE)];
			break;
		}
	}
	return size;
}
