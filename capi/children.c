/* Closes the sandboxes' pipes, and some sockets, in a child of fork(). Package hostfork says why. */
#include <pthread.h>
#include <stdatomic.h>
#include <sys/stat.h>
#include <unistd.h>

#include "internal.h"

/* The kernel's default ceiling on descriptors. Only the pages in use take memory. */
enum { MAX_FDS = 1 << 20 };

/* By descriptor. An entry is never cleared: a number that has been used again shows another inode. */
static struct {
	_Atomic dev_t device;
	_Atomic ino_t inode;
} files[MAX_FDS];
static atomic_int highest_fd = -1;

void dbc_close_in_children(int fd)
{
	struct stat status;
	int highest = highest_fd;

	if (fd < 0 || fd >= MAX_FDS || fstat(fd, &status) != 0 || !(S_ISFIFO(status.st_mode) || S_ISSOCK(status.st_mode)))
		return;
	files[fd].device = status.st_dev;
	files[fd].inode = status.st_ino;
	while (highest < fd && !atomic_compare_exchange_weak(&highest_fd, &highest, fd))
		continue;
}

static void close_files(void)
{
	struct stat status;

	for (int fd = atomic_exchange(&highest_fd, -1); fd >= 0; fd--) {
		if (files[fd].inode != 0 && fstat(fd, &status) == 0 && status.st_dev == files[fd].device && status.st_ino == files[fd].inode)
			close(fd);
	}
}

__attribute__((constructor)) static void watch_forks(void)
{
	(void)pthread_atfork(NULL, NULL, close_files);
}
