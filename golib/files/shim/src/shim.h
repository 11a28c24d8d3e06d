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
#define CREDENTIALS_CALL 0xdb05
#define IDS_CALL 0xdb06
#define IPC_OWNER_CALL 0xdb07
#define STALE (-0x10000)
#define PAGE 4096

#define IFMT 0170000
#define IFDIR 0040000
#define IFREG 0100000
#define IFIFO 0010000
#define IFCHR 0020000
#define IFSOCK 0140000
#define ISGID 02000
#define ISVTX 01000
#define AF_UNIX 1

/* A goroutine leaves about 600 bytes of stack to a system call, so no frame may be folded into its caller's. */
#define OWN_FRAME __attribute__((noinline))

/* A system call as the program made it. */
struct call {
	long number, arg[6];
};

/* Calls are described by calls.go. Each position is that of an argument, or negative. */
enum kind {
	NATIVE, STAT, STATX, LIST, OPEN, OPEN_HOW, TRUNCATE, CHANGE, REMOVE, RENAME, LINK, REWIND, CPU,
	CHOWN, CHMOD, SET_TIMES, CHROOT, EXECUTE, ADDRESS, SEND,
	/* The rest are native unless users are emulated. */
	CREATE, BIND, LIST_ATTRIBUTES, GET_ID, GET_IDS, CREDENTIALS, LIMIT, PEER, RECEIVE, IPC_GET, IPC_CONTROL,
};
struct rule {
	__u8 kind;
	__s8 dir, path, flags, out;
	__u8 follows, unused[2];
};

/* identity.Intent */
enum intent {
	TO_WRITE, TO_TRUNCATE, TO_CHANGE, TO_MOVE, TO_REMOVE, TO_MOVE_DIR, TO_FINISH, TO_BACKDATE, TO_LINK, TO_UNCACHE,
	TO_CHOWN, TO_CHMOD, TO_CLAIM, TO_GIVE_BACK,
};

struct header {
	volatile __u64 sequence; /* odd while the table is written */
	volatile __u32 size, buckets, mask;
	__u32 emulates; /* ids and owners */
};

enum { VOLUME = 1, MIXED = 2, BUSY = 4, KNOWN = 8, LOWER = 16, PROC = 32 };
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
	volatile int jailed, spared; /* see jail.c */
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

/* A file that a call names. */
struct operand {
	const char *path;
	__s64 asked; /* when the mount was made on which the helper has seen it */
	__u64 number; /* as it shows, if it has several names; or the emulated owner that `owned` reports */
	__u32 device; /* the kernel's */
	int dir;
	__u16 flags; /* as fstatat takes them */
	__u8 intent;
	__u8 kind; /* of the call */
	bool later : 1;
	bool in_root : 1; /* as with RESOLVE_IN_ROOT */
	bool creates : 1; /* the call may make it */
	bool exists : 1;
	bool owned : 1; /* the call would erase its emulated owner */
};

struct owner {
	__u32 user, group;
};

/* A process's real, effective, saved and file-system ids. */
enum { REAL, EFFECTIVE, SAVED, FILES };
struct ids {
	__u32 user[4], group[4];
};

struct address {
	__u16 family;
	char path[108];
};

/* An address's own path need not end with a zero. */
struct address_path {
	char text[109];
};

/* entry.S */
long own_call(long a, long b, long c, long d, long number);
long wide_call(long a, long b, long c, long d, long e, long f, long number);
long guarded_call(const struct call *call, __u64 sequence);

/* calls.c */
long as_asked(const struct call *call);
long ask_helper(long number, long a, long b, long c, long d);
bool is_readable(const void *address);
int id_of(bool thread);
void find_operand(struct operand *o, const struct call *call, const struct rule *rule, int shift);
long open_path(const struct operand *o);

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
long ask_about(const struct operand *o, enum intent intent, long a, long b);

/* ids.c */
long key_of(int pid);
struct owner owner_of(long key, int which);
long ids_call(const struct call *call, const struct rule *rule);
bool credentials_call(struct call *call, const struct rule *rule);

/* owners.c */
enum place { ELSEWHERE, IN_PROC, NAMELESS };
bool show_owner(const struct call *call, const struct rule *rule, enum place place);
bool stamped_owner(const __s64 *accessed, struct owner *owner);
int process_of(long fd);
bool needs_claim(const struct operand *o, bool is_parent);
long list_attributes(const struct call *call, const struct rule *rule);

/* peers.c */
long bind_call(const struct call *call);
long peer_call(const struct call *call);
bool send_call(struct call *call);
bool receive_call(struct call *call);
long ipc_get_call(const struct call *call, const struct rule *rule);
long ipc_control_call(const struct call *call, const struct rule *rule);

/* outlets.c */
bool is_hosts(const struct operand *o);
bool copy_path(struct address_path *copy, const struct address *address, int size);
bool addresses_host(const struct call *call, const struct rule *rule);

/* jail.c */
long chroot_call(const struct call *call, const struct rule *rule);
bool is_jailed_from(const struct call *call, const struct rule *rule);
