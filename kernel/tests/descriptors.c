/* Open files across switches. */
#include "test.h"

#include <linux/fiemap.h>
#include <sys/file.h>
#include <sys/sendfile.h>

static const char *sealed(int index, const char *name)
{
	return get(text("%s/%s", layer(index), name));
}

TEST(a_descriptor_is_copied_up_at_its_first_write)
{
	int writer, reader;

	start();
	OK(mkdir("m/sub", 0755));
	writer = create("m/sub/file", "one");
	reader = OK(open("m/sub/file", O_RDONLY));
	checkpoint();
	SAME(get_fd(writer), "one");
	OK(fsync(writer));
	OK(open("m/sub/file", O_RDWR));
	FAILS(access(text("%s/sub", upper), F_OK), ENOENT);

	EQUAL(write(writer, "two", 3), 3);
	SAME(get_fd(reader), "onetwo");
	SAME(get(text("%s/sub/file", upper)), "onetwo");
	SAME(sealed(1, "sub/file"), "one");
}

TEST(a_descriptor_follows_back_to_an_older_stack)
{
	int fd;

	start();
	fd = create("m/file", "first");
	checkpoint();
	put_fd(fd, "second, longer");
	OK(fchmod(fd, 0600));
	checkpoint();
	put_fd(fd, "third");
	roll_back(2);
	SAME(get_fd(fd), "first");
	EQUAL(stat_fd(fd).st_mode & 0777, 0644);
	EQUAL(lseek(fd, 0, SEEK_END), 5);
	put_fd(fd, "F");
	SAME(get("m/file"), "First");
}

TEST(a_deleted_file_never_overwrites_a_new_one)
{
	int fds[3];

	put("base/0", "old");
	start();
	fds[0] = OK(open("m/0", O_RDWR));
	fds[1] = create("m/1", "old");
	fds[2] = create("m/2", "old");
	OK(unlink("m/1"));
	checkpoint();
	OK(unlink("m/0"));
	put("m/0", "new");
	put("m/1", "new");
	put("m/next", "new");
	OK(rename("m/next", "m/2"));
	for (int round = 0; round < 3; round++) {
		for (int i = 0; i < 3; i++) {
			put_fd(fds[i], text("%d", round));
			SAME(get_fd(fds[i]), text("%dld", round));
			EQUAL(stat_fd(fds[i]).st_nlink, 0);
			SAME(get(text("m/%d", i)), "new");
		}
		checkpoint();
	}
}

TEST(a_file_that_a_switch_takes_away_goes_on_privately)
{
	int in_layer, in_upper, unused;
	char *original;

	start();
	OK(mkdir("m/sub", 0755));
	in_layer = create("m/sub/a", "layer");
	unused = create("m/c", "unused");
	checkpoint();
	original = strdup(text("%s/sub/a", layer(1)));
	in_upper = create("m/b", "upper");
	roll_back(1);

	FAILS(linkat(AT_FDCWD, text("/proc/self/fd/%d", unused), AT_FDCWD, "m/back", AT_SYMLINK_FOLLOW), ENOENT);
	put_fd(in_upper, "U");
	OK(mkdir("m/sub", 0755));
	put("m/sub/a", "new");
	put("m/b", "new");
	put_fd(in_layer, "L");
	checkpoint();
	put_fd(in_upper, "UP");
	SAME(get_fd(in_layer), "Layer");
	SAME(get_fd(in_upper), "UPper");
	SAME(get("m/sub/a"), "new");
	SAME(get("m/b"), "new");
	SAME(get(original), "layer");
}

TEST(a_temporary_file_can_be_linked_after_a_switch)
{
	int fd;

	start();
	fd = OK(open("m", O_TMPFILE | O_RDWR, 0644));
	put_fd(fd, "one");
	checkpoint();
	put_fd(fd, "t");
	OK(linkat(AT_FDCWD, text("/proc/self/fd/%d", fd), AT_FDCWD, "m/named", AT_SYMLINK_FOLLOW));
	checkpoint();
	put_fd(fd, "two");
	SAME(get("m/named"), "two");
	SAME(sealed(2, "named"), "tne");
	EQUAL(stat_of("m/named").st_ino, stat_fd(fd).st_ino);
}

TEST(every_kind_of_change_copies_up_first)
{
	int fd, source, appender, ends[2];

	start();
	source = create("m/source", "SOURCE");
	fd = create("m/file", "0123456789");
	appender = OK(open("m/file", O_WRONLY | O_APPEND));
	OK(pipe(ends));
	EQUAL(write(ends[1], "pipe", 4), 4);

#define AFTER_SWITCH(call, content) (checkpoint(), OK(call), SAME(get("m/file"), content))
	AFTER_SWITCH(ftruncate(fd, 8), "01234567");
	AFTER_SWITCH(write(appender, "+", 1), "01234567+");
	AFTER_SWITCH(splice(ends[0], NULL, fd, &(loff_t){ 1 }, 4, 0), "0pipe567+");
	AFTER_SWITCH(copy_file_range(source, &(loff_t){ 0 }, fd, &(loff_t){ 0 }, 2, 0), "SOipe567+");
	OK(lseek(fd, 0, SEEK_END));
	AFTER_SWITCH(sendfile(fd, source, &(off_t){ 0 }, 1), "SOipe567+S");
	AFTER_SWITCH(fallocate(fd, FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE, 3, 2), "SOi");
	AFTER_SWITCH(fchmod(fd, 0600), "SOi");
	AFTER_SWITCH(fchown(fd, 0, 0), "SOi");
	AFTER_SWITCH(futimens(fd, NULL), "SOi");
	AFTER_SWITCH(fsetxattr(fd, "user.note", "x", 1, 0), "SOi");
	AFTER_SWITCH(fremovexattr(fd, "user.note"), "SOi");
	AFTER_SWITCH(open("m/file", O_WRONLY | O_TRUNC), "");
	if (setting.xfs)
		AFTER_SWITCH(ioctl(fd, FICLONE, source), "SOURCE");
}

TEST(direct_io_follows)
{
	char *block = aligned_alloc(PAGE, PAGE);
	int fd;

	start();
	fd = OK(open("m/file", O_RDWR | O_CREAT | O_DIRECT, 0644));
	for (char round = 'a'; round < 'd'; round++) {
		memset(block, round, PAGE);
		EQUAL(pwrite(fd, block, PAGE, 0), PAGE);
		checkpoint();
		block[0] = 0;
		EQUAL(pread(fd, block, PAGE, 0), PAGE);
		EQUAL(block[0], round);
		EQUAL(sealed(depth - 1, "file")[0], round);
	}
}

TEST(a_splice_that_waits_holds_up_no_switch)
{
	int fd, ends[2];
	pid_t splicer;

	start();
	fd = create("m/file", "old");
	OK(pipe(ends));
	await_sleep(splicer = SPAWN(EQUAL(splice(ends[0], NULL, fd, NULL, 3, 0), 3)));
	checkpoint_live();
	EQUAL(write(ends[1], "new", 3), 3);
	join(splicer);
	SAME(get("m/file"), "oldnew");
	SAME(sealed(1, "file"), "old");
}

static void expect_locks(bool held)
{
	int fd = OK(open("m/file", O_RDWR));

	EQUAL(fcntl(fd, F_SETLK, &(struct flock){ .l_type = F_WRLCK, .l_start = 0, .l_len = 1 }), -held);
	EQUAL(fcntl(fd, F_OFD_SETLK, &(struct flock){ .l_type = F_WRLCK, .l_start = 1, .l_len = 1 }), -held);
	EQUAL(flock(fd, LOCK_EX | LOCK_NB), -held);
}

TEST(locks_hold)
{
	int fd;

	start();
	fd = create("m/file", "one");
	OK(fcntl(fd, F_SETLK, &(struct flock){ .l_type = F_WRLCK, .l_start = 0, .l_len = 1 }));
	OK(fcntl(fd, F_OFD_SETLK, &(struct flock){ .l_type = F_WRLCK, .l_start = 1, .l_len = 1 }));
	OK(flock(fd, LOCK_EX));
	checkpoint();
	join(SPAWN(expect_locks(true)));
	put_fd(fd, "two");
	join(SPAWN(expect_locks(true)));
	roll_back(2);
	flatten();
	join(SPAWN(expect_locks(true)));
	close(fd);
	join(SPAWN(expect_locks(false)));
}

TEST(copy_up_shares_blocks_where_it_can)
{
	struct fiemap *map = calloc(1, sizeof(*map) + sizeof(struct fiemap_extent));
	char data[8 * PAGE] = "";
	int fd;

	start();
	fd = create("m/file", "");
	EQUAL(write(fd, data, sizeof(data)), sizeof(data));
	checkpoint();
	put_fd(fd, "changed");
	*map = (struct fiemap){ .fm_start = 7 * PAGE, .fm_length = PAGE, .fm_extent_count = 1 };
	OK(ioctl(OK(open(text("%s/file", upper), O_RDONLY)), FS_IOC_FIEMAP, map));
	EQUAL(map->fm_mapped_extents, 1);
	EQUAL(!!(map->fm_extents->fe_flags & FIEMAP_EXTENT_SHARED), setting.xfs);
}
