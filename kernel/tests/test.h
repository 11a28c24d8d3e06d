/*
 * Each test runs in a process, a mount namespace and a directory of its own.  That has the base layer "base", and
 * after start() the overlay "m".  Every layer that gets sealed is checked when the test ends.
 */
#define _GNU_SOURCE
#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <linux/fs.h>
#include <signal.h>
#include <stdbool.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <sys/mount.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <sys/xattr.h>
#include <unistd.h>

#include "../overlayfs/switch_abi.h"

#define PAGE 4096
#define COUNT(array) (sizeof(array) / sizeof(*(array)))
#define LIST(...) ((const char *[]){ __VA_ARGS__, NULL })

/* main.c */
struct setting {
	bool xfs;
	bool unprivileged; /* in a user namespace, with the engine's options and its way to seal */
	unsigned long seed, steps, switches;
};
extern struct setting setting;

void add_test(const char *name, void (*run)(void), bool only_by_name);
_Noreturn void fail(const char *file, int line, const char *format, ...) __attribute__((format(printf, 3, 4)));
_Noreturn void skip(const char *why);

#define DEFINE_TEST(name, only_by_name) \
	static void name(void); \
	__attribute__((constructor)) static void add_##name(void) { add_test(#name, name, only_by_name); } \
	static void name(void)
#define TEST(name) DEFINE_TEST(name, false)
#define TEST_BY_NAME(name) DEFINE_TEST(name, true)

#define FAIL(...) fail(__FILE__, __LINE__, __VA_ARGS__)
#define CHECK(condition) ((condition) ? (void)0 : FAIL("%s", #condition))
#define OK(call) ({ long result_ = (call); if (result_ < 0) FAIL("%s: %m", #call); result_; })
#define EQUAL(a, b) ({ long a_ = (a), b_ = (b); if (a_ != b_) FAIL("%s is %ld, not %ld (errno: %m)", #a, a_, b_); })
#define FAILS(call, error) ({ errno = 0; if ((call) != -1 || errno != (error)) FAIL("%s: %m, not %s", #call, #error); })
#define SAME(a, b) ({ const char *a_ = (a); if (strcmp(a_, b)) FAIL("%s is \"%s\", not \"%s\"", #a, a_, b); })
/* Runs the statements in a child, and gives its id */
#define SPAWN(...) ({ pid_t pid_ = OK(fork()); if (!pid_) { __VA_ARGS__; _exit(0); } pid_; })

/* files.c: the strings last for 64 calls in a thread */
const char *text(const char *format, ...) __attribute__((format(printf, 1, 2)));
void put(const char *path, const char *content);
const char *get(const char *path);
void put_fd(int fd, const char *content);
const char *get_fd(int fd);
int create(const char *path, const char *content);
struct stat stat_of(const char *path);
struct stat stat_fd(int fd);
char *map_shared(int fd, size_t size);
void join(pid_t child);
void await_sleep(pid_t child);
uint64_t mix(uint64_t hash, const void *data, size_t size);
enum detail { CONTENTS, WITH_TIMES };
uint64_t digest(const char *path, enum detail detail);
bool has_entries(const char *path);
void copy_tree(const char *from, const char *to);
void remove_tree(const char *path);

/* stack.c */
extern int root, depth;
extern char upper[];
void mount_overlay(const char *options);
void start(void);
void stop(void);
int switch_to(const char *new_upper, const char *work, const char **lowers);
uint64_t generation(void);
const char *layer(int index);
int try_checkpoint(void);
void checkpoint(void);
void checkpoint_live(void);
void roll_back(int to_depth);
void flatten(void);
void mount_fresh(void);
void forget_names(void);
void check_sealed(void);
