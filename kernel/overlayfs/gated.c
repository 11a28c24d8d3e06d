// SPDX-License-Identifier: GPL-2.0-only
/*
 * The operations of a switchable overlay.  Each enters the gate, brings its
 * dentries up to date, and calls the ordinary one.
 */

#include <linux/fs.h>
#include <linux/file.h>
#include <linux/namei.h>
#include <linux/pagemap.h>
#include <linux/uio.h>
#include <linux/xattr.h>
#include "overlayfs.h"
#include "params.h"

/* As ovl_gated(), for a call that uses no dentry */
#define ovl_gated_sb(sb, call) ({		\
	OVL_PASS(pass);				\
	ovl_enter_sb(&pass, sb) ?: (call);	\
})

static int ovl_gated_statfs(struct dentry *dentry, struct kstatfs *buf)
{
	return ovl_gated_sb(dentry->d_sb,
			    ovl_super_operations.statfs(dentry, buf));
}

static int ovl_gated_sync_fs(struct super_block *sb, int wait)
{
	return ovl_gated_sb(sb, ovl_super_operations.sync_fs(sb, wait));
}

static int ovl_gated_show_options(struct seq_file *m, struct dentry *dentry)
{
	return ovl_gated_sb(dentry->d_sb, ovl_show_options(m, dentry));
}

static void ovl_switch_destroy_inode(struct inode *inode)
{
	ovl_cache_close(inode);
	ovl_destroy_inode(inode);
	ovl_put_stack(OVL_I(inode)->stack);
}

const struct super_operations ovl_switch_super_operations = {
	.alloc_inode	= ovl_alloc_inode,
	.free_inode	= ovl_free_inode,
	.destroy_inode	= ovl_switch_destroy_inode,
	.drop_inode	= generic_delete_inode,
	.put_super	= ovl_put_super,
	.sync_fs	= ovl_gated_sync_fs,
	.statfs		= ovl_gated_statfs,
	.show_options	= ovl_gated_show_options,
};

static int ovl_gated_revalidate(struct dentry *dentry, unsigned int flags)
{
	OVL_PASS(pass);
	int err;

	if (flags & LOOKUP_RCU) {
		if (!ovl_try_enter(&pass, dentry->d_sb) ||
		    !ovl_dentry_is_current(dentry))
			return -ECHILD;
	} else {
		err = ovl_enter(&pass, dentry);
		if (err)
			return err;
	}
	if (ovl_dentry_is_gone(dentry))
		return 0;

	return d_inode_rcu(dentry) ?
		ovl_dentry_operations.d_revalidate(dentry, flags) : 1;
}

/* No real dentry could be used outside the gate */
static struct dentry *ovl_switch_d_real(struct dentry *dentry,
					enum d_real_type type)
{
	return dentry;
}

/* What was in use during the sweep must not keep its stack afterwards */
static int ovl_switch_d_delete(const struct dentry *dentry)
{
	struct inode *inode = d_inode_rcu(dentry);

	return inode && READ_ONCE(OVL_I(inode)->stack) !=
			READ_ONCE(dentry->d_sb->s_fs_info);
}

const struct dentry_operations ovl_switch_dentry_operations = {
	.d_delete	= ovl_switch_d_delete,
	.d_real		= ovl_switch_d_real,
	.d_revalidate	= ovl_gated_revalidate,
};

static int ovl_enter_inode_rcu(struct ovl_pass *pass, struct inode *inode,
			       bool rcu)
{
	if (!rcu)
		return ovl_enter_inode(pass, inode);

	return ovl_try_enter(pass, inode->i_sb) &&
	       ovl_inode_is_current(inode) ? 0 : -ECHILD;
}

static int ovl_gated_permission(struct mnt_idmap *idmap, struct inode *inode,
				int mask)
{
	OVL_PASS(pass);

	return ovl_enter_inode_rcu(&pass, inode, mask & MAY_NOT_BLOCK) ?:
	       ovl_permission(idmap, inode, mask);
}

static int ovl_gated_getattr(struct mnt_idmap *idmap, const struct path *path,
			     struct kstat *stat, u32 mask, unsigned int flags)
{
	struct inode *inode = d_inode(path->dentry);
	int err = ovl_gated(path->dentry,
			    ovl_getattr(idmap, path, stat, mask, flags));

	stat->ino = inode->i_ino;
	if (!inode->i_nlink)
		stat->nlink = 0;
	return err;
}

static int ovl_gated_setattr(struct mnt_idmap *idmap, struct dentry *dentry,
			     struct iattr *attr)
{
	OVL_PASS(pass);
	struct inode *inode = d_inode(dentry);
	loff_t start;
	int err = ovl_enter(&pass, dentry);

	if (err || !(attr->ia_valid & ATTR_SIZE))
		return err ?: ovl_setattr(idmap, dentry, attr);

	start = min(attr->ia_size, i_size_read(inode));
	err = setattr_prepare(&nop_mnt_idmap, dentry, attr) ?:
	      ovl_change_begin(dentry, start, LLONG_MAX);
	if (err)
		return err;

	/* First, or a read through the cache would find zeros in the gap */
	i_size_write(inode, start);
	err = ovl_setattr(idmap, dentry, attr);
	if (err)
		ovl_copyattr(inode);
	ovl_change_end(inode, start, LLONG_MAX);
	return err;
}

static ssize_t ovl_gated_listxattr(struct dentry *dentry, char *list,
				   size_t size)
{
	return ovl_gated(dentry, ovl_listxattr(dentry, list, size));
}

#ifdef CONFIG_FS_POSIX_ACL
static struct posix_acl *ovl_gated_get_inode_acl(struct inode *inode, int type,
						 bool rcu)
{
	OVL_PASS(pass);
	int err = ovl_enter_inode_rcu(&pass, inode, rcu);

	return err ? ERR_PTR(err) : ovl_get_inode_acl(inode, type, rcu);
}

static struct posix_acl *ovl_gated_get_acl(struct mnt_idmap *idmap,
					   struct dentry *dentry, int type)
{
	OVL_PASS(pass);
	int err = ovl_enter(&pass, dentry);

	return err ? ERR_PTR(err) : ovl_get_acl(idmap, dentry, type);
}

static int ovl_gated_set_acl(struct mnt_idmap *idmap, struct dentry *dentry,
			     struct posix_acl *acl, int type)
{
	return ovl_gated(dentry, ovl_set_acl(idmap, dentry, acl, type));
}
#else
#define ovl_gated_get_inode_acl	NULL
#define ovl_gated_get_acl	NULL
#define ovl_gated_set_acl	NULL
#endif

/* Any lock may be held here, and an access time is not worth waiting for */
static int ovl_gated_update_time(struct inode *inode, int flags)
{
	OVL_PASS(pass);

	return ovl_enter_inode_rcu(&pass, inode, true) ? 0 :
	       ovl_update_time(inode, flags);
}

static int ovl_gated_fileattr_get(struct dentry *dentry, struct fileattr *fa)
{
	return ovl_gated(dentry, ovl_fileattr_get(dentry, fa));
}

static int ovl_gated_fileattr_set(struct mnt_idmap *idmap,
				  struct dentry *dentry, struct fileattr *fa)
{
	return ovl_gated(dentry, ovl_fileattr_set(idmap, dentry, fa));
}

static int ovl_gated_fiemap(struct inode *inode,
			    struct fiemap_extent_info *info, u64 start, u64 len)
{
	OVL_PASS(pass);

	return ovl_enter_inode(&pass, inode) ?:
	       ovl_file_inode_operations.fiemap(inode, info, start, len);
}

/* The real inode may be freed once the gate has been left */
static const char *ovl_gated_get_link(struct dentry *dentry,
				      struct inode *inode,
				      struct delayed_call *done)
{
	OVL_PASS(pass);
	DEFINE_DELAYED_CALL(real_done);
	const char *target;
	char *copy;
	int err = dentry ? ovl_enter(&pass, dentry) : -ECHILD;

	if (err)
		return ERR_PTR(err);

	target = ovl_symlink_inode_operations.get_link(dentry, inode, &real_done);
	if (IS_ERR(target))
		return target;

	copy = kstrdup(target, GFP_KERNEL);
	do_delayed_call(&real_done);
	if (!copy)
		return ERR_PTR(-ENOMEM);

	set_delayed_call(done, kfree_link, copy);
	return copy;
}

static struct dentry *ovl_gated_lookup(struct inode *dir, struct dentry *dentry,
				       unsigned int flags)
{
	OVL_PASS(pass);
	struct dentry *other;
	int err = ovl_enter(&pass, dentry->d_parent);

	if (err || ovl_dentry_is_gone(dentry->d_parent))
		return ERR_PTR(err ?: -ENOENT);

	ovl_dentry_set_current(dentry);
	other = d_splice_alias(ovl_lookup_linked(dentry), dentry);
	if (other)
		return other;

	err = ovl_pin_if_linked(dentry);
	if (err)
		d_drop(dentry);
	return ERR_PTR(err);
}

/* The VFS found the name in an earlier stack: ESTALE has it look again */
static int ovl_check_present(struct dentry *dentry)
{
	return ovl_refresh(dentry->d_parent) ?: ovl_refresh(dentry) ?:
	       ovl_dentry_is_gone(dentry) ? -ESTALE : 0;
}

/* The result of @call, which adds or removes the name of @dentry */
#define ovl_gated_name(dentry, call) \
	ovl_gated_sb((dentry)->d_sb, ovl_check_present(dentry) ?: (call))

#define ovl_dir_op (&ovl_dir_inode_operations)

static int ovl_gated_create(struct mnt_idmap *idmap, struct inode *dir,
			    struct dentry *dentry, umode_t mode, bool excl)
{
	return ovl_gated_name(dentry, ovl_dir_op->create(idmap, dir, dentry,
							 mode, excl));
}

static int ovl_gated_mkdir(struct mnt_idmap *idmap, struct inode *dir,
			   struct dentry *dentry, umode_t mode)
{
	return ovl_gated_name(dentry, ovl_dir_op->mkdir(idmap, dir, dentry,
							mode));
}

static int ovl_gated_mknod(struct mnt_idmap *idmap, struct inode *dir,
			   struct dentry *dentry, umode_t mode, dev_t rdev)
{
	return ovl_gated_name(dentry, ovl_dir_op->mknod(idmap, dir, dentry,
							mode, rdev));
}

static int ovl_gated_symlink(struct mnt_idmap *idmap, struct inode *dir,
			     struct dentry *dentry, const char *link)
{
	return ovl_gated_name(dentry, ovl_dir_op->symlink(idmap, dir, dentry,
							  link));
}

static int ovl_gated_unlink(struct inode *dir, struct dentry *dentry)
{
	return ovl_gated_name(dentry, ovl_prepare_unlink(dentry) ?:
				      ovl_dir_op->unlink(dir, dentry));
}

static int ovl_rmdir_and_mark(struct inode *dir, struct dentry *dentry)
{
	int err = ovl_dir_op->rmdir(dir, dentry);

	if (!err)
		ovl_dentry_set_gone(dentry);
	return err;
}

static int ovl_gated_rmdir(struct inode *dir, struct dentry *dentry)
{
	return ovl_gated_name(dentry, ovl_rmdir_and_mark(dir, dentry));
}

static int ovl_link_and_pin(struct dentry *old, struct inode *dir,
			    struct dentry *new)
{
	struct inode *inode = d_inode(old);
	int err = ovl_refresh(old);

	/* The VFS checked this before the file had followed the switch */
	if (!err && !inode->i_nlink && !(inode->i_state & I_LINKABLE))
		err = -ENOENT;
	if (!err && !ovl_dentry_is_gone(old))
		err = ovl_pin_link(old);
	if (!err)
		err = ovl_pin_link(new) ?: ovl_dir_op->link(old, dir, new);
	if (err)
		ovl_unpin_link(new);
	return err;
}

static int ovl_gated_link(struct dentry *old, struct inode *dir,
			  struct dentry *new)
{
	return ovl_gated_name(new, ovl_link_and_pin(old, dir, new));
}

static int ovl_gated_rename(struct mnt_idmap *idmap, struct inode *olddir,
			    struct dentry *old, struct inode *newdir,
			    struct dentry *new, unsigned int flags)
{
	OVL_PASS(pass);
	int err = ovl_enter_sb(&pass, old->d_sb) ?: ovl_check_present(old) ?:
		  ovl_check_present(new);

	if (!err && !(flags & RENAME_EXCHANGE))
		err = ovl_prepare_unlink(new);
	if (!err)
		err = ovl_dir_op->rename(idmap, olddir, old, newdir, new, flags);
	if (err)
		return err;

	ovl_dentry_set_moving(old);
	if (flags & RENAME_EXCHANGE)
		ovl_dentry_set_moving(new);
	else if (d_is_dir(new))
		ovl_dentry_set_gone(new);
	return 0;
}

static int ovl_gated_tmpfile(struct mnt_idmap *idmap, struct inode *dir,
			     struct file *file, umode_t mode)
{
	OVL_PASS(pass);
	struct dentry *dentry = file->f_path.dentry;
	int err = ovl_enter(&pass, dentry->d_parent);

	if (err)
		return err;

	ovl_dentry_set_gone(dentry);
	ovl_dentry_set_current(dentry);
	return ovl_dir_op->tmpfile(idmap, dir, file, mode);
}

#define OVL_COMMON_OPERATIONS				\
	.setattr	= ovl_gated_setattr,		\
	.getattr	= ovl_gated_getattr,		\
	.listxattr	= ovl_gated_listxattr,		\
	.update_time	= ovl_gated_update_time

#define OVL_ACCESS_OPERATIONS				\
	.permission	= ovl_gated_permission,		\
	.get_inode_acl	= ovl_gated_get_inode_acl,	\
	.get_acl	= ovl_gated_get_acl,		\
	.set_acl	= ovl_gated_set_acl

static const struct inode_operations ovl_gated_dir_inode_operations = {
	OVL_COMMON_OPERATIONS,
	OVL_ACCESS_OPERATIONS,
	.lookup		= ovl_gated_lookup,
	.create		= ovl_gated_create,
	.mkdir		= ovl_gated_mkdir,
	.mknod		= ovl_gated_mknod,
	.symlink	= ovl_gated_symlink,
	.unlink		= ovl_gated_unlink,
	.rmdir		= ovl_gated_rmdir,
	.link		= ovl_gated_link,
	.rename		= ovl_gated_rename,
	.tmpfile	= ovl_gated_tmpfile,
	.fileattr_get	= ovl_gated_fileattr_get,
	.fileattr_set	= ovl_gated_fileattr_set,
};

static const struct inode_operations ovl_gated_file_inode_operations = {
	OVL_COMMON_OPERATIONS,
	OVL_ACCESS_OPERATIONS,
	.fiemap		= ovl_gated_fiemap,
	.fileattr_get	= ovl_gated_fileattr_get,
	.fileattr_set	= ovl_gated_fileattr_set,
};

static const struct inode_operations ovl_gated_symlink_inode_operations = {
	OVL_COMMON_OPERATIONS,
	.get_link	= ovl_gated_get_link,
};

static const struct inode_operations ovl_gated_special_inode_operations = {
	OVL_COMMON_OPERATIONS,
	OVL_ACCESS_OPERATIONS,
};

void ovl_switch_set_ops(struct inode *inode)
{
	switch (inode->i_mode & S_IFMT) {
	case S_IFREG:
		inode->i_op = &ovl_gated_file_inode_operations;
		inode->i_fop = &ovl_gated_file_operations;
		inode->i_mapping->a_ops = &ovl_switch_aops;
		break;
	case S_IFDIR:
		inode->i_op = &ovl_gated_dir_inode_operations;
		inode->i_fop = &ovl_gated_dir_operations;
		break;
	case S_IFLNK:
		inode->i_op = &ovl_gated_symlink_inode_operations;
		break;
	default:
		inode->i_op = &ovl_gated_special_inode_operations;
		break;
	}
}
