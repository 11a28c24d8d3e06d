// SPDX-License-Identifier: GPL-2.0-only
/*
 * The life of a stack, and the ioctl that replaces one.
 */

#include <linux/backing-dev.h>
#include <linux/file.h>
#include <linux/fs.h>
#include <linux/mount.h>
#include <linux/uaccess.h>
#include <linux/xattr.h>
#include "overlayfs.h"
#include "params.h"
#include "switch_abi.h"

#define OVL_SWEEP_DELAY		HZ

struct workqueue_struct *ovl_switch_wq;

/* One for all mounts: registering a device would slow each of them down */
static struct backing_dev_info *ovl_switch_bdi;

/* ovl_free_fs() waits for a grace period, so the stack can be read here */
struct ovl_switch *ovl_switch_of(struct super_block *sb)
{
	struct ovl_fs *ofs;

	guard(rcu)();
	ofs = READ_ONCE(sb->s_fs_info);
	return ofs->sw;
}

/* The caller is inside the gate */
struct ovl_fs *ovl_get_stack(struct super_block *sb)
{
	struct ovl_fs *ofs = OVL_FS(sb);

	refcount_inc(&ofs->users);
	return ofs;
}

static void ovl_free_stack(struct work_struct *work)
{
	ovl_free_fs(container_of(work, struct ovl_fs, free_work));
}

/* The last user may be reclaim, which cannot unmount */
void ovl_put_stack(struct ovl_fs *ofs)
{
	if (ofs && refcount_dec_and_test(&ofs->users)) {
		INIT_WORK(&ofs->free_work, ovl_free_stack);
		queue_work(ovl_switch_wq, &ofs->free_work);
	}
}

void ovl_switch_put(struct ovl_switch *sw)
{
	if (sw && refcount_dec_and_test(&sw->stacks))
		kfree(sw);
}

/* Dentries that are only cached would keep old stacks for ever */
static void ovl_sweep(struct work_struct *work)
{
	struct ovl_switch *sw = container_of(to_delayed_work(work),
					     struct ovl_switch, sweep);

	if (!down_read_trylock(&sw->sb->s_umount)) {
		queue_delayed_work(ovl_switch_wq, &sw->sweep, OVL_SWEEP_DELAY);
		return;
	}
	ovl_sweep_links(sw);
	shrink_dcache_sb(sw->sb);
	up_read(&sw->sb->s_umount);
}

static int ovl_get_dir(int fd, struct path *path, char **name)
{
	struct file *file = fget_raw(fd);

	if (!file)
		return -EBADF;

	*path = file->f_path;
	path_get(path);
	fput(file);

	if (!d_can_lookup(path->dentry))
		return -ENOTDIR;
	if (IS_DEADDIR(d_inode(path->dentry)))
		return -ENOENT;
	if (sb_has_encoding(path->dentry->d_sb) ||
	    ovl_dentry_weird(path->dentry))
		return -EINVAL;

	*name = kasprintf(GFP_KERNEL_ACCOUNT, "%pd", path->dentry);
	return *name ? 0 : -ENOMEM;
}

static int ovl_get_dirs(const struct ovl_switch_args *args,
			struct ovl_fs_context *ctx, struct ovl_config *config)
{
	s32 __user *fds = u64_to_user_ptr(args->lower_fds);
	unsigned int i;
	int err, fd;

	ctx->lower = kcalloc(args->nr_lower, sizeof(*ctx->lower), GFP_KERNEL);
	if (!ctx->lower)
		return -ENOMEM;
	ctx->nr = args->nr_lower;

	err = ovl_get_dir(args->upper_fd, &ctx->upper, &config->upperdir);
	if (!err)
		err = ovl_get_dir(args->work_fd, &ctx->work, &config->workdir);
	for (i = 0; !err && i < ctx->nr; i++) {
		if (get_user(fd, fds + i))
			return -EFAULT;
		err = ovl_get_dir(fd, &ctx->lower[i].path, &ctx->lower[i].name);
	}
	return err;
}

static void ovl_put_dirs(struct ovl_fs_context *ctx)
{
	unsigned int i;

	for (i = 0; i < ctx->nr; i++) {
		path_put(&ctx->lower[i].path);
		kfree(ctx->lower[i].name);
	}
	kfree(ctx->lower);
	path_put(&ctx->upper);
	path_put(&ctx->work);
}

/* A mount finds these by its traps, but two stacks can share a trap */
static int ovl_check_dirs(struct ovl_fs *old, struct ovl_fs_context *ctx)
{
	unsigned int i, j;

	/* Deleted files stay on the upper file system, and can be linked again */
	if (ctx->upper.dentry->d_sb != ovl_upper_mnt(old)->mnt_sb ||
	    mnt_idmap(ctx->upper.mnt) != ovl_upper_mnt_idmap(old))
		return -EXDEV;

	for (i = 1; i < old->numlayer; i++) {
		struct dentry *sealed = old->layers[i].mnt->mnt_root;

		if (sealed == ctx->upper.dentry ||
		    is_subdir(sealed, ctx->work.dentry))
			return -ELOOP;
	}
	for (i = 0; i < ctx->nr; i++) {
		struct dentry *lower = ctx->lower[i].path.dentry;

		if (lower == ctx->upper.dentry || lower == old->workdir ||
		    is_subdir(lower, ctx->work.dentry))
			return -ELOOP;
		for (j = 0; j < i; j++) {
			if (lower == ctx->lower[j].path.dentry)
				return -ELOOP;
		}
	}
	return 0;
}

static struct ovl_fs *ovl_alloc_stack(struct ovl_fs *old, unsigned int nr_lower)
{
	struct ovl_fs *ofs = kzalloc(sizeof(*ofs), GFP_KERNEL_ACCOUNT);

	if (!ofs)
		return NULL;

	ofs->config = old->config;
	ofs->config.upperdir = NULL;
	ofs->config.workdir = NULL;
	ofs->config.lowerdirs = kcalloc(nr_lower + 1, sizeof(char *),
					GFP_KERNEL_ACCOUNT);
	ofs->layers = kcalloc(nr_lower + 1, sizeof(struct ovl_layer),
			      GFP_KERNEL_ACCOUNT);
	if (!ofs->config.lowerdirs || !ofs->layers) {
		ovl_free_fs(ofs);
		return NULL;
	}
	ofs->numlayer = 1;
	ofs->creator_cred = get_cred(old->creator_cred);
	ofs->errseq = old->errseq;
	ofs->no_shared_whiteout = true;
	ofs->generation = old->generation + 1;
	atomic_long_set(&ofs->last_ino, 1);
	refcount_set(&ofs->users, 1);
	refcount_inc(&old->sw->stacks);
	ofs->sw = old->sw;
	return ofs;
}

static struct ovl_entry *ovl_root_entry(struct ovl_fs *ofs)
{
	struct ovl_entry *oe = ovl_alloc_entry(ofs->numlayer - 1);
	unsigned int i;

	for (i = 0; i < ovl_numlower(oe); i++) {
		ovl_lowerstack(oe)[i].layer = &ofs->layers[i + 1];
		ovl_lowerstack(oe)[i].dentry =
			dget(ofs->layers[i + 1].mnt->mnt_root);
	}
	return oe;
}

/* Traps are inodes of the overlay, which a stack that is freed late outlives */
static void ovl_retire_stack(struct ovl_fs *ofs)
{
	unsigned int i;

	for (i = 0; i < ofs->numlayer; i++)
		iput(xchg(&ofs->layers[i].trap, NULL));
	iput(xchg(&ofs->workbasedir_trap, NULL));
	iput(xchg(&ofs->workdir_trap, NULL));
	ovl_put_stack(ofs);
}

static bool ovl_has_good_upper(struct ovl_fs *ofs)
{
	return ofs->workdir && ofs->tmpfile && !ofs->noxattr;
}

static int ovl_commit_stack(struct super_block *sb, struct ovl_fs *ofs,
			    struct ovl_fs_context *ctx)
{
	struct ovl_inode_params root = { .oe = ovl_root_entry(ofs) };
	struct ovl_fs *old = OVL_FS(sb);
	struct ovl_switch *sw = old->sw;
	int err;

	if (!root.oe)
		return -ENOMEM;

	root.upperdentry = dget(ovl_upper_mnt(ofs)->mnt_root);
	err = ovl_close_gate(sw);
	if (err)
		goto out;

	/* Last, since a volatile work directory cannot be set up twice */
	err = ovl_cache_drain(sw) ?:
	      ovl_get_workdir(sb, ofs, &ctx->upper, &ctx->work);
	if (!err && !ovl_has_good_upper(ofs))
		err = -EINVAL;
	if (!err) {
		ofs->xino_mode = 0;
		/* Pairs with the address dependency in ovl_switch_of() */
		smp_store_release(&sb->s_fs_info, ofs);
		ovl_upper_mnt(old)->mnt_flags |= MNT_READONLY | MNT_NOATIME;
		ovl_check_root_xwhiteouts(sb->s_root, root.oe);
		ovl_rebind(d_inode(sb->s_root), &root);
	}
	ovl_open_gate(sw);
out:
	/* After a rebinding these are the old ones, which the old stack keeps */
	dput(root.upperdentry);
	ovl_free_entry(root.oe);
	if (err)
		return err;

	ovl_put_stack(root.stack);
	ovl_retire_stack(old);
	queue_delayed_work(ovl_switch_wq, &sw->sweep, OVL_SWEEP_DELAY);
	return 0;
}

static int ovl_switch_stack(struct super_block *sb,
			    const struct ovl_switch_args *args)
{
	struct ovl_fs_context ctx = { };
	struct ovl_fs *old = OVL_FS(sb), *ofs;
	int err;

	ofs = ovl_alloc_stack(old, args->nr_lower);
	if (!ofs)
		return -ENOMEM;

	/* The old upper directory is usually one of the new layers */
	ovl_inuse_unlock_all(old);
	err = ovl_get_dirs(args, &ctx, &ofs->config);
	if (!err)
		err = ovl_check_dirs(old, &ctx);
	if (!err)
		err = ovl_build_stack(sb, ofs, &ctx);
	if (!err)
		err = ovl_commit_stack(sb, ofs, &ctx);
	ovl_put_dirs(&ctx);
	if (err) {
		ovl_free_fs(ofs);
		old->upperdir_locked =
			ovl_inuse_trylock(ovl_upper_mnt(old)->mnt_root);
		old->workdir_locked = ovl_inuse_trylock(old->workbasedir);
	}
	return err;
}

static int ovl_ioc_switch(struct file *file, void __user *argp)
{
	struct super_block *sb = file_inode(file)->i_sb;
	struct ovl_switch *sw = ovl_switch_of(sb);
	struct ovl_switch_args args;
	int err;

	if (!ns_capable(sb->s_user_ns, CAP_SYS_ADMIN))
		return -EPERM;
	if (copy_from_user(&args, argp, sizeof(args)))
		return -EFAULT;
	if (args.flags || !args.nr_lower || args.nr_lower > OVL_MAX_STACK)
		return -EINVAL;

	/* This keeps remounts away, which read the stack outside the gate */
	down_read(&sb->s_umount);
	err = mutex_lock_killable(&sw->switch_lock);
	if (!err) {
		err = __mnt_is_readonly(file->f_path.mnt) ? -EROFS :
			ovl_switch_stack(sb, &args);
		mutex_unlock(&sw->switch_lock);
	}
	up_read(&sb->s_umount);
	return err;
}

long ovl_switch_ioctl(struct file *file, unsigned int cmd, unsigned long arg)
{
	OVL_PASS(pass);
	struct super_block *sb = file_inode(file)->i_sb;
	u64 generation;

	if (cmd != OVL_IOC_GENERATION && cmd != OVL_IOC_SWITCH)
		return -ENOTTY;
	if (!ovl_switchable(sb))
		return -EOPNOTSUPP;
	if (file->f_path.dentry != sb->s_root)
		return -EINVAL;
	if (cmd == OVL_IOC_SWITCH)
		return ovl_ioc_switch(file, (void __user *)arg);

	if (ovl_enter_sb(&pass, sb))
		return -EINTR;
	generation = OVL_FS(sb)->generation;
	ovl_leave(&pass);
	return put_user(generation, (u64 __user *)arg);
}

/* Makes a new overlay switchable, just before it gets its root */
int ovl_switch_setup(struct super_block *sb)
{
	struct ovl_fs *ofs = OVL_FS(sb);
	struct ovl_switch *sw;

	if (ofs->config.index || ofs->config.metacopy || ofs->numdatalayer ||
	    ofs->config.nfs_export || ofs->config.xino != OVL_XINO_OFF) {
		pr_err("switchable needs index, metacopy, nfs_export and xino off, and no data-only layer\n");
		return -EINVAL;
	}
	if (!ovl_has_good_upper(ofs)) {
		pr_err("switchable needs an upper fs with tmpfile and xattr\n");
		return -EINVAL;
	}

	sw = kzalloc(sizeof(*sw), GFP_KERNEL_ACCOUNT);
	if (!sw)
		return -ENOMEM;

	refcount_set(&sw->stacks, 1);
	sw->sb = sb;
	mutex_init(&sw->switch_lock);
	mutex_init(&sw->refresh_lock);
	mutex_init(&sw->bind_lock);
	spin_lock_init(&sw->lock);
	INIT_LIST_HEAD(&sw->passes);
	init_waitqueue_head(&sw->gate_wait);
	INIT_LIST_HEAD(&sw->cached);
	xa_init_flags(&sw->links, XA_FLAGS_ACCOUNT);
	INIT_DELAYED_WORK(&sw->sweep, ovl_sweep);

	ofs->sw = sw;
	refcount_set(&ofs->users, 1);
	/* Each stack would leave one behind in a work directory that is kept */
	ofs->no_shared_whiteout = true;
	/* Its inode numbers are its own, so one st_dev serves all layers */
	ofs->xino_mode = 0;
	sb->s_op = &ovl_switch_super_operations;
	sb->s_d_op = &ovl_switch_dentry_operations;
	/* A file handle would name a real inode, and so not survive a switch */
	sb->s_export_op = NULL;
	sb->s_bdi = bdi_get(ovl_switch_bdi);
	return 0;
}

void ovl_switch_shutdown(struct super_block *sb)
{
	struct ovl_switch *sw = OVL_FS(sb)->sw;

	disable_delayed_work_sync(&sw->sweep);
	ovl_drop_links(sw);
}

int __init ovl_switch_init(void)
{
	int err = -ENOMEM;

	ovl_switch_wq = alloc_workqueue("ovl_switch", WQ_UNBOUND, 0);
	if (!ovl_switch_wq)
		return err;

	ovl_switch_bdi = bdi_alloc(NUMA_NO_NODE);
	if (ovl_switch_bdi) {
		err = bdi_register(ovl_switch_bdi, "overlay");
		if (!err)
			return 0;
		bdi_put(ovl_switch_bdi);
	}
	destroy_workqueue(ovl_switch_wq);
	return err;
}

void ovl_switch_exit(void)
{
	destroy_workqueue(ovl_switch_wq);
	bdi_unregister(ovl_switch_bdi);
	bdi_put(ovl_switch_bdi);
}
