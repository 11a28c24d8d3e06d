/* Reads, writes, sums and copies files and trees. */
#include "test.h"

#include <ftw.h>
#include <stdarg.h>
#include <sys/sendfile.h>

#define TEXT_SIZE 512

static char *next_text(void)
{
	static __thread char ring[64][TEXT_SIZE];
	static __thread unsigned int next;

	return ring[next++ % COUNT(ring)];
}

const char *text(const char *format, ...)
{
	char *result = next_text();
	va_list arguments;

	va_start(arguments, format);
	CHECK(vsnprintf(result, TEXT_SIZE, format, arguments) < TEXT_SIZE);
	va_end(arguments);
	return result;
}

void put_fd(int fd, const char *content)
{
	EQUAL(pwrite(fd, content, strlen(content), 0), strlen(content));
}

const char *get_fd(int fd)
{
	char *content = next_text();

	content[OK(pread(fd, content, TEXT_SIZE - 1, 0))] = 0;
	return content;
}

int create(const char *path, const char *content)
{
	int fd = open(path, O_RDWR | O_CREAT | O_TRUNC, 0644);

	if (fd < 0)
		FAIL("create %s: %m", path);
	EQUAL(write(fd, content, strlen(content)), strlen(content));
	return fd;
}

void put(const char *path, const char *content)
{
	OK(close(create(path, content)));
}

const char *get(const char *path)
{
	int fd = open(path, O_RDONLY | O_NOATIME);
	const char *content;

	if (fd < 0)
		return text("<%s>", strerrorname_np(errno));
	content = get_fd(fd);
	close(fd);
	return content;
}

struct stat stat_of(const char *path)
{
	struct stat status;

	if (lstat(path, &status))
		FAIL("stat %s: %m", path);
	return status;
}

struct stat stat_fd(int fd)
{
	struct stat status;

	OK(fstat(fd, &status));
	return status;
}

char *map_shared(int fd, size_t size)
{
	return (char *)OK((long)mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0));
}

void join(pid_t child)
{
	int status;

	OK(waitpid(child, &status, 0));
	EQUAL(status, 0);
}

void await_sleep(pid_t child)
{
	while (strstr(get(text("/proc/%d/stat", child)), ") R"))
		usleep(1000);
}

uint64_t mix(uint64_t hash, const void *data, size_t size)
{
	for (size_t at = 0; at < size; at += 8) {
		uint64_t word = 0;

		if (size - at >= 8)
			memcpy(&word, data + at, 8);
		else
			memcpy(&word, data + at, size - at);
		hash = (hash ^ word ^ size) * 0x9e3779b97f4a7c15;
		hash ^= hash >> 29;
	}
	return hash;
}

static uint64_t digest_xattrs(int fd)
{
	char names[1024], value[256];
	long size = OK(flistxattr(fd, names, sizeof(names)));
	uint64_t sum = 0;

	for (char *name = names; name < names + size; name += strlen(name) + 1) {
		/* These differ from run to run */
		bool varies = strstr(name, "overlay.origin") || strstr(name, "overlay.uuid");

		sum += mix(mix(0, name, strlen(name)), value, varies ? 0 : OK(fgetxattr(fd, name, value, sizeof(value))));
	}
	return sum;
}

static struct dirent *next_entry(DIR *directory)
{
	struct dirent *entry;

	do {
		errno = 0;
		entry = readdir(directory);
		EQUAL(errno, 0);
	} while (entry && (!strcmp(entry->d_name, ".") || !strcmp(entry->d_name, "..")));
	return entry;
}

bool has_entries(const char *path)
{
	DIR *directory = fdopendir(OK(open(path, O_RDONLY | O_NOATIME)));
	bool found = next_entry(directory);

	closedir(directory);
	return found;
}

static uint64_t digest_at(int parent, const char *name, enum detail detail)
{
	char data[4 * PAGE];
	struct stat status;
	uint64_t hash;
	long size;
	int fd;

	OK(fstatat(parent, name, &status, AT_SYMLINK_NOFOLLOW));
	hash = mix(0, &status.st_mode, sizeof(status.st_mode));
	if (!S_ISDIR(status.st_mode))
		hash += status.st_nlink;
	if (detail == WITH_TIMES)
		hash = mix(mix(hash, &status.st_mtim, sizeof(status.st_mtim)), &status.st_ctim, sizeof(status.st_ctim));
	if (S_ISLNK(status.st_mode))
		return mix(hash, data, OK(readlinkat(parent, name, data, sizeof(data))));
	if (!S_ISREG(status.st_mode) && !S_ISDIR(status.st_mode))
		return hash;
	if (detail == WITH_TIMES)
		hash = mix(hash, &status.st_atim, sizeof(status.st_atim));

	fd = OK(openat(parent, name, O_RDONLY | O_NOATIME));
	hash += digest_xattrs(fd);
	if (S_ISDIR(status.st_mode)) {
		DIR *directory = fdopendir(fd);

		for (struct dirent *entry; (entry = next_entry(directory));)
			hash += mix(digest_at(fd, entry->d_name, detail), entry->d_name, strlen(entry->d_name));
		closedir(directory);
		return hash;
	}
	for (long left = status.st_size; left > 0; left -= size) {
		CHECK((size = read(fd, data, sizeof(data))) > 0);
		hash = mix(hash, data, size);
	}
	close(fd);
	return hash;
}

uint64_t digest(const char *path, enum detail detail)
{
	return digest_at(AT_FDCWD, path, detail);
}

static struct {
	const char *from, *to;
	struct { ino_t ino; char path[128]; } links[64];
	size_t link_count;
} copying;

static void copy_file(const char *from, const char *to, const struct stat *status)
{
	int source = OK(open(from, O_RDONLY)), target = OK(open(to, O_WRONLY | O_CREAT | O_EXCL, 0600));
	char value[64];
	long size = fgetxattr(source, "user.note", value, sizeof(value));

	EQUAL(sendfile(target, source, NULL, status->st_size), status->st_size);
	if (size >= 0)
		OK(fsetxattr(target, "user.note", value, size, 0));
	OK(fchmod(target, status->st_mode));
	close(source);
	close(target);
}

static int copy_entry(const char *from, const struct stat *status, int, struct FTW *)
{
	const char *to = text("%s%s", copying.to, from + strlen(copying.from));
	char target[64] = "";

	if (S_ISDIR(status->st_mode))
		return OK(mkdir(to, status->st_mode));
	if (status->st_nlink > 1) {
		for (size_t i = 0; i < copying.link_count; i++) {
			if (copying.links[i].ino == status->st_ino)
				return OK(link(copying.links[i].path, to));
		}
		CHECK(copying.link_count < COUNT(copying.links));
		copying.links[copying.link_count].ino = status->st_ino;
		strcpy(copying.links[copying.link_count++].path, to);
	}
	if (S_ISLNK(status->st_mode)) {
		OK(readlink(from, target, sizeof(target) - 1));
		return OK(symlink(target, to));
	}
	if (!S_ISREG(status->st_mode))
		return OK(mknod(to, status->st_mode, 0));
	copy_file(from, to, status);
	return 0;
}

/* Keeps hard links, modes and the attribute "user.note" */
void copy_tree(const char *from, const char *to)
{
	copying.from = from;
	copying.to = to;
	copying.link_count = 0;
	OK(nftw(from, copy_entry, 16, FTW_PHYS));
}

static int remove_entry(const char *path, const struct stat *, int type, struct FTW *)
{
	return type == FTW_DP ? rmdir(path) : unlink(path);
}

void remove_tree(const char *path)
{
	OK(nftw(path, remove_entry, 16, FTW_PHYS | FTW_DEPTH));
}
