/* The ioctls: what they refuse, and the life of stacks. */
#include "test.h"

#include <linux/capability.h>
#include <poll.h>
#include <sched.h>
#include <sys/inotify.h>
#include <sys/syscall.h>

static void make_directories(const char **names)
{
	while (*names)
		OK(mkdir(*names++, 0755));
}

TEST(a_switch_shows_the_new_stack)
{
	make_directories(LIST("top", "bottom", "u", "w"));
	put("base/old", "old");
	put("top/both", "top");
	put("bottom/both", "bottom");
	put("bottom/low", "low");
	put("u/high", "high");
	start();
	SAME(get("m/old"), "old");
	SAME(get("m/low"), "<ENOENT>");
	EQUAL(generation(), 0);

	OK(switch_to("u", "w", LIST("top", "bottom")));
	EQUAL(generation(), 1);
	SAME(get("m/old"), "<ENOENT>");
	SAME(get("m/both"), "top");
	SAME(get("m/low"), "low");
	SAME(get("m/high"), "high");
	put("m/low", "new");
	SAME(get("u/low"), "new");
	SAME(get("bottom/low"), "low");
}

TEST(an_ordinary_overlay_refuses)
{
	uint64_t count;

	mount_overlay("");
	FAILS(ioctl(root, OVL_IOC_GENERATION, &count), EOPNOTSUPP);
	FAILS(try_checkpoint(), EOPNOTSUPP);
}

TEST(a_mount_refuses_what_cannot_switch)
{
	make_directories(LIST("u", "w", "m", "other"));
	FAILS(mount("o", "m", "overlay", 0, "switchable,lowerdir=base:other"), EINVAL);
	FAILS(mount("o", "m", "overlay", 0, "switchable,lowerdir=base,upperdir=u,workdir=w,userxattr,xino=on"), EINVAL);
	if (setting.unprivileged)
		return;
	FAILS(mount("o", "m", "overlay", 0, "switchable,lowerdir=base,upperdir=u,workdir=w,metacopy=on"), EINVAL);
	FAILS(mount("o", "m", "overlay", 0, "switchable,lowerdir=base,upperdir=u,workdir=w,index=on"), EINVAL);
}

static void refuse_bad_structures(void)
{
	int lower = OK(open("base", O_PATH));
	const struct ovl_switch_args good = { 0, 1, OK(open("u", O_PATH)), OK(open("w", O_PATH)), (uintptr_t)&lower };
	struct ovl_switch_args bad;

#define REFUSES(field, value, error) (bad = good, bad.field = (value), FAILS(ioctl(root, OVL_IOC_SWITCH, &bad), error))
	REFUSES(flags, 1, EINVAL);
	REFUSES(nr_lower, 0, EINVAL);
	REFUSES(nr_lower, 501, EINVAL);
	REFUSES(lower_fds, 8, EFAULT);
	FAILS(ioctl(root, OVL_IOC_SWITCH, NULL), EFAULT);
	FAILS(ioctl(root, OVL_IOC_GENERATION, NULL), EFAULT);
	FAILS(ioctl(root, OVL_IOC_SWITCH + 1, &good), ENOTTY);
	FAILS(ioctl(OK(open("m/sub", O_RDONLY)), OVL_IOC_SWITCH, &good), EINVAL);
	FAILS(ioctl(OK(open("m/file", O_RDONLY)), OVL_IOC_SWITCH, &good), ENOTTY);

	OK(mount("m", "bound", NULL, MS_BIND, NULL));
	OK(mount(NULL, "bound", NULL, MS_REMOUNT | MS_BIND | MS_RDONLY, NULL));
	FAILS(ioctl(OK(open("bound", O_RDONLY)), OVL_IOC_SWITCH, &good), EROFS);
	/* The descriptors are of another mount namespace then */
	join(SPAWN(OK(unshare(CLONE_NEWNS)); FAILS(ioctl(root, OVL_IOC_SWITCH, &good), EINVAL)));
}

static void refuse_bad_directories(void)
{
	int removed = OK(open("removed", O_PATH));

	OK(rmdir("removed"));
	FAILS(switch_to(text("/proc/self/fd/%d", removed), "w", LIST("base")), ENOENT);
	FAILS(switch_to("none", "w", LIST("base")), EBADF);
	FAILS(switch_to("u", "none", LIST("base")), EBADF);
	FAILS(switch_to("u", "w", LIST("base", "none")), EBADF);
	FAILS(switch_to("base/file", "w", LIST("base")), ENOTDIR);
	FAILS(switch_to("u", "base/file", LIST("base")), ENOTDIR);
	FAILS(switch_to("u", "w", LIST("base/file")), ENOTDIR);
	FAILS(switch_to("u", "u", LIST("base")), EINVAL);
	FAILS(switch_to("w/sub", "w", LIST("base")), EINVAL);
	FAILS(switch_to("u", "w", LIST("m")), EINVAL);

	FAILS(switch_to("u", "u/sub", LIST("base")), ELOOP);
	FAILS(switch_to("base", "w", LIST("other")), ELOOP);
	FAILS(switch_to("u", "base", LIST("other")), ELOOP);
	FAILS(switch_to("base/sub", "w", LIST("other")), ELOOP);
	FAILS(switch_to("other/sub", "w", LIST("other")), ELOOP);
	FAILS(switch_to("u", "other/sub", LIST("other")), ELOOP);
	FAILS(switch_to("u", "w", LIST("u")), ELOOP);
	FAILS(switch_to("u", "w", LIST("w")), ELOOP);
	FAILS(switch_to("u", "w", LIST("u/sub")), ELOOP);
	FAILS(switch_to("u", "w", LIST("w/sub")), ELOOP);
	FAILS(switch_to("u", "w", LIST("base", "base")), ELOOP);
	FAILS(switch_to("u", "w", LIST("other", "other/sub")), ELOOP);

	OK(mount("tmpfs", "memory", "tmpfs", 0, NULL));
	make_directories(LIST("memory/u", "memory/w"));
	FAILS(switch_to("memory/u", "memory/w", LIST("base")), EXDEV);
	FAILS(switch_to("u", "memory/w", LIST("base")), EINVAL);
}

static void refuse_without_privilege(void)
{
	struct __user_cap_header_struct header = { .version = _LINUX_CAPABILITY_VERSION_3 };
	struct __user_cap_data_struct data[2];

	OK(syscall(SYS_capget, &header, data));
	data[0].effective &= ~(1 << CAP_SYS_ADMIN);
	OK(syscall(SYS_capset, &header, data));
	FAILS(switch_to("u", "w", LIST("base")), EPERM);
	EQUAL(generation(), 0);
	OK(unshare(CLONE_NEWUSER));
	FAILS(switch_to("u", "w", LIST("base")), EPERM);
}

TEST(a_refused_switch_changes_nothing)
{
	uint64_t before;
	char *mapped;
	int fd;

	make_directories(LIST("u", "u/sub", "w", "w/sub", "other", "other/sub", "base/sub", "memory", "bound", "removed"));
	put("base/file", "base");
	start();
	fd = create("m/open", "one");
	mapped = map_shared(fd, PAGE);
	mapped[0] = 'O';
	before = digest("u", WITH_TIMES) + digest("w", WITH_TIMES) + digest("other", WITH_TIMES);

	refuse_bad_structures();
	refuse_bad_directories();
	join(SPAWN(refuse_without_privilege()));

	EQUAL(generation(), 0);
	EQUAL(digest("u", WITH_TIMES) + digest("w", WITH_TIMES) + digest("other", WITH_TIMES), before);
	mapped[1] = 'N';
	OK(fsync(fd));
	SAME(get(text("%s/open", upper)), "ONe");
	OK(switch_to("u", "w", LIST(upper, "base")));
	SAME(get_fd(fd), "ONe");
}

TEST(a_full_disk_loses_no_store)
{
	char *mapped;
	int fd;

	OK(mkdir("small", 0755));
	OK(mount("tmpfs", "small", "tmpfs", 0, "size=64k"));
	OK(chdir("small"));
	OK(mkdir("base", 0755));
	start();
	fd = create("m/sparse", "");
	OK(ftruncate(fd, 4));
	mapped = map_shared(fd, PAGE);
	memcpy(mapped, "kept", 4);
	fd = create("filler", "");
	OK(fallocate(fd, 0, 0, 64 << 10));

	FAILS(syncfs(root), ENOSPC);
	FAILS(try_checkpoint(), ENOSPC);
	FAILS(try_checkpoint(), ENOSPC);
	EQUAL(generation(), 0);
	OK(ftruncate(fd, 0));
	checkpoint_live();
	SAME(get(text("%s/sparse", layer(1))), "kept");
}

/* It takes more than ten seconds */
TEST_BY_NAME(a_stuck_write_fails_the_switch)
{
	int fd, disk = OK(open(".", O_RDONLY)), result, error;
	pid_t writer;

	if (setting.unprivileged)
		skip("only root can freeze a file system");
	make_directories(LIST("u", "w"));
	start();
	fd = create("m/file", "old");
	OK(ioctl(disk, FIFREEZE));
	await_sleep(writer = SPAWN(put_fd(fd, "new")));
	result = switch_to("u", "w", LIST(upper, "base"));
	error = errno;
	OK(ioctl(disk, FITHAW));
	CHECK(result == -1 && error == EBUSY);
	join(writer);
	EQUAL(generation(), 0);
	SAME(get(text("%s/file", upper)), "new");
	OK(switch_to("u", "w", LIST(upper, "base")));
}

/* Gives a watch that fires when the last stack with this layer has been freed */
static int use_layer_in_memory(void)
{
	int watch = OK(inotify_init());

	mkdir("memory", 0755);
	OK(mount("tmpfs", "memory", "tmpfs", 0, NULL));
	OK(mkdir("memory/sub", 0755));
	put("memory/sub/file", "text");
	OK(switch_to(upper, "work", LIST("memory")));
	OK(inotify_add_watch(watch, "memory", IN_UNMOUNT));
	OK(umount("memory"));
	SAME(get("m/sub/file"), "text");
	return watch;
}

static bool fires(int watch, int milliseconds)
{
	return OK(poll(&(struct pollfd){ watch, POLLIN, 0 }, 1, milliseconds));
}

TEST(a_stack_is_freed_after_its_last_user)
{
	int used, cached, last, fd;

	start();
	used = use_layer_in_memory();
	fd = OK(open("m/sub/file", O_RDONLY));
	OK(switch_to(upper, "work", LIST("base")));
	SAME(get("m/sub/file"), "<ENOENT>");
	cached = use_layer_in_memory();
	OK(switch_to(upper, "work", LIST("base")));
	CHECK(fires(cached, 60000));
	CHECK(!fires(used, 0));
	SAME(get_fd(fd), "text");
	close(fd);
	CHECK(fires(used, 60000));

	/* This one is never used again, and no sweep comes after it is closed */
	used = use_layer_in_memory();
	fd = OK(open("m/sub/file", O_RDONLY));
	cached = use_layer_in_memory();
	last = use_layer_in_memory();
	OK(link("m/sub/file", "m/link"));
	OK(switch_to(upper, "work", LIST("base")));
	CHECK(fires(last, 60000));
	close(fd);
	CHECK(fires(used, 60000) && fires(cached, 60000));

	last = use_layer_in_memory();
	stop();
	CHECK(fires(last, 60000));
}

TEST(a_work_directory_that_is_kept_stays_clean)
{
	uint64_t before;

	put("base/a", "");
	put("base/b", "");
	start();
	before = digest("work", CONTENTS);
	for (const char **name = LIST("m/a", "m/b"); *name; name++) {
		OK(unlink(*name));
		checkpoint();
	}
	EQUAL(digest("work", CONTENTS), before);
}
