/* overlay-test [-s SEED] [-n STEPS] [-w SWITCHES] [-o ext4|xfs|root|user]... [TEST...] */
#include "test.h"

#include <grp.h>
#include <sched.h>
#include <stdarg.h>
#include <sys/prctl.h>

#define NOBODY 65534
#define SKIPPED 77

struct setting setting = { .seed = 1, .steps = 600, .switches = 60 };

static struct test {
	const char *name;
	void (*run)(void);
	bool only_by_name, named;
} tests[100];
static size_t test_count;

void add_test(const char *name, void (*run)(void), bool only_by_name)
{
	CHECK(test_count < COUNT(tests));
	tests[test_count++] = (struct test){ name, run, only_by_name, false };
}

void fail(const char *file, int line, const char *format, ...)
{
	va_list arguments;

	va_start(arguments, format);
	vprintf(format, arguments);
	printf(" at %s:%d\n", basename(file), line);
	_exit(1);
}

void skip(const char *why)
{
	printf("skipped, since %s: ", why);
	_exit(SKIPPED);
}

static void become_unprivileged(void)
{
	OK(chown(".", NOBODY, NOBODY));
	OK(setgroups(0, NULL));
	OK(setgid(NOBODY));
	OK(setuid(NOBODY));
	OK(prctl(PR_SET_DUMPABLE, 1));
	OK(unshare(CLONE_NEWUSER));
	put("/proc/self/setgroups", "deny");
	put("/proc/self/uid_map", text("0 %d 1", NOBODY));
	put("/proc/self/gid_map", text("0 %d 1", NOBODY));
}

static void run_here(const struct test *test)
{
	char *directory = strdup(text("/mnt/%s/test-XXXXXX", setting.xfs ? "xfs" : "ext4"));

	CHECK(mkdtemp(directory));
	OK(chdir(directory));
	if (setting.unprivileged)
		become_unprivileged();
	OK(unshare(CLONE_NEWNS));
	OK(mount(NULL, "/", NULL, MS_REC | MS_PRIVATE, NULL));
	OK(mkdir("base", 0755));
	test->run();
	check_sealed();
}

static bool run(const struct test *test, const char *where)
{
	int status;

	OK(waitpid(SPAWN(run_here(test)), &status, 0));
	if (WIFEXITED(status) && WEXITSTATUS(status) == SKIPPED) {
		printf("%s (%s)\n", test->name, where);
		return true;
	}
	if (status)
		printf("FAILED: %s (%s), with status %#x\n", test->name, where, status);
	return !status;
}

static void choose(const char *name)
{
	for (size_t i = 0; i < test_count; i++) {
		if (!strcmp(tests[i].name, name)) {
			tests[i].named = true;
			return;
		}
	}
	FAIL("there is no test %s", name);
}

int main(int argc, char **argv)
{
	const char *only[2] = { "", "" };
	int option, ran = 0, failed = 0;

	setvbuf(stdout, NULL, _IONBF, 0);
	if (!strstr(get("/proc/cmdline"), "deltabox_guest=1"))
		FAIL("this runs only in the guest: make test-kernel");
	while ((option = getopt(argc, argv, "s:n:w:o:")) != -1) {
		if (option == '?')
			return 2;
		if (option == 'o')
			only[*only[0] != 0] = optarg;
		else
			*(option == 's' ? &setting.seed : option == 'n' ? &setting.steps : &setting.switches) = atol(optarg);
	}
	for (int i = optind; i < argc; i++)
		choose(argv[i]);

	for (int variant = 0; variant < 4; variant++, setting.seed++) {
		const char *where = LIST("ext4, root", "ext4, user", "xfs, root", "xfs, user")[variant];

		setting.unprivileged = variant & 1;
		setting.xfs = variant & 2;
		if (!strstr(where, only[0]) || !strstr(where, only[1]))
			continue;
		for (size_t i = 0; i < test_count; i++) {
			if (optind < argc ? tests[i].named : !tests[i].only_by_name) {
				failed += !run(&tests[i], where);
				ran++;
			}
		}
	}
	printf("%d tests, %d failed\n", ran, failed);
	return failed || !ran;
}
