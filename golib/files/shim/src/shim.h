/* What the parts of the shim share. The addresses are those of shim.go, and the table is package identity's. */
#include <asm/stat.h>
#include <asm/unistd.h>
#include <linux/errno.h>
#include <linux/fcntl.h>
#include <linux/mman.h>
#include <linux/openat2.h>
#include <linux/stat.h>
#include <stdbool.h>
#include <stddef.h>

#define CODE 0x10000
#define RULES 0x13000
#define HEADER 0x14000
#define STATE 0x1f000

#define CALLS 512
#define COPY_UP_CALL 0xdb02
#define STAT_FILE_CALL 0xdb03
#define EARLIER_CPU_CALL 0xdb04
#define STALE (-0x10000)

#define IFMT 0170000
#define IFDIR 0040000
#define IFREG 0100000

/* A goroutine leaves about 600 bytes of stack to a system call, so no frame may be folded into its caller's. */
#define OWN_FRAME __attribute__((noinline))

/* A system call as the program made it. */
struct call {
	long number, arg[6];
};

/* Calls are described by calls.go. Each position is that of an argument, or negative. */
enum kind { NATIVE, STAT, STATX, LIST, OPEN, OPEN_HOW, TRUNCATE, CHANGE, REMOVE, RENAME, LINK, REWIND, CPU };
struct rule {
	__u8 kind;
	__s8 dir, path, flags, out;
	__u8 follows, unused[2];
};

/* identity.Intent */
enum intent { TO_WRITE, TO_TRUNCATE, TO_CHANGE, TO_MOVE, TO_REMOVE, TO_MOVE_DIR, TO_FINISH, TO_BACKDATE, TO_LINK, TO_UNCACHE };

struct header {
	volatile __u64 sequence; /* odd while the table is written */
	volatile __u32 size, buckets, mask;
};

enum { VOLUME = 1, MIXED = 2, BUSY = 4, KNOWN = 8, LOWER = 16 };
struct entry {
	__u64 device, inode;
	__u32 next, flags;
	__u64 number;
	__s64 since, real_changed, real_modified, changed, born;
};

/* One consistent reading of the table. Whatever comes of it holds only if `current` says so afterwards. */
struct reading {
	const char *table;
	__u64 size, sequence;
};

/* Each process's own. */
#define MARKS 16384
struct state {
	volatile __u64 larger; /* where a table that has outgrown its first mapping is, and the logarithm of its size */
	long trampolines, used;
	volatile long restored, restore;
	__u8 marks[MARKS / 8]; /* the descriptors that may be of stat files; the last stands for all above it */
};

#define state ((struct state *)STATE)
#define header ((const struct header *)HEADER)

static inline bool current(const struct reading *r)
{
	__asm__ volatile("" ::: "memory");
	return header->sequence == r->sequence;
}

static inline __s64 nanoseconds(__s64 seconds, __s64 rest)
{
	return (__s64)((__u64)seconds * 1000000000 + (__u64)rest);
}

/* entry.S */
long own_call(long a, long b, long c, long d, long number);
long guarded_call(const struct call *call, __u64 sequence);

/* table.c */
bool begin(struct reading *r);
void nap(void);
const struct entry *device_of(const struct reading *r, __u64 device);
const struct entry *file_of(const struct reading *r, const struct entry *device, __u64 inode, __s64 changed);
__u64 number_of(const struct entry *device, const struct entry *file, __u64 inode);

/* show.c */
long stat_call(const struct call *call, const struct rule *rule);
long list_call(const struct call *call);

/* past.c: each gives false if it has not made the call. */
bool open_stat_file(struct call *call, const struct rule *rule);
bool rewind_stat_file(struct call *call, const struct rule *rule);
bool cpu_call(struct call *call);

/* change.c */
long change_call(const struct call *call, const struct rule *rule);
