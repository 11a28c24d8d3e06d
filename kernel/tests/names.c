/* Inode numbers, hard links, directories, and what else is tied to a name. */
#include "test.h"

#include <sys/inotify.h>
#include <sys/socket.h>
#include <sys/un.h>

static void expect_numbers(const char **names, const ino_t *numbers)
{
	DIR *directory = opendir("m");

	for (struct dirent *entry; (entry = readdir(directory));) {
		if (strcmp(entry->d_name, ".."))
			EQUAL(entry->d_ino, stat_of(text("m/%s", entry->d_name)).st_ino);
	}
	closedir(directory);
	for (int i = 0; names[i]; i++) {
		EQUAL(stat_of(names[i]).st_ino, numbers[i]);
		EQUAL(stat_of(names[i]).st_dev, stat_fd(root).st_dev);
	}
}

TEST(inode_numbers_hold)
{
	const char **names = LIST("m", "m/low", "m/lowdir", "m/new", "m/newdir");
	ino_t numbers[5];

	put("base/low", "");
	OK(mkdir("base/lowdir", 0755));
	start();
	put("m/new", "");
	OK(mkdir("m/newdir", 0755));
	for (int i = 0; names[i]; i++)
		numbers[i] = stat_of(names[i]).st_ino;
	for (int round = 0; round < 2; round++) {
		checkpoint();
		expect_numbers(names, numbers);
		for (int i = 1; names[i]; i++)
			OK(chmod(names[i], 0700));
		forget_names();
		expect_numbers(names, numbers);
	}
	roll_back(2);
	expect_numbers(names, numbers);
	EQUAL(listxattr("m/low", NULL, 0), 0);
}

TEST(two_files_never_share_a_number_after_going_back)
{
	ino_t a, b;

	put("base/a", "a");
	put("base/b", "b");
	start();
	a = stat_of("m/a").st_ino;
	b = stat_of("m/b").st_ino;
	OK(rename("m/b", "m/a"));
	roll_back(1);
	expect_numbers(LIST("m/a", "m/b"), (ino_t[]){ a, b });
}

TEST(an_open_file_keeps_its_number_in_a_copied_layer)
{
	ino_t number;

	start();
	number = stat_fd(create("m/file", "")).st_ino;
	checkpoint();
	flatten();
	expect_numbers(LIST("m/file"), &number);
}

static void expect_linked(const char *a, const char *b, const char *content, int count)
{
	EQUAL(stat_of(a).st_ino, stat_of(b).st_ino);
	EQUAL(stat_of(a).st_nlink, count);
	SAME(get(a), content);
	SAME(get(b), content);
}

TEST(hard_links_hold)
{
	start();
	OK(mkdir("m/sub", 0755));
	put("m/a", "one");
	OK(link("m/a", "m/sub/b"));
	OK(link("m/a", "m/c"));
	checkpoint();
	forget_names();
	put("m/a", "two");
	expect_linked("m/a", "m/sub/b", "two", 3);
	checkpoint();
	OK(unlink("m/c"));
	checkpoint();
	OK(rename("m/a", "m/moved"));
	checkpoint();
	expect_linked("m/moved", "m/sub/b", "two", 2);
	mount_fresh();
	expect_linked("fresh/moved", "fresh/sub/b", "two", 2);
}

TEST(a_name_that_comes_back_joins_its_link)
{
	int fd;

	start();
	fd = create("m/a", "one");
	OK(link("m/a", "m/b"));
	checkpoint();
	OK(unlink("m/b"));
	roll_back(2);
	SAME(get("m/b"), "one");
	put_fd(fd, "two");
	expect_linked("m/a", "m/b", "two", 2);
}

TEST(a_link_that_was_never_looked_up_is_left_behind)
{
	put("base/a", "old");
	OK(link("base/a", "base/b"));
	OK(link("base/a", "base/unseen"));
	start();
	stat_of("m/b");
	put("m/a", "new");
	expect_linked("m/a", "m/b", "new", 2);
	SAME(get("m/unseen"), "old");
	CHECK(stat_of("m/unseen").st_ino != stat_of("m/a").st_ino);
}

TEST(a_half_read_directory_goes_on)
{
	int seen[20] = { }, fd, size;
	struct dirent64 entry;

	start();
	OK(mkdir("m/sub", 0755));
	for (size_t i = 0; i < COUNT(seen); i++)
		put(text("m/sub/%zu", i), "");
	fd = OK(open("m/sub", O_RDONLY));
	/* There is room for one entry */
	for (int count = 0; (size = OK(getdents64(fd, &entry, 32))); count++) {
		if (*entry.d_name != '.')
			seen[atoi(entry.d_name)]++;
		if (count % 8 == 4) {
			checkpoint();
			OK(chmod("m/sub/3", 0600));
		}
	}
	for (size_t i = 0; i < COUNT(seen); i++)
		EQUAL(seen[i], 1);
	OK(fsync(fd));

	roll_back(1);
	OK(lseek(fd, 0, SEEK_SET));
	FAILS(getdents64(fd, &entry, sizeof(entry)), ENOENT);
	FAILS(mkdirat(fd, "new", 0755), ENOENT);
}

TEST(a_name_that_cannot_be_looked_up_is_listed)
{
	const char *attribute = setting.unprivileged ? "user.overlay.redirect" : "trusted.overlay.redirect";
	struct dirent **entries;

	OK(mkdir("top", 0755));
	OK(mkdir("top/bad", 0755));
	OK(setxattr("top/bad", attribute, "not/absolute", 12, 0));
	start();
	OK(switch_to(upper, "work", LIST("top", "base")));
	FAILS(access("m/bad", F_OK), EINVAL);
	EQUAL(scandir("m", &entries, NULL, NULL), 3);
}

static void expect_event(int watch, uint32_t mask)
{
	char events[256] __attribute__((aligned(8)));

	OK(read(watch, events, sizeof(events)));
	EQUAL(((struct inotify_event *)events)->mask, mask);
}

TEST(watches_hold)
{
	int watch = OK(inotify_init1(IN_NONBLOCK));

	start();
	put("m/file", "");
	OK(mkdir("m/sub", 0755));
	OK(inotify_add_watch(watch, "m/file", IN_MODIFY));
	OK(inotify_add_watch(watch, "m/sub", IN_CREATE));
	for (int round = 0; round < 3; round++) {
		checkpoint();
		if (round)
			forget_names();
		FAILS(read(watch, (char[64]){ }, 64), EAGAIN);
		put("m/file", "changed");
		expect_event(watch, IN_MODIFY);
		put(text("m/sub/%d", round), "");
		expect_event(watch, IN_CREATE);
	}
}

TEST(sockets_and_fifos_hold)
{
	struct sockaddr_un address = { AF_UNIX, "m/socket" };
	int server = OK(socket(AF_UNIX, SOCK_DGRAM | SOCK_NONBLOCK, 0)), reader;
	char byte;

	start();
	OK(bind(server, &address, sizeof(address)));
	OK(mkfifo("m/fifo", 0644));
	reader = OK(open("m/fifo", O_RDONLY | O_NONBLOCK));
	for (int round = 0; round < 3; round++) {
		checkpoint();
		if (round == 2)
			flatten();
		OK(sendto(OK(socket(AF_UNIX, SOCK_DGRAM, 0)), "s", 1, 0, &address, sizeof(address)));
		EQUAL(read(server, &byte, 1), 1);
		EQUAL(write(OK(open("m/fifo", O_WRONLY | O_NONBLOCK)), "f", 1), 1);
		EQUAL(read(reader, &byte, 1), 1);
		OK(chmod("m/socket", 0700));
		OK(chmod("m/fifo", 0600));
	}
}

TEST(mounts_stay_while_their_names_do)
{
	OK(mkdir("bound", 0755));
	start();
	OK(mkdir("m/point", 0755));
	OK(mkdir("m/shown", 0755));
	OK(mount("tmpfs", "m/point", "tmpfs", 0, NULL));
	OK(mount("m/shown", "bound", NULL, MS_BIND, NULL));
	put("m/point/file", "mounted");
	checkpoint();
	put("bound/file", "bound");
	SAME(get("m/shown/file"), "bound");
	checkpoint();
	SAME(get("m/point/file"), "mounted");

	roll_back(1);
	SAME(get("m/point/file"), "<ENOENT>");
	SAME(get("bound/file"), "<ENOENT>");
	OK(mkdir("m/point", 0755));
	SAME(get("m/point/file"), "<ENOENT>");
	OK(umount("bound"));
	stop();
}
