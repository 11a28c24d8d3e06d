#include "operations.h"

#include <sys/sendfile.h>

#define PICK(array) array[random() % COUNT(array)]

struct operation draw(void)
{
	static const char *files[] = { "a", "b", "c", "d/a", "d/b", "e/a", "d/s/a" };
	static const char *directories[] = { "d", "d", "e", "d/s", "e/s", "c" };
	struct operation op = { .kind = random() % 8 ? random() % KINDS : OPEN };

	op.file = PICK(files);
	op.other_file = PICK(files);
	op.directory = PICK(directories);
	op.other_directory = PICK(directories);
	op.slot = random() % SLOTS;
	op.other_slot = random() % SLOTS;
	op.offset = random() % (2 * PAGE);
	op.length = 1 + random() % PAGE;
	op.choice = random();
	return op;
}

static long fill(struct slot *slot, int fd)
{
	if (fd < 0 && errno)
		return -1;
	if (slot->fd > 0) {
		OK(munmap(slot->mapped, SPAN));
		OK(close(slot->fd));
	}
	*slot = fd < 0 ? (struct slot){ .fd = -1 } : (struct slot){ fd, map_shared(fd, SPAN), stat_fd(fd).st_ino };
	return 0;
}

static long empty(struct slot *slot)
{
	errno = 0;
	return fill(slot, -1);
}

static long see_status(struct side *side, int result, const struct stat *status)
{
	if (result || S_ISDIR(status->st_mode))
		return result;
	side->seen = status->st_mode + (status->st_nlink << 16) + (status->st_size << 24);
	/* Which open files it is */
	for (int i = 0; i < SLOTS; i++)
		side->seen = side->seen << 1 | (side->slots[i].fd > 0 && side->slots[i].number == status->st_ino);
	return 0;
}

static long use_mapping(struct side *side, const struct operation *op)
{
	struct slot *slot = &side->slots[op->slot];
	long size = slot->fd > 0 ? stat_fd(slot->fd).st_size : 0, offset, length;

	if (!size)
		return 0;
	offset = op->offset % size;
	length = op->length < size - offset ? op->length : size - offset;
	/* After a truncation, a system call gets EFAULT where a store would get SIGBUS */
	if (side->shared && op->kind == STORE)
		return pread(side->slots[op->other_slot].fd, slot->mapped + offset, length, 0);
	if (side->shared)
		return pwrite(side->slots[op->other_slot].fd, slot->mapped + offset, length, 0);
	if (op->kind == STORE)
		memset(slot->mapped + offset, op->choice, length);
	side->seen = mix(0, slot->mapped + offset, length);
	return length;
}

static long perform(struct side *side, const struct operation *op)
{
	static const int flags[] = { 0, O_CREAT, O_CREAT, O_CREAT | O_APPEND, O_CREAT | O_EXCL, O_CREAT | O_TRUNC };
	static const int modes[] = { 0, FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE, FALLOC_FL_ZERO_RANGE };
	struct slot *slot = &side->slots[op->slot];
	int at = side->directory, fd = slot->fd, other = side->slots[op->other_slot].fd;
	loff_t from = op->choice % PAGE, to = op->offset;
	struct stat status;
	char data[PAGE];
	long size;

	memset(data, op->choice, op->length);
	switch (op->kind) {
	case OPEN: return fill(slot, openat(at, op->file, O_RDWR | flags[op->choice % COUNT(flags)], 0644));
	case CLOSE: return empty(slot);
	case TMPFILE: return fill(slot, openat(at, op->directory, O_RDWR | O_TMPFILE, 0644));
	case LINK_OPEN: return linkat(at, text("/proc/self/fd/%d", fd), at, op->file, AT_SYMLINK_FOLLOW);
	case PWRITE: return pwrite(fd, data, op->length, op->offset);
	case WRITE: return write(fd, data, op->length % 100);
	case PREAD:
		size = pread(fd, data, op->length, op->offset);
		side->seen = mix(0, data, size < 0 ? 0 : size);
		return size;
	case TRUNCATE: return ftruncate(fd, op->offset);
	case FALLOCATE: return fallocate(fd, modes[op->choice % COUNT(modes)], op->offset, op->length);
	case STORE: case LOAD: return use_mapping(side, op);
	case COPY: return copy_file_range(other, &from, fd, &to, op->length, 0);
	/* Within one file, the result depends on which pages the pipe shares */
	case SENDFILE: return slot->number == side->slots[op->other_slot].number ? 0 : sendfile(fd, other, &from, 99);
	case FCHMOD: return fchmod(fd, 0600 | (op->choice & 077));
	case SETXATTR: return fsetxattr(fd, "user.note", data, 1, 0);
	case FSTAT: return see_status(side, fstat(fd, &status), &status);
	case RENAME: return renameat(at, op->file, at, op->other_file);
	case EXCHANGE: return renameat2(at, op->file, at, op->other_file, RENAME_EXCHANGE);
	case LINK: return linkat(at, op->file, at, op->other_file, 0);
	case UNLINK: return unlinkat(at, op->file, 0);
	case SYMLINK: return op->choice % 4 ? 0 : symlinkat("b", at, op->file);
	case STAT: return see_status(side, fstatat(at, op->file, &status, AT_SYMLINK_NOFOLLOW), &status);
	case MKDIR: return mkdirat(at, op->directory, 0755);
	case RMDIR: return unlinkat(at, op->directory, AT_REMOVEDIR);
	default: return renameat(at, op->directory, at, op->other_directory);
	}
}

/* The result, or the negated error */
long outcome(struct side *side, const struct operation *op)
{
	long result;

	side->seen = 0;
	result = perform(side, op);
	return result >= 0 ? result : errno == ENOTEMPTY ? -EEXIST : -errno;
}

void empty_all(struct side *side)
{
	for (int i = 0; i < SLOTS; i++)
		empty(&side->slots[i]);
}

void open_side(struct side *side, const char *path)
{
	empty_all(side);
	side->directory = OK(open(path, O_PATH));
}
