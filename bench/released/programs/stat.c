// Answers each line with the microseconds that a stat of its argument takes. With RAW, it makes the call itself.
#include <fcntl.h>
#include <stdio.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <time.h>

enum { CALLS = 5000 };

static long look(const char *path, struct stat *status) {
#ifdef RAW
    long result = SYS_newfstatat;
    register long flags asm("r10") = 0;
    asm volatile("syscall" : "+a"(result) : "D"((long)AT_FDCWD), "S"(path), "d"(status), "r"(flags) : "rcx", "r11", "memory");
    return result;
#else
    return stat(path, status);
#endif
}

static double microseconds(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return now.tv_sec * 1e6 + now.tv_nsec / 1e3;
}

int main(int argc, char **argv) {
    struct stat status;
    while (argc == 2 && getchar() != EOF) {
        double start = microseconds();
        for (int call = 0; call < CALLS; call++)
            if (look(argv[1], &status) != 0) return 1;
        printf("%f\n", (microseconds() - start) / CALLS);
        fflush(stdout);
    }
}
