// remapper spawned|forked: a parent and three children do to their memory what allocators do, at random. Each keeps a
// model of its pages, and ends with a message at the first one that differs. The children are new programs, or forks
// that share the parent's pages. Most pages are left alone in a round, so that the calls meet them as a restore
// left them.
#define _GNU_SOURCE
#include <errno.h>
#include <fcntl.h>
#include <stdbool.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

enum { PAGE = 4096, WORDS = PAGE / 8, MOST_PAGES = 4096, SMALL = 512, CHILDREN = 3, MOVES_A_ROUND = 40 };

// Only the patchwork is ever cut into several mappings, since mremap wants one. Up to HEAP, they change in size.
enum { PLAIN, HUGE, HEAP, STATIC, PATCHWORK, PRIVATE_FILE, SHARED, REGIONS };

typedef uint64_t Page[WORDS];

typedef struct {
    uint64_t tag, last; // the last word, and what all others follow from
    bool freed;         // after MADV_FREE, the kernel may zero it at any time before the next write
    int denied;         // PROT_ bits
} Model;

static struct {
    Page *pages;
    long count;
    Model model[MOST_PAGES];
} regions[REGIONS];

static Page statics[SMALL] __attribute__((aligned(PAGE)));
static uint64_t state;
static int file, scratch[2], kinds = REGIONS;
static const char *doing = "start";

#define MUST(condition) ((condition) ? (void)0 : fail(#condition, errno, __LINE__))

static void fail(const char *what, long which, long where) {
    char text[300];
    _exit(write(2, text, snprintf(text, sizeof text, "in %s: %s (%ld, %ld)\n", doing, what, which, where)) ? 1 : 2);
}

static uint64_t draw(void) {
    state = state * 6364136223846793005 + 1442695040888963407;
    return state >> 16;
}

static long below(long limit) { return draw() % limit; }

static Model fresh(void) { return (Model){.tag = draw() | 1, .last = draw()}; }

static Model in_file(long n) { return (Model){.tag = 2 * n + 1, .last = n}; }

static void paint(Page page, Model model) {
    for (int word = 0; word < WORDS - 1; word++) page[word] = model.tag * (word + 1);
    page[WORDS - 1] = model.last;
}

static bool shows(const Page page, Model model) {
    Page expected;
    paint(expected, model);
    return memcmp(page, expected, PAGE) == 0;
}

static void protect(int kind, long from, long to, int denied) {
    MUST(mprotect(regions[kind].pages + from, (to - from) * PAGE, (PROT_READ | PROT_WRITE) & ~denied) == 0);
    for (long n = from; n < to; n++) regions[kind].model[n].denied = denied;
}

static void check(int kind, long n) {
    Model *model = &regions[kind].model[n];
    uint64_t *page = regions[kind].pages[n];
    int denied = model->denied;
    if (denied) MUST(pread(file, page, 8, 0) == -1 && errno == EFAULT);
    if (denied & PROT_READ) {
        MUST(access((char *)page, F_OK) == -1 && errno == EFAULT);
        protect(kind, n, n + 1, PROT_WRITE);
    }
    if (!shows(page, *model)) {
        if (!model->freed || !shows(page, (Model){0})) fail("wrong contents of region and page", kind, n);
        model->tag = model->last = 0; // and it must not come back
    }
    if (denied & PROT_READ) protect(kind, n, n + 1, denied);
}

static void check_all(void) {
    for (int kind = 0; kind < kinds; kind++)
        for (long n = 0; n < regions[kind].count; n++) check(kind, n);
}

static void fill(int kind, long from, long to) {
    for (long n = from; n < to; n++) paint(regions[kind].pages[n], regions[kind].model[n] = fresh());
}

static void forget(int kind, long from, long to) {
    for (long n = from; n < to; n++) regions[kind].model[n] = kind == PRIVATE_FILE ? in_file(n) : (Model){0};
}

static Page *map(void *at, long count, int flags, int descriptor) {
    Page *pages = mmap(at, count * PAGE, PROT_READ | PROT_WRITE, flags, descriptor, 0);
    MUST(pages != MAP_FAILED);
    return pages;
}

static Page *map_zeros(long count) { return map(NULL, count, MAP_PRIVATE | MAP_ANONYMOUS, -1); }

// The moves. Each is given a range of pages that it may write to.

static void write_pages(int kind, long from, long to) { fill(kind, from, to); }

static void write_words(int kind, long from, long to) {
    for (long n = from; n < to; n += 3) {
        uint64_t word = draw();
        if (!regions[kind].model[n].freed) regions[kind].pages[n][WORDS - 1] = regions[kind].model[n].last = word;
    }
}

static void kernel_writes(int kind, long from, long to) {
    long count = to - from < SMALL ? to - from : SMALL;
    MUST(pread(file, regions[kind].pages + from, count * PAGE, 0) == count * PAGE);
    for (long n = 0; n < count; n++) regions[kind].model[from + n] = in_file(n);
}

static void kernel_reads(int kind, long from, long to) {
    for (long n = from; n < to; n += 7) {
        Page copy;
        MUST(write(scratch[1], regions[kind].pages[n], PAGE) == PAGE && read(scratch[0], copy, PAGE) == PAGE);
        MUST(regions[kind].model[n].freed || shows(copy, regions[kind].model[n]));
    }
}

static void dont_need(int kind, long from, long to) {
    MUST(madvise(regions[kind].pages + from, (to - from) * PAGE, MADV_DONTNEED) == 0);
    if (kind != SHARED) forget(kind, from, to);
}

static void free_lazily(int kind, long from, long to) {
    void *start = regions[kind].pages + from;
    if (kind >= PRIVATE_FILE) {
        MUST(madvise(start, (to - from) * PAGE, MADV_FREE) == -1 && errno == EINVAL);
        return;
    }
    MUST(madvise(start, (to - from) * PAGE, MADV_FREE) == 0);
    for (long n = from; n < to; n++) regions[kind].model[n].freed = true;
    fill(kind, from, from + (to - from) / 3);
    if (below(2)) MUST(madvise(start, (to - from) * PAGE, MADV_PAGEOUT) == 0); // as a shortage of memory would
}

static void replace(int kind, long from, long to) {
    if (kind == SHARED) MUST(madvise(regions[kind].pages + from, (to - from) * PAGE, MADV_REMOVE) == 0);
    else if (kind == PATCHWORK) map(regions[kind].pages + from, to - from, MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED, -1);
    else return;
    forget(kind, from, to);
}

// Growth must bring zeros, also where the region had other contents before it shrank.
static void resize(int kind, long from, long to) {
    kind %= HEAP + 1;
    long old = regions[kind].count, count = MOST_PAGES / 4 + below(MOST_PAGES / 2);
    if (kind == HEAP) MUST(sbrk((count - old) * PAGE) == regions[kind].pages + old);
    else regions[kind].pages = mremap(regions[kind].pages, old * PAGE, count * PAGE, MREMAP_MAYMOVE);
    MUST(regions[kind].pages != MAP_FAILED);
    regions[kind].count = count;
    forget(kind, old, count);
    fill(kind, (old + count + 1) / 2, count);
    for (long n = old; n < count; n += 16) check(kind, n);
}

static void relocate(int kind, long from, long to) {
    if (kind == HEAP || kind == STATIC || kind == PATCHWORK) return;
    long count = regions[kind].count;
    Page *target = map_zeros(count);
    MUST(mremap(regions[kind].pages, count * PAGE, count * PAGE, MREMAP_MAYMOVE | MREMAP_FIXED, target) == target);
    regions[kind].pages = target;
}

// Moves pages over others in the patchwork, and leaves zeros behind.
static void transplant(int kind, long from, long to) {
    if (kind > HUGE || to - from >= SMALL) return;
    long count = to - from, at = below(SMALL - count);
    Page *target = regions[PATCHWORK].pages + at;
    int flags = MREMAP_MAYMOVE | MREMAP_FIXED | MREMAP_DONTUNMAP;
    MUST(mremap(regions[kind].pages + from, count * PAGE, count * PAGE, flags, target) == target);
    memcpy(regions[PATCHWORK].model + at, regions[kind].model + from, count * sizeof(Model));
    forget(kind, from, to);
}

static void deny(int kind, long from, long to) {
    from = below(SMALL - 32);
    protect(PATCHWORK, from, from + 1 + below(32), below(2) ? PROT_WRITE : PROT_READ | PROT_WRITE);
}

static void move(void) {
#define MOVE(function) {#function, function}
    static const struct {
        const char *name;
        void (*make)(int, long, long);
    } moves[] = {MOVE(write_pages), MOVE(write_pages), MOVE(write_words), MOVE(kernel_writes), MOVE(kernel_reads),
                 MOVE(dont_need),   MOVE(free_lazily), MOVE(replace),     MOVE(resize),        MOVE(relocate),
                 MOVE(transplant),  MOVE(deny)};
    int kind = below(kinds), chosen = below(sizeof moves / sizeof *moves);
    long from = below(regions[kind].count), to = from + 1 + below(below(8) ? 24 : 1024);
    if (to > regions[kind].count) to = regions[kind].count;
    doing = moves[chosen].name;
    if (kind == PATCHWORK) protect(kind, from, to, 0);
    moves[chosen].make(kind, from, to);
    // Half of the results are first looked at later, perhaps after a restore.
    if (below(2))
        for (long n = from ? from - 1 : 0; n <= to && n < regions[kind].count; n++) check(kind, n);
}

static void await(pid_t child) {
    int status;
    MUST(waitpid(child, &status, 0) == child);
    if (status != 0) fail("a child's wait status", status, 0);
}

// A fork must see everything, and what it does must not reach its parent.
static void check_in_a_fork(void) {
    pid_t child = fork();
    MUST(child >= 0);
    if (child == 0) {
        doing = "a fork";
        check_all();
        kinds = SHARED;
        for (int n = 0; n < 10; n++) move();
        _exit(0);
    }
    await(child);
}

static uint64_t play_round(void) {
    for (int n = 0; n < MOVES_A_ROUND; n++) {
        move();
        usleep(1000);
    }
    doing = "a sample";
    for (int kind = 0; kind < kinds; kind++)
        for (long n = below(32); n < regions[kind].count; n += 32) check(kind, n);
    if (below(2)) check_in_a_fork();
    return state;
}

// What a forked child must not have in common with its parent.
static void become(uint64_t seed) {
    state = seed;
    MUST(pipe2(scratch, O_CLOEXEC) == 0);
    if (regions[SHARED].pages) MUST(munmap(regions[SHARED].pages, SMALL * PAGE) == 0);
    regions[SHARED].pages = map(NULL, SMALL, MAP_SHARED | MAP_ANONYMOUS, -1);
    fill(SHARED, 0, regions[SHARED].count = SMALL);
}

static void set_up(uint64_t seed) {
    become(seed);
    MUST((file = open("pages", O_RDONLY | O_CLOEXEC)) >= 0);
    for (int kind = 0; kind < SHARED; kind++) regions[kind].count = kind <= HEAP ? MOST_PAGES / 2 : SMALL;
    regions[PLAIN].pages = map_zeros(regions[PLAIN].count);
    regions[HUGE].pages = map_zeros(regions[HUGE].count);
    madvise(regions[HUGE].pages, regions[HUGE].count * PAGE, MADV_HUGEPAGE); // the kernel may have none
    sbrk(-(uintptr_t)sbrk(0) % PAGE);
    MUST((regions[HEAP].pages = sbrk(regions[HEAP].count * PAGE)) != (void *)-1);
    regions[STATIC].pages = statics;
    regions[PATCHWORK].pages = map_zeros(SMALL);
    regions[PRIVATE_FILE].pages = map(NULL, SMALL, MAP_PRIVATE, file);
    forget(PRIVATE_FILE, 0, SMALL);
    for (int kind = 0; kind < SHARED; kind++) fill(kind, 0, kind == PRIVATE_FILE ? SMALL / 2 : regions[kind].count);
}

static void finish(void) {
    doing = "the end";
    check_all();
    _exit(0);
}

// A child plays a round for each 'r' that it reads.
static void serve(void) {
    for (char request; read(0, &request, 1) == 1 && request == 'r';) {
        uint64_t answer = play_round();
        MUST(write(1, &answer, 8) == 8);
    }
    finish();
}

typedef struct {
    pid_t pid;
    int requests, answers;
} Child;

static Child start(char **arguments, int seed) {
    int requests[2], answers[2];
    MUST(pipe2(requests, O_CLOEXEC) == 0 && pipe2(answers, O_CLOEXEC) == 0);
    pid_t pid = fork();
    MUST(pid >= 0);
    if (pid == 0) {
        MUST(dup2(requests[0], 0) == 0 && dup2(answers[1], 1) == 1);
        if (strcmp(arguments[1], "spawned") == 0) {
            char number[16];
            snprintf(number, sizeof number, "%d", seed);
            MUST(execl(arguments[0], arguments[0], "child", number, NULL) == 0);
        }
        become(seed);
        serve();
    }
    close(requests[0]), close(answers[1]);
    return (Child){pid, requests[1], answers[0]};
}

static void end(Child child) {
    MUST(write(child.requests, "e", 1) == 1);
    await(child.pid);
    close(child.requests), close(child.answers);
}

static void write_file(void) {
    int output = creat("pages", 0644);
    for (long n = 0; n < SMALL; n++) {
        Page page;
        paint(page, in_file(n));
        MUST(write(output, page, PAGE) == PAGE);
    }
    close(output);
}

// Nothing here may call malloc, which would move the break. So there is no printf.
static void say(const char *format, uint64_t number) {
    char text[64];
    MUST(write(1, text, snprintf(text, sizeof text, format, number)) > 0);
}

int main(int count, char **arguments) {
    if (count == 3) {
        set_up(atoi(arguments[2]));
        serve();
    }
    write_file();
    set_up(0);
    Child children[CHILDREN];
    for (int n = 0; n < CHILDREN; n++) children[n] = start(arguments, 1 + n);
    for (int round = 1;; round++) {
        for (int n = 0; n < CHILDREN; n++) MUST(write(children[n].requests, "r", 1) == 1);
        say("parent %lx\n", play_round());
        for (int n = 0; n < CHILDREN; n++) {
            uint64_t answer;
            if (read(children[n].answers, &answer, 8) != 8) await(children[n].pid);
            say("child %lx\n", answer);
        }
        // The others live through every disturbance.
        if (round % 3 == 0) {
            end(children[0]);
            children[0] = start(arguments, CHILDREN + round);
        }
        say("round %lu\n", round);
        if (round == atoi(getenv("ROUNDS")) || access("/tmp/twin/stop", F_OK) == 0) break;
    }
    for (int n = 0; n < CHILDREN; n++) end(children[n]);
    finish();
}
