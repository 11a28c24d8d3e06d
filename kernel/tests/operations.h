/* Random operations on a few names and open files. */
#include "test.h"

#define SLOTS 5
#define SPAN (3 * PAGE)

struct side {
	int directory;
	struct slot {
		int fd;
		char *mapped;
		ino_t number;
	} slots[SLOTS];
	/* Of what the last operation read */
	uint64_t seen;
	/* Others change the same files */
	bool shared;
};

enum kind {
	OPEN, CLOSE, TMPFILE, LINK_OPEN, PWRITE, WRITE, PREAD, TRUNCATE, FALLOCATE, STORE, LOAD, COPY, SENDFILE, FCHMOD,
	SETXATTR, FSTAT, RENAME, EXCHANGE, LINK, UNLINK, SYMLINK, STAT, MKDIR, RMDIR, MOVE_DIRECTORY, KINDS
};

struct operation {
	enum kind kind;
	const char *file, *other_file, *directory, *other_directory;
	int slot, other_slot, offset, length, choice;
};

struct operation draw(void);
long outcome(struct side *side, const struct operation *op);
void empty_all(struct side *side);
void open_side(struct side *side, const char *path);
