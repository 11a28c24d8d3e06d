// SPDX-License-Identifier: GPL-2.0-only
/*
 * How dentries and inodes follow a switch.
 *
 * A stale dentry is looked up again by its name.  If that finds a file of the
 * same type, the overlay inode is bound to it and so keeps its number, locks,
 * watches and sockets.  If not, the dentry is "gone", as after an unlink.
 *
 * Inodes are hashed by their topmost real inode.  That is what a lookup finds
 * once the upper layer has become a lower one, and what all the names of a hard
 * link have in common.
 */

#include <linux/delay.h>
#include <linux/fs.h>
#include <linux/siphash.h>
#include <linux/xattr.h>
#include "overlayfs.h"

/* d_time is twice the generation, or twice d_seq with this bit set */
#define OVL_MOVING	1UL

#define OVL_LOOKUP_FLAGS \
	(BIT(OVL_E_UPPER_ALIAS) | BIT(OVL_E_OPAQUE) | BIT(OVL_E_XWHITEOUTS))

bool ovl_inode_is_current(struct inode *inode)
{
	/* Pairs with ovl_inode_set_current() */
	return smp_load_acquire(&OVL_I(inode)->generation) ==
	       OVL_FS(inode->i_sb)->generation;
}

static void ovl_inode_set_current(struct inode *inode)
{
	/* Publishes the new real inodes to ovl_inode_is_current() */
	smp_store_release(&OVL_I(inode)->generation,
			  OVL_FS(inode->i_sb)->generation);
}

static bool ovl_name_is_current(struct dentry *dentry)
{
	/* Pairs with ovl_dentry_set_current() */
	return IS_ROOT(dentry) || smp_load_acquire(&dentry->d_time) ==
				  OVL_FS(dentry->d_sb)->generation << 1;
}

void ovl_dentry_set_current(struct dentry *dentry)
{
	/* Publishes the dentry's flags to ovl_name_is_current() */
	smp_store_release(&dentry->d_time,
			  OVL_FS(dentry->d_sb)->generation << 1);
}

bool ovl_dentry_is_current(struct dentry *dentry)
{
	struct inode *inode = d_inode_rcu(dentry);

	return ovl_name_is_current(dentry) &&
	       (!inode || ovl_inode_is_current(inode));
}

static unsigned long ovl_moving_mark(struct dentry *dentry)
{
	return (unsigned long)raw_read_seqcount(&dentry->d_seq) << 1 |
	       OVL_MOVING;
}

/*
 * The VFS calls d_move() after ->rename() has left the gate.  A switch can come
 * between the two, and the dentry must not be looked up by its old name then.
 */
void ovl_dentry_set_moving(struct dentry *dentry)
{
	WRITE_ONCE(dentry->d_time, ovl_moving_mark(dentry));
}

static void ovl_await_move(struct dentry *dentry)
{
	while (READ_ONCE(dentry->d_time) == ovl_moving_mark(dentry) ||
	       raw_read_seqcount(&dentry->d_seq) & 1)
		fsleep(50);
}

/*
 * A real inode's own number is given out again once its layer is deleted, while
 * a copy of it may still show it.  With i_generation mixed in it is not.
 */
static unsigned long ovl_derive_ino(struct inode *real)
{
	static const siphash_key_t no_secret;

	return (unsigned long)siphash_3u64(real->i_sb->s_dev, real->i_ino,
					   real->i_generation,
					   &no_secret) >> 1 ?: 1;
}

/* Records the inode's number in the copy that is about to become its upper */
int ovl_keep_ino(struct inode *inode, struct dentry *upper)
{
	__le64 ino = cpu_to_le64(inode->i_ino);
	int err;

	/* The names that stay behind keep the number */
	if (ovl_test_flag(OVL_SPLIT, inode)) {
		inode->i_ino = ovl_derive_ino(d_inode(upper));
		return 0;
	}

	err = ovl_setxattr(OVL_FS(inode->i_sb), upper, OVL_XATTR_INO, &ino,
			   sizeof(ino));
	/* Only files and directories can have "user." attributes */
	return err == -EPERM ? 0 : err;
}

static unsigned long ovl_read_ino(struct inode *inode)
{
	struct path path;
	struct inode *real = ovl_i_path_real(inode, &path);
	__le64 ino;

	if (ovl_path_getxattr(OVL_FS(inode->i_sb), &path, OVL_XATTR_INO, &ino,
			      sizeof(ino)) == sizeof(ino) && ino)
		return le64_to_cpu(ino);
	return ovl_derive_ino(real);
}

/* Such a file is only cached, and must look as a new lookup would find it */
static bool ovl_is_closed_file(struct inode *inode)
{
#ifdef CONFIG_FILE_LOCKING
	return S_ISREG(inode->i_mode) && !atomic_read(&inode->i_readcount) &&
	       !atomic_read(&inode->i_writecount);
#else
	return false;
#endif
}

void ovl_switch_init_inode(struct inode *inode)
{
	inode->i_ino = ovl_read_ino(inode);
	OVL_I(inode)->stack = ovl_get_stack(inode->i_sb);
	/* Then readdir always uses the cache, whose offsets hold in any stack */
	if (S_ISDIR(inode->i_mode))
		ovl_set_flag(OVL_WHITEOUTS, inode);
	ovl_inode_set_current(inode);
}

/*
 * An inode that no lookup may find is its own key.  It must stay hashed, or its
 * dirty pages would not be written back.
 */
static void ovl_rehash(struct inode *inode, struct inode *key)
{
	remove_inode_hash(inode);
	inode->i_private = key;
	__insert_inode_hash(inode, (unsigned long)key);
}

void ovl_switch_copied_up(struct inode *inode)
{
	guard(mutex)(&OVL_FS(inode->i_sb)->sw->bind_lock);
	ovl_rehash(inode, ovl_inode_upper(inode));
}

/*
 * Gives a stale inode what a lookup has found, and @oip what the inode had.
 * Nothing else uses a stale inode's real inodes.
 */
void ovl_rebind(struct inode *inode, struct ovl_inode_params *oip)
{
	struct ovl_inode *oi = OVL_I(inode);
	char *redirect = (char *)oi->redirect;
	struct inode *real, *before = ovl_inode_real(inode);

	swap(oi->__upperdentry, oip->upperdentry);
	swap(oi->oe, oip->oe);
	oi->redirect = oip->redirect;
	oip->redirect = redirect;
	oip->stack = oi->stack;
	oi->stack = ovl_get_stack(inode->i_sb);

	WRITE_ONCE(oi->flags, oi->flags & BIT(OVL_WHITEOUTS));
	oi->version++;
	real = ovl_inode_real(inode);
	/* It may be another file now, and the one before may have another name */
	if (real != before && ovl_is_closed_file(inode))
		inode->i_ino = ovl_read_ino(inode);
	ovl_copyattr(inode);
	ovl_copyflags(real, inode);
	inode_set_flags(inode, 0, S_NOSEC);
	if (!S_ISDIR(inode->i_mode))
		set_nlink(inode, real->i_nlink);
	if (oi->__upperdentry) {
		ovl_set_upperdata(inode);
		ovl_check_protattr(inode, oi->__upperdentry);
	}
	ovl_inode_set_current(inode);
}

/* Can the inode of a dentry that is being refreshed stand for this real one? */
static bool ovl_follow_to(struct inode *inode, struct inode *real,
			  struct inode *holder, struct ovl_inode_params *oip)
{
	if (ovl_inode_is_current(inode))
		return ovl_inode_real(inode) == real;

	if (inode_wrong_type(inode, real->i_mode) ||
	    inode->i_rdev != real->i_rdev)
		return false;

	/* The new stack may link two files that were apart.  Open ones stay so. */
	if (holder && holder != inode && ovl_inode_is_current(holder)) {
		if (ovl_is_closed_file(inode))
			return false;
		ovl_rehash(inode, inode);
	} else if (holder != inode) {
		if (holder)
			ovl_rehash(holder, holder);
		ovl_rehash(inode, real);
	}
	ovl_rebind(inode, oip);
	return true;
}

/* Can a new dentry have the inode that is hashed by its real inode? */
static bool ovl_adopt(struct inode *holder, struct ovl_inode_params *oip)
{
	if (ovl_inode_is_current(holder))
		return true;

	/* What was deleted stays so, and a directory has only one dentry */
	if (!holder->i_nlink ||
	    (S_ISDIR(holder->i_mode) && !hlist_empty(&holder->i_dentry))) {
		ovl_rehash(holder, holder);
		return false;
	}
	ovl_rebind(holder, oip);
	return true;
}

/* ovl_get_inode() for a switchable overlay */
struct inode *ovl_switch_get_inode(struct super_block *sb,
				   struct ovl_inode_params *oip)
{
	struct inode *real = d_inode(oip->upperdentry ?:
				     ovl_lowerpath(oip->oe)->dentry);
	struct inode *holder, *inode = oip->refreshed;
	bool is_new = false;

	mutex_lock(&OVL_FS(sb)->sw->bind_lock);
	holder = ovl_find_inode(sb, real);
	if (holder && !OVL_I(holder)->stack) {
		inode = ERR_PTR(-ELOOP);	/* a trap */
	} else if (inode) {
		if (ovl_follow_to(inode, real, holder, oip))
			ihold(inode);
		else
			inode = ERR_PTR(-ESTALE);
	} else if (holder && ovl_adopt(holder, oip)) {
		swap(inode, holder);
	} else {
		inode = __ovl_get_inode(sb, oip);
		is_new = true;
	}
	mutex_unlock(&OVL_FS(sb)->sw->bind_lock);

	iput(holder);
	if (!is_new && !IS_ERR(inode)) {
		dput(oip->upperdentry);
		ovl_free_entry(oip->oe);
		kfree(oip->redirect);
		ovl_put_stack(oip->stack);
	}
	return inode;
}

/*
 * A stale inode that has no name left keeps its real one.  Unless that has no
 * name either, it lies in a sealed layer, and is treated as a lower file.
 */
static int ovl_orphan(struct inode *inode)
{
	struct ovl_inode *oi = OVL_I(inode);
	struct ovl_entry *oe = ovl_alloc_entry(1);
	struct ovl_fs *unused = NULL;

	if (!oe)
		return -ENOMEM;

	mutex_lock(&OVL_FS(inode->i_sb)->sw->bind_lock);
	if (ovl_inode_is_current(inode))
		goto out;

	if (oi->__upperdentry && !d_inode(oi->__upperdentry)->i_nlink) {
		kfree(oe);
		oe = xchg(&oi->oe, NULL);
		unused = oi->stack;
		oi->stack = ovl_get_stack(inode->i_sb);
	} else {
		ovl_rehash(inode, inode);
		if (oi->__upperdentry) {
			ovl_lowerstack(oe)->layer = &oi->stack->layers[0];
			ovl_lowerstack(oe)->dentry = oi->__upperdentry;
			oi->__upperdentry = NULL;
			swap(oi->oe, oe);
		}
		WRITE_ONCE(oi->flags, oi->flags & BIT(OVL_WHITEOUTS));
	}
	clear_nlink(inode);
	if (S_ISDIR(inode->i_mode))
		inode_set_flags(inode, S_DEAD, S_DEAD);
	ovl_inode_set_current(inode);
out:
	mutex_unlock(&OVL_FS(inode->i_sb)->sw->bind_lock);
	ovl_free_entry(oe);
	ovl_put_stack(unused);
	return 0;
}

/* Returns 1 if the name still leads to the dentry's inode, or still to none */
static int ovl_check_name(struct dentry *parent, struct dentry *dentry)
{
	unsigned long *flags = OVL_E_FLAGS(dentry), before = *flags;
	struct inode *found, *inode = d_inode(dentry);
	bool same;

	if (ovl_dentry_is_gone(dentry) || ovl_dentry_is_gone(parent))
		return 0;

	if (inode && ovl_inode_upper(inode)) {
		/* It was renamed in this generation, and may be in use */
		if (ovl_inode_is_current(inode) && dentry->d_time & OVL_MOVING)
			return 1;
		/* This name of a hard link was left behind by a copy-up */
		if (!ovl_inode_is_current(inode) &&
		    dentry->d_time == OVL_I(inode)->generation << 1 &&
		    !ovl_dentry_has_upper_alias(dentry))
			return 0;
	}

	set_mask_bits(flags, OVL_LOOKUP_FLAGS, 0);
	found = ovl_lookup_name(dentry);
	if (found == ERR_PTR(-ESTALE))
		return 0;
	if (IS_ERR(found)) {
		set_mask_bits(flags, OVL_LOOKUP_FLAGS, before & OVL_LOOKUP_FLAGS);
		return PTR_ERR(found);
	}
	same = found == inode;
	iput(found);
	return same;
}

static int ovl_refresh_one(struct dentry *parent, struct dentry *dentry)
{
	int err = ovl_check_name(parent, dentry);

	if (err > 0) {
		err = ovl_pin_if_linked(dentry);
	} else if (!err) {
		ovl_dentry_set_gone(dentry);
		if (d_is_dir(dentry))
			err = ovl_orphan(d_inode(dentry));
	}
	if (err < 0)
		return err;

	ovl_dentry_set_current(dentry);
	return 0;
}

/* Goes down from the topmost stale ancestor.  A stale dentry cannot move. */
static int ovl_refresh_name(struct dentry *dentry)
{
	struct dentry *next, *parent;
	int err = 0;

	while (!err && !ovl_name_is_current(dentry)) {
		for (next = dget(dentry); ; next = parent) {
			ovl_await_move(next);
			parent = dget_parent(next);
			if (ovl_name_is_current(parent))
				break;
			dput(next);
		}
		err = ovl_refresh_one(parent, next);
		dput(parent);
		dput(next);
	}
	return err;
}

/* An inode whose name has gone follows another, if it has one */
static int ovl_refresh_nameless(struct inode *inode)
{
	struct ovl_names *names = ovl_get_names(inode);
	unsigned int i;
	int err = 0;

	if (!names)
		return -ENOMEM;

	for (i = 0; !err && i < names->count; i++)
		err = ovl_refresh_name(names->dentries[i]);
	ovl_put_names(names);

	return err ?: ovl_orphan(inode);
}

/* The caller is inside the gate, and holds no lock of a real file system */
int ovl_refresh(struct dentry *dentry)
{
	struct ovl_switch *sw = OVL_FS(dentry->d_sb)->sw;
	const struct cred *old_cred;
	struct inode *inode;
	int err;

	if (ovl_dentry_is_current(dentry))
		return 0;

	if (mutex_lock_killable(&sw->refresh_lock))
		return -EINTR;

	old_cred = ovl_override_creds(dentry->d_sb);
	err = ovl_refresh_name(dentry);
	inode = d_inode(dentry);
	if (!err && inode && !ovl_inode_is_current(inode))
		err = ovl_refresh_nameless(inode);
	ovl_revert_creds(old_cred);
	mutex_unlock(&sw->refresh_lock);

	return err;
}

/* Does nothing on an overlay that is not switchable */
int ovl_enter(struct ovl_pass *pass, struct dentry *dentry)
{
	if (!ovl_switchable(dentry->d_sb))
		return 0;

	return ovl_enter_sb(pass, dentry->d_sb) ?: ovl_refresh(dentry);
}

int ovl_enter_inode(struct ovl_pass *pass, struct inode *inode)
{
	struct dentry *dentry;
	int err = ovl_enter_sb(pass, inode->i_sb);

	if (err || ovl_inode_is_current(inode))
		return err;

	dentry = d_find_any_alias(inode);
	err = dentry ? ovl_refresh(dentry) : -ESTALE;
	dput(dentry);
	return err;
}
