// For each line of input, a path, prints its device and inode as each system call gives them. It keeps the file open
// from the first time on. It has no C library, and makes the calls with an instruction of its own.
#include <asm/stat.h>
#include <asm/unistd.h>
#include <linux/fcntl.h>
#include <linux/stat.h>

enum { MOST_PATHS = 64, LONGEST_PATH = 256 };

static char paths[MOST_PATHS][LONGEST_PATH];
static long descriptors[MOST_PATHS];
static char line[1024], *end = line;

static long call(long number, long a, long b, long c, long d, long e) {
    register long r10 asm("r10") = d, r8 asm("r8") = e;
    asm volatile("syscall" : "+a"(number) : "D"(a), "S"(b), "d"(c), "r"(r10), "r"(r8) : "rcx", "r11", "memory");
    return number;
}

static long must(long result) {
    if (result < 0) call(__NR_exit, -result, 0, 0, 0, 0);
    return result;
}

static void put(unsigned long number, char after) {
    unsigned long power = 1;
    while (number / power > 9) power *= 10;
    for (; power; power /= 10) *end++ = '0' + number / power % 10;
    *end++ = after;
}

static void by_stat(long number, long a, long b) {
    struct stat status;
    must(b ? call(number, a, b, (long)&status, 0, 0) : call(number, a, (long)&status, 0, 0, 0));
    put(status.st_dev, ':');
    put(status.st_ino, ' ');
}

static void by_statx(long directory, const char *path, long flags) {
    struct statx status;
    must(call(__NR_statx, directory, (long)path, flags, STATX_BASIC_STATS, (long)&status));
    unsigned long major = status.stx_dev_major, minor = status.stx_dev_minor;
    put((major & ~0xfff) << 32 | (minor & ~0xff) << 12 | (major & 0xfff) << 8 | (minor & 0xff), ':');
    put(status.stx_ino, ' ');
}

static int equal(const char *a, const char *b) {
    while (*a && *a == *b) a++, b++;
    return *a == *b;
}

__attribute__((force_align_arg_pointer)) void _start(void) {
    for (int count = 0; count < MOST_PATHS;) {
        char *path = paths[count], *next = path;
        do {
            if (must(call(__NR_read, 0, (long)next, 1, 0, 0)) == 0) call(__NR_exit, 0, 0, 0, 0, 0);
        } while (*next++ != '\n' && next < path + LONGEST_PATH);
        next[-1] = 0;

        int index = 0;
        while (!equal(paths[index], path)) index++;
        if (index == count) descriptors[count++] = must(call(__NR_open, (long)path, O_PATH, 0, 0, 0));

        by_stat(__NR_stat, (long)path, 0);
        by_stat(__NR_lstat, (long)path, 0);
        by_stat(__NR_newfstatat, AT_FDCWD, (long)path);
        by_stat(__NR_fstat, descriptors[index], 0);
        by_statx(AT_FDCWD, path, 0);
        by_statx(descriptors[index], "", AT_EMPTY_PATH);
        end[-1] = '\n';
        must(call(__NR_write, 1, (long)line, end - line, 0, 0));
        end = line;
    }
    call(__NR_exit, 1, 0, 0, 0, 0);
}
