/* Seeded operations, whose results on the overlay must be those on a plain directory. */
#include "operations.h"

#include <pthread.h>
#include <stdatomic.h>

static atomic_bool stopping;
static atomic_long steps_taken;

static void fill_base(void)
{
	srandom(setting.seed);
	OK(mkdir("base/d", 0755));
	OK(mkdir("base/e", 0755));
	put("base/a", "a in the base");
	put("base/d/a", "d/a in the base");
}

static void change_stack(struct side *overlay, struct side *plain)
{
	static uint64_t shown[64];
	int choice = random() % 10;

	if (choice == 0) {
		forget_names();
	} else if (choice == 1 && depth > 1) {
		empty_all(overlay);
		roll_back(2 + random() % (depth - 1));
		EQUAL(digest("m", CONTENTS), shown[depth]);
		close(plain->directory);
		remove_tree("plain");
		copy_tree("m", "plain");
		open_side(plain, "plain");
	} else {
		checkpoint();
		shown[depth] = digest("plain", CONTENTS);
		if (depth < 10)
			return;
		flatten();
		EQUAL(digest(layer(0), CONTENTS), digest("plain", CONTENTS));
	}
}

static void *keep_switching(void *)
{
	while (!stopping) {
		long next = steps_taken + 8;

		checkpoint_live();
		if (depth == 10)
			flatten();
		while (steps_taken < next && !stopping)
			usleep(1000);
	}
	return NULL;
}

static pthread_t start_thread(void *(*function)(void *))
{
	pthread_t thread;

	EQUAL(pthread_create(&thread, NULL, function, NULL), 0);
	return thread;
}

static void expect_layers_to_show(const char *path)
{
	checkpoint();
	mount_fresh();
	EQUAL(digest("fresh", CONTENTS), digest(path, CONTENTS));
}

/* Without redirects, no overlay can move a lower directory */
static bool is_refused_move(const struct operation *op, long result)
{
	return result == -EXDEV && setting.unprivileged &&
	       (op->kind == MOVE_DIRECTORY || op->kind == RENAME || op->kind == EXCHANGE);
}

static void compare_with_plain(bool concurrent)
{
	struct side overlay = { }, plain = { };
	pthread_t switcher = 0;

	fill_base();
	copy_tree("base", "plain");
	start();
	open_side(&overlay, "m");
	open_side(&plain, "plain");
	if (concurrent)
		switcher = start_thread(keep_switching);
	for (; steps_taken < (long)setting.steps; steps_taken++) {
		struct operation op = draw();
		long got = outcome(&overlay, &op), wanted;

		if (is_refused_move(&op, got))
			continue;
		wanted = outcome(&plain, &op);
		if (got != wanted || overlay.seen != plain.seen)
			FAIL("seed %lu, step %ld, kind %d on %s or slot %d: %ld (%lx), not %ld (%lx)", setting.seed,
			     steps_taken, op.kind, op.file, op.slot, got, overlay.seen, wanted, plain.seen);
		if (!concurrent && random() % 16 == 0)
			change_stack(&overlay, &plain);
	}
	stopping = true;
	if (concurrent)
		EQUAL(pthread_join(switcher, NULL), 0);
	EQUAL(digest("m", CONTENTS), digest("plain", CONTENTS));
	expect_layers_to_show("plain");
}

TEST(it_acts_as_a_plain_directory)
{
	compare_with_plain(false);
}

TEST(it_acts_as_a_plain_directory_during_switches)
{
	compare_with_plain(true);
}

static void *act_at_random(void *)
{
	struct side side = { .shared = true };

	open_side(&side, "m");
	while (steps_taken++ < (long)setting.steps) {
		struct operation op = draw();
		long result = outcome(&side, &op);

		if (result == -EIO || result == -ESTALE || result == -EAGAIN || result == -EROFS)
			FAIL("kind %d on %s or slot %d: %s", op.kind, op.file, op.slot, strerror(-result));
	}
	return NULL;
}

TEST(racing_operations_leave_layers_that_show_the_same)
{
	pthread_t switcher, actors[4];

	fill_base();
	start();
	switcher = start_thread(keep_switching);
	for (size_t i = 0; i < COUNT(actors); i++)
		actors[i] = start_thread(act_at_random);
	for (size_t i = 0; i < COUNT(actors); i++)
		EQUAL(pthread_join(actors[i], NULL), 0);
	stopping = true;
	EQUAL(pthread_join(switcher, NULL), 0);
	expect_layers_to_show("m");
}

/* For comparing two modules */
TEST_BY_NAME(trace_an_ordinary_overlay)
{
	struct side side = { };
	uint64_t hash = 0;

	fill_base();
	OK(link("base/a", "base/e/a"));
	mount_overlay("");
	open_side(&side, "m");
	for (unsigned long step = 0; step < setting.steps; step++) {
		struct operation op = draw();
		long result = outcome(&side, &op);

		hash = mix(hash ^ side.seen, &result, sizeof(result));
	}
	printf("results %lx, overlay %lx, upper %lx\n", hash, digest("m", CONTENTS), digest(upper, CONTENTS));
}
