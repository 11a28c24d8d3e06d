/* The stack of the overlay "m", and the ways to change it. */
#include "test.h"

#define NAME_SIZE 16

int root = -1, depth;
char upper[NAME_SIZE];

/* The base comes first */
static struct {
	char name[NAME_SIZE];
	uint64_t digest;
} layers[64];

static void make_directory(char *name)
{
	static int count;

	sprintf(name, "d%d", ++count);
	OK(mkdir(name, 0755));
}

const char *layer(int index)
{
	return layers[index].name;
}

static void seal(int index)
{
	layers[index].digest = digest(layer(index), WITH_TIMES);
	depth = index + 1;
}

void check_sealed(void)
{
	for (int i = 0; i < depth; i++) {
		if (digest(layer(i), WITH_TIMES) != layers[i].digest)
			FAIL("the sealed layer %s has changed", layer(i));
	}
}

static const char *options_of_user(void)
{
	return setting.unprivileged ? "userxattr" : "redirect_dir=on";
}

void mount_overlay(const char *options)
{
	strcpy(layers[0].name, "base");
	seal(0);
	make_directory(upper);
	OK(mkdir("work", 0755));
	OK(mkdir("m", 0755));
	OK(mount("overlay", "m", "overlay", 0, text("lowerdir=base,upperdir=%s,workdir=work,%s%s,%s", upper,
		 options_of_user(), setting.unprivileged ? ",volatile" : "", options)));
	root = OK(open("m", O_RDONLY));
}

void start(void)
{
	mount_overlay("switchable");
}

void stop(void)
{
	close(root);
	OK(umount("m"));
}

/* A name that does not exist gives a bad descriptor */
int switch_to(const char *new_upper, const char *work, const char **lowers)
{
	int fds[COUNT(layers)], result, error;
	struct ovl_switch_args arguments = {
		.upper_fd = open(new_upper, O_PATH),
		.work_fd = open(work, O_PATH),
		.lower_fds = (uintptr_t)fds,
	};

	while (*lowers)
		fds[arguments.nr_lower++] = open(*lowers++, O_PATH);
	result = ioctl(root, OVL_IOC_SWITCH, &arguments);
	error = errno;
	close(arguments.upper_fd);
	close(arguments.work_fd);
	while (arguments.nr_lower)
		close(fds[--arguments.nr_lower]);
	errno = error;
	return result;
}

uint64_t generation(void)
{
	uint64_t count;

	OK(ioctl(root, OVL_IOC_GENERATION, &count));
	return count;
}

static int switch_to_layers(const char *new_upper, int count)
{
	const char *lowers[COUNT(layers) + 1] = { };

	for (int i = 0; i < count; i++)
		lowers[i] = layer(count - 1 - i);
	return switch_to(new_upper, "work", lowers);
}

/* The upper directory becomes a layer */
int try_checkpoint(void)
{
	char next[NAME_SIZE];

	make_directory(next);
	strcpy(layers[depth].name, upper);
	if (switch_to_layers(next, depth + 1))
		return -1;
	strcpy(upper, next);
	seal(depth);
	return 0;
}

void checkpoint_live(void)
{
	OK(try_checkpoint());
}

/* The engine's way moves what the upper directory has into a layer, so nothing else may run */
void checkpoint(void)
{
	struct dirent **entries;

	if (!setting.unprivileged)
		return checkpoint_live();

	make_directory(layers[depth].name);
	for (int left = OK(scandir(upper, &entries, NULL, NULL)); left--; free(entries[left])) {
		const char *name = entries[left]->d_name;

		if (*name != '.')
			OK(rename(text("%s/%s", upper, name), text("%s/%s", layer(depth), name)));
	}
	free(entries);
	OK(switch_to_layers(upper, depth + 1));
	seal(depth);
}

/* Goes on from the lowest layers, and deletes the upper directory */
void roll_back(int to_depth)
{
	char next[NAME_SIZE];

	make_directory(next);
	OK(switch_to_layers(next, to_depth));
	remove_tree(upper);
	strcpy(upper, next);
	check_sealed();
	depth = to_depth;
}

/* Mounts the sealed layers as an ordinary overlay, "fresh" */
void mount_fresh(void)
{
	char lowers[COUNT(layers) * NAME_SIZE] = "";

	mkdir("fresh", 0755);
	mkdir("empty", 0755);
	for (int i = depth; i--;)
		strcat(strcat(lowers, layer(i)), ":");
	OK(mount("overlay", "fresh", "overlay", 0, text("lowerdir=%sempty,%s", lowers, options_of_user())));
}

/* Replaces the sealed layers with one copy of what they show, and deletes them */
void flatten(void)
{
	static int count;
	char flat[NAME_SIZE];

	sprintf(flat, "flat%d", ++count);
	mount_fresh();
	copy_tree("fresh", flat);
	OK(umount("fresh"));
	OK(switch_to(upper, "work", LIST(flat)));
	check_sealed();
	for (int i = 0; i < depth; i++)
		remove_tree(layer(i));
	strcpy(layers[0].name, flat);
	seal(0);
}

/* A remount drops the dentries that are not in use, and needs no privilege outside the namespace */
void forget_names(void)
{
	OK(mount(NULL, "m", NULL, MS_REMOUNT, NULL));
}
