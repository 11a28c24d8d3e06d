/* Mappings across switches, and their coherence with reads and writes. */
#include "test.h"

#include <sys/resource.h>

TEST(a_shared_mapping_follows)
{
	char *mapped;
	int fd;

	start();
	fd = create("m/file", "....");
	mapped = map_shared(fd, PAGE);
	close(fd);
	mapped[0] = 'a';
	checkpoint();
	SAME(get(text("%s/file", layer(1))), "a...");
	SAME(mapped, "a...");
	FAILS(access(text("%s/file", upper), F_OK), ENOENT);

	mapped[1] = 'b';
	SAME(get("m/file"), "ab..");
	checkpoint();
	mapped[2] = 'c';
	roll_back(2);
	SAME(mapped, "a...");
	mapped[3] = 'd';
	OK(munmap(mapped, PAGE));
	forget_names();
	SAME(get(text("%s/file", upper)), "a..d");
}

TEST(a_mapping_of_a_deleted_file_is_private)
{
	char *mapped;

	start();
	mapped = map_shared(create("m/file", "old"), PAGE);
	checkpoint();
	OK(unlink("m/file"));
	put("m/file", "new");
	mapped[0] = 'O';
	checkpoint();
	mapped[1] = 'L';
	checkpoint();
	SAME(mapped, "OLd");
	SAME(get("m/file"), "new");
}

TEST(a_private_mapping_keeps_its_file)
{
	char *before, *after;
	int fd;

	start();
	fd = create("m/file", "old");
	map_shared(fd, PAGE)[0] = 'O';
	before = mmap(NULL, PAGE, PROT_READ | PROT_WRITE, MAP_PRIVATE, fd, 0);
	checkpoint();
	put_fd(fd, "new");
	checkpoint();
	after = mmap(NULL, PAGE, PROT_READ, MAP_PRIVATE, fd, 0);
	before[2] = '!';
	SAME(before, "Ol!");
	SAME(after, "new");
}

TEST(a_program_runs_from_the_overlay)
{
	int fd, program = OK(open("/guest/busybox", O_RDONLY));
	size_t size = stat_fd(program).st_size;

	start();
	fd = OK(open("m/true", O_WRONLY | O_CREAT, 0755));
	EQUAL(write(fd, mmap(NULL, size, PROT_READ, MAP_PRIVATE, program, 0), size), size);
	close(fd);
	checkpoint();
	join(SPAWN(OK(execl("m/true", "true", NULL))));
}

TEST(reads_writes_and_mappings_agree)
{
	char *mapped, *watching, piped[8] = "";
	int fd, ends[2], status;

	start();
	fd = create("m/file", "");
	mapped = map_shared(fd, 2 * PAGE);
	watching = mmap(NULL, PAGE, PROT_READ, MAP_SHARED, OK(open("m/file", O_RDONLY)), 0);
	OK(pipe(ends));
	for (int round = 0; round < 2; round++) {
		put_fd(fd, "abcd");
		SAME(watching, "abcd");
		mapped[0] = 'A';
		EQUAL(pwrite(fd, "e", 1, 4), 1);
		SAME(watching, "Abcde");
		mapped[1] = 'B';
		EQUAL(splice(fd, &(loff_t){ 0 }, ends[1], NULL, 5, 0), 5);
		EQUAL(read(ends[0], piped, 5), 5);
		SAME(piped, "ABcde");
		mapped[2] = 'C';
		OK(ftruncate(fd, 3));
		OK(ftruncate(fd, 2 * PAGE));
		SAME(mapped, "ABC");
		mapped[PAGE] = 1;
		OK(ftruncate(fd, 1));
		OK(waitpid(SPAWN(signal(SIGBUS, _exit); mapped[PAGE] = 2), &status, 0));
		EQUAL(WEXITSTATUS(status), SIGBUS);
		checkpoint();
	}
}

TEST(the_buffer_can_map_the_same_file)
{
	char *mapped;
	int fd;

	start();
	fd = create("m/file", "abc");
	OK(ftruncate(fd, 3 * PAGE));
	mapped = map_shared(fd, 3 * PAGE);
	checkpoint();
	EQUAL(pwrite(fd, mapped, 3, PAGE), 3);
	checkpoint();
	EQUAL(pread(fd, mapped + 2 * PAGE, 3, PAGE), 3);
	EQUAL(pwrite(fd, mapped + 2 * PAGE, 3, 2 * PAGE + 3), 3);
	checkpoint();
	EQUAL(pread(fd, mapped + 3, 3, 0), 3);
	EQUAL(pwrite(OK(open("m/file", O_WRONLY | O_DIRECT)), mapped, PAGE, PAGE), PAGE);
	for (int page = 0; page < 3; page++)
		SAME(mapped + page * PAGE, "abcabc");
}

TEST(a_store_outlives_a_task_with_a_size_limit)
{
	int fd;

	start();
	put("m/file", "old");
	join(SPAWN(fd = OK(open("m/file", O_RDWR)); map_shared(fd, PAGE)[2] = 'D';
		   OK(setrlimit(RLIMIT_FSIZE, &(struct rlimit){ 1, 1 }))));
	forget_names();
	SAME(get("m/file"), "olD");
}

TEST(syncfs_writes_mappings_back)
{
	start();
	map_shared(create("m/file", "old"), PAGE)[0] = 'O';
	OK(syncfs(root));
	SAME(get(text("%s/file", upper)), "Old");
}
