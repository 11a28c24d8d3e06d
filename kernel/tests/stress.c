/* Switches under threads that each know what they must find. */
#include "test.h"

#include <pthread.h>
#include <stdatomic.h>
#include <sys/resource.h>

#define MAX_DEPTH 12
#define RECORDS 64

static atomic_bool stopping;
/* It is odd while the log is being emptied */
static atomic_long log_epoch;
/* The writer and the mapper count in the same page of this file */
static int counters;
static volatile long *mapped;
static int log_fd;

static long read_number(int fd, int index)
{
	long number;

	EQUAL(pread(fd, &number, sizeof(number), index * sizeof(number)), sizeof(number));
	return number;
}

static long number_in(const char *path, int index)
{
	int fd = OK(open(path, O_RDONLY));
	long number = read_number(fd, index);

	close(fd);
	return number;
}

static void write_counter(long round)
{
	EQUAL(read_number(counters, 0), round - 1);
	EQUAL(pwrite(counters, &round, sizeof(round), 0), sizeof(round));
	EQUAL(mapped[0], round);
	/* The buffer is a mapping of the same file */
	EQUAL(pwrite(counters, (void *)mapped, sizeof(round), 2 * sizeof(round)), sizeof(round));
	EQUAL(mapped[2], round);
}

static void store_counter(long round)
{
	EQUAL(mapped[1], round - 1);
	mapped[1] = round;
	EQUAL(read_number(counters, 1), round);
	if (round % 16 == 0)
		OK(msync((void *)mapped, PAGE, MS_SYNC));
}

static void append_record(long round)
{
	long record = (round - 1) % RECORDS + 1;

	if (record == 1) {
		log_epoch++;
		OK(ftruncate(log_fd, 0));
		log_epoch++;
	}
	EQUAL(write(log_fd, &record, sizeof(record)), sizeof(record));
	EQUAL(stat_fd(log_fd).st_size, record * sizeof(record));
}

static void replace_and_move(long round)
{
	int fd = OK(open("m/sub/next", O_WRONLY | O_CREAT | O_EXCL, 0644));

	EQUAL(write(fd, &round, sizeof(round)), sizeof(round));
	close(fd);
	OK(rename("m/sub/next", "m/sub/current"));
	/* This is a name of the counters */
	OK(round % 2 ? rename("m/link", "m/sub/link") : rename("m/sub/link", "m/link"));
}

static void read_everything(long)
{
	static long newest;
	long epoch = log_epoch, records[RECORDS], count, *private;
	struct dirent **entries;
	int fd = OK(open("m/sub/current", O_RDONLY));

	private = (long *)OK((long)mmap(NULL, PAGE, PROT_READ, MAP_PRIVATE, fd, 0));
	CHECK(*private >= newest);
	newest = *private;
	munmap(private, PAGE);
	close(fd);

	count = OK(pread(log_fd, records, sizeof(records), 0)) / sizeof(long);
	while (epoch % 2 == 0 && epoch == log_epoch && count--)
		EQUAL(records[count], count + 1);

	CHECK((count = scandir("m/sub", &entries, NULL, NULL)) >= 3);
	while (count--)
		free(entries[count]);
	free(entries);
}

static struct worker {
	void (*step)(long round);
	pthread_t thread;
	atomic_long rounds;
	long rounds_seen;
} workers[] = {
	{ .step = write_counter }, { .step = store_counter }, { .step = append_record },
	{ .step = replace_and_move }, { .step = read_everything },
};

static void *work(void *argument)
{
	struct worker *worker = argument;

	/* Together they get about as much time as the thread that switches */
	OK(setpriority(PRIO_PROCESS, gettid(), 7));
	do
		worker->step(worker->rounds + 1);
	while (++worker->rounds && !stopping);
	return NULL;
}

TEST(stress)
{
	unsigned long changed = 0;

	start();
	OK(mkdir("m/sub", 0755));
	OK(ftruncate(create("m/sub/current", ""), sizeof(long)));
	OK(ftruncate(counters = create("m/counters", ""), 3 * sizeof(long)));
	OK(link("m/counters", "m/link"));
	mapped = (long *)map_shared(counters, PAGE);
	log_fd = OK(open("m/log", O_RDWR | O_CREAT | O_APPEND, 0644));
	map_shared(log_fd, PAGE); /* so that it is read through the overlay's own cache */

	for (size_t i = 0; i < COUNT(workers); i++)
		EQUAL(pthread_create(&workers[i].thread, NULL, work, &workers[i]), 0);
	for (unsigned long count = 1; count <= setting.switches; count++) {
		/* Each in its turn gets a round done, however the threads are scheduled */
		struct worker *worker = &workers[count % COUNT(workers)];

		while (worker->rounds == worker->rounds_seen)
			usleep(200);
		worker->rounds_seen = worker->rounds;
		checkpoint_live();
		changed += has_entries(layer(depth - 1));
		if (depth == MAX_DEPTH)
			flatten();
		if (count % 1000 == 0)
			printf("%lu switches\n", count);
	}
	stopping = true;
	for (size_t i = 0; i < COUNT(workers); i++)
		EQUAL(pthread_join(workers[i].thread, NULL), 0);

	checkpoint_live();
	mount_fresh();
	EQUAL(number_in("fresh/counters", 0), workers[0].rounds);
	EQUAL(number_in(workers[3].rounds % 2 ? "fresh/sub/link" : "fresh/link", 1), workers[1].rounds);
	EQUAL(stat_of("fresh/log").st_size, ((workers[2].rounds - 1) % RECORDS + 1) * sizeof(long));
	EQUAL(number_in("fresh/sub/current", 0), workers[3].rounds);
	printf("%lu switches sealed %lu layers with changes: %ld writes, %ld stores, %ld appends, %ld renames, %ld reads\n",
	       generation(), changed, workers[0].rounds, workers[1].rounds, workers[2].rounds, workers[3].rounds,
	       workers[4].rounds);
}
