// SPDX-License-Identifier: GPL-2.0-only
/*
 * Hard links in a switchable overlay.
 *
 * Each switch turns the files of the upper layer into lower ones, whose links a
 * plain copy-up would break.  So the names that have been made or looked up stay
 * in the dcache, and a copy-up links them all to the copy.  The upper layer is
 * then whole by itself, which it would not be with an index.
 */

#include <linux/fs.h>
#include <linux/xarray.h>
#include <linux/xattr.h>
#include "overlayfs.h"

struct ovl_names *ovl_get_names(struct inode *inode)
{
	struct ovl_names *names;
	struct dentry *alias;
	size_t room;

	scoped_guard(spinlock, &inode->i_lock)
		room = hlist_count_nodes(&inode->i_dentry);

	names = kvzalloc(struct_size(names, dentries, room), GFP_KERNEL);
	if (!names)
		return NULL;

	guard(spinlock)(&inode->i_lock);
	hlist_for_each_entry(alias, &inode->i_dentry, d_u.d_alias) {
		if (names->count < room &&
		    lockref_get_not_dead(&alias->d_lockref))
			names->dentries[names->count++] = alias;
	}
	return names;
}

void ovl_put_names(struct ovl_names *names)
{
	while (names->count)
		dput(names->dentries[--names->count]);
	kvfree(names);
}

static unsigned long ovl_link_index(struct dentry *dentry)
{
	return (unsigned long)dentry / sizeof(*dentry);
}

int ovl_pin_link(struct dentry *dentry)
{
	int err = xa_insert(&OVL_FS(dentry->d_sb)->sw->links,
			    ovl_link_index(dentry), dget(dentry), GFP_KERNEL);

	if (err)
		dput(dentry);
	return err == -EBUSY ? 0 : err;
}

static bool ovl_is_linked(struct inode *inode)
{
	return !IS_ERR_OR_NULL(inode) && !S_ISDIR(inode->i_mode) &&
	       inode->i_nlink > 1;
}

int ovl_pin_if_linked(struct dentry *dentry)
{
	return ovl_is_linked(d_inode(dentry)) ? ovl_pin_link(dentry) : 0;
}

/* The caller has a reference of its own */
void ovl_unpin_link(struct dentry *dentry)
{
	dput(xa_erase(&OVL_FS(dentry->d_sb)->sw->links, ovl_link_index(dentry)));
}

void ovl_dentry_set_gone(struct dentry *dentry)
{
	ovl_dentry_set_flag(OVL_E_GONE, dentry);
	ovl_unpin_link(dentry);
}

/* Returns how many of the names are still there */
static int ovl_refresh_names(struct ovl_names *names)
{
	unsigned int i;
	int err, live = 0;

	for (i = 0; i < names->count; i++) {
		err = ovl_refresh(names->dentries[i]);
		if (err)
			return err;
		live += !ovl_dentry_is_gone(names->dentries[i]);
	}
	return live;
}

static int ovl_copy_up_names(struct inode *inode, struct ovl_names *names,
			     int flags)
{
	int err = 0, live = ovl_refresh_names(names);
	unsigned int i;

	if (live <= 0)
		return live;

	if (!ovl_inode_upper(inode) && live < inode->i_nlink)
		ovl_set_flag(OVL_SPLIT, inode);

	for (i = 0; !err && i < names->count; i++) {
		struct dentry *name = names->dentries[i];

		if (!ovl_dentry_is_gone(name))
			err = ovl_copy_up_name(name, flags);
		/* A dentry that was invalidated has a twin */
		if (err == -EEXIST && ovl_inode_upper(inode))
			err = 0;
	}
	if (!err && test_and_clear_bit(OVL_SPLIT, &OVL_I(inode)->flags))
		set_nlink(inode, live);
	return err;
}

/* ovl_copy_up_flags() for a switchable overlay */
int ovl_switch_copy_up(struct dentry *dentry, int flags)
{
	struct inode *inode = d_inode(dentry);
	struct ovl_names *names;
	int err;

	if (!S_ISDIR(inode->i_mode) && !ovl_test_flag(OVL_LINKED_UP, inode)) {
		names = ovl_get_names(inode);
		if (!names)
			return -ENOMEM;

		err = ovl_copy_up_names(inode, names, flags);
		ovl_put_names(names);
		if (err)
			return err;
		if (ovl_inode_upper(inode))
			ovl_set_flag(OVL_LINKED_UP, inode);
	}
	if (ovl_dentry_is_gone(dentry) && ovl_inode_upper(inode))
		return 0;

	return ovl_copy_up_name(dentry, flags);
}

/* A whiteout alone would leave the other names with the old link count */
int ovl_prepare_unlink(struct dentry *dentry)
{
	struct inode *inode = d_inode(dentry);
	struct ovl_names *names;
	int live;

	/* A name that was looked up during the copy-up is not linked yet */
	if (inode && ovl_inode_upper(inode))
		return ovl_copy_up(dentry);
	if (!ovl_is_linked(inode))
		return 0;

	names = ovl_get_names(inode);
	if (!names)
		return -ENOMEM;

	live = ovl_refresh_names(names);
	ovl_put_names(names);
	return live > 1 ? ovl_copy_up(dentry) : min(live, 0);
}

static struct dentry *ovl_next_link(struct ovl_switch *sw, unsigned long *index)
{
	struct dentry *dentry;

	xa_lock(&sw->links);
	dentry = dget(xa_find(&sw->links, index, ULONG_MAX, XA_PRESENT));
	xa_unlock(&sw->links);
	return dentry;
}

/* Has the pinned names let go of old stacks, and drops those that have gone */
void ovl_sweep_links(struct ovl_switch *sw)
{
	struct dentry *dentry;
	unsigned long index;

	for (index = 0; (dentry = ovl_next_link(sw, &index)); index++) {
		OVL_PASS(pass);

		ovl_enter(&pass, dentry);
		dput(dentry);
		cond_resched();
	}
}

/*
 * As ovl_lookup_name().  A new name must share the inode of the known ones, which
 * is hashed by an earlier copy of the file until they have followed the switch.
 */
struct inode *ovl_lookup_linked(struct dentry *dentry)
{
	struct ovl_fs *ofs = OVL_FS(dentry->d_sb);
	struct inode *inode = ovl_lookup_name(dentry);

	if (!ovl_is_linked(inode) ||
	    READ_ONCE(ofs->sw->links_generation) == ofs->generation)
		return inode;

	iput(inode);
	ovl_sweep_links(ofs->sw);
	WRITE_ONCE(ofs->sw->links_generation, ofs->generation);
	return ovl_lookup_name(dentry);
}

void ovl_drop_links(struct ovl_switch *sw)
{
	struct dentry *dentry;
	unsigned long index;

	xa_for_each(&sw->links, index, dentry)
		dput(dentry);
	xa_destroy(&sw->links);
}
