/* Runs a parallel loop over and over from the line "+WORD" until the line "?", which it answers with the words. */
#include <assert.h>
#include <omp.h>
#include <poll.h>
#include <stdio.h>
#include <string.h>

enum { THREADS = 4, CELLS = 1 << 20 };

static double cells[CELLS];
static long rounds, own_rounds;
#pragma omp threadprivate(own_rounds)

/* Every sum is exact in a double, so a lost register, page or step shows. */
static void run_round(void) {
    double sum = 0;
    rounds++;
#pragma omp parallel num_threads(THREADS)
    {
        own_rounds++;
        assert(omp_get_num_threads() == THREADS && own_rounds == rounds);
#pragma omp for simd schedule(dynamic, 4096) reduction(+ : sum)
        for (int i = 0; i < CELLS; i++) {
            cells[i] += i % 16;
            sum += cells[i];
        }
    }
    assert(sum == 7.5 * CELLS * rounds);
}

int main(void) {
    static char line[256], words[4096];
    struct pollfd input = {.fd = 0, .events = POLLIN};
    setbuf(stdin, NULL);
    setbuf(stdout, NULL);
    while (scanf("%255s%*c", line) == 1) {
        if (line[0] == '+')
            strcat(strcat(words, " "), line + 1);
        run_round();
        puts(words);
        while (line[0] == '+' && poll(&input, 1, 0) == 0)
            run_round();
    }
}
