/* SPDX-License-Identifier: GPL-2.0-only */
/*
 * Switching the layers of a mounted overlay.
 *
 * A stack is a struct ovl_fs, and a switch replaces sb->s_fs_info.  Every
 * operation runs inside a gate, which a switch closes, so it sees one stack
 * from start to end.  Dentries and inodes carry the generation of the stack
 * that they were looked up in, and are looked up again at their next use.
 *
 * Lock order:
 *	switch_lock
 *	  the gate (it has no place: see ovl_close_gate())
 *	overlay i_rwsem
 *	  refresh_lock
 *	    ovl_inode_lock(), and the locks of the real file systems
 *	      bind_lock
 */

struct ovl_fs_context;
struct ovl_inode_params;

struct ovl_switch {
	refcount_t stacks;
	struct super_block *sb;
	struct mutex switch_lock;
	/* Serializes the lookups that bring dentries up to date */
	struct mutex refresh_lock;
	/* Guards the inode hash, and which real inodes a stale inode has */
	struct mutex bind_lock;

	/* Guards passes, closed, cached and each inode's cache_file */
	spinlock_t lock;
	struct list_head passes;
	bool closed;
	wait_queue_head_t gate_wait;
	struct list_head cached;

	/* The names of hard links, which are kept in the dcache */
	struct xarray links;
	/* The last generation that all of them have followed into */
	unsigned long links_generation;
	struct delayed_work sweep;
};

/* One task's stay inside the gate */
struct ovl_pass {
	struct ovl_switch *sw;
	struct task_struct *task;
	struct list_head list;
};

/* Declares a pass that ends with its scope */
#define OVL_PASS(name) struct ovl_pass name __cleanup(ovl_leave) = { }

/* The result of @call, made inside the gate with @dentry up to date */
#define ovl_gated(dentry, call) ({		\
	OVL_PASS(pass);				\
	ovl_enter(&pass, dentry) ?: (call);	\
})

extern const struct dentry_operations ovl_switch_dentry_operations;

static inline bool ovl_switchable(const struct super_block *sb)
{
	return sb->s_d_op == &ovl_switch_dentry_operations;
}

/* gate.c */
bool ovl_try_enter(struct ovl_pass *pass, struct super_block *sb);
int ovl_enter_sb(struct ovl_pass *pass, struct super_block *sb);
void ovl_leave(struct ovl_pass *pass);
int ovl_close_gate(struct ovl_switch *sw);
void ovl_open_gate(struct ovl_switch *sw);

/* switch.c */
extern struct workqueue_struct *ovl_switch_wq;
struct ovl_switch *ovl_switch_of(struct super_block *sb);
struct ovl_fs *ovl_get_stack(struct super_block *sb);
void ovl_put_stack(struct ovl_fs *ofs);
long ovl_switch_ioctl(struct file *file, unsigned int cmd, unsigned long arg);
int ovl_switch_setup(struct super_block *sb);
void ovl_switch_shutdown(struct super_block *sb);
void ovl_switch_put(struct ovl_switch *sw);
int ovl_switch_init(void);
void ovl_switch_exit(void);

/* follow.c */
bool ovl_inode_is_current(struct inode *inode);
bool ovl_dentry_is_current(struct dentry *dentry);
void ovl_dentry_set_current(struct dentry *dentry);
void ovl_dentry_set_moving(struct dentry *dentry);
int ovl_refresh(struct dentry *dentry);
int ovl_enter(struct ovl_pass *pass, struct dentry *dentry);
int ovl_enter_inode(struct ovl_pass *pass, struct inode *inode);
void ovl_rebind(struct inode *inode, struct ovl_inode_params *oip);
void ovl_switch_init_inode(struct inode *inode);
struct inode *ovl_switch_get_inode(struct super_block *sb,
				   struct ovl_inode_params *oip);
void ovl_switch_copied_up(struct inode *inode);
int ovl_keep_ino(struct inode *inode, struct dentry *upper);

/* links.c */
struct ovl_names {
	unsigned int count;
	struct dentry *dentries[];
};

struct ovl_names *ovl_get_names(struct inode *inode);
void ovl_put_names(struct ovl_names *names);
int ovl_pin_link(struct dentry *dentry);
void ovl_unpin_link(struct dentry *dentry);
void ovl_dentry_set_gone(struct dentry *dentry);
int ovl_switch_copy_up(struct dentry *dentry, int flags);
int ovl_prepare_unlink(struct dentry *dentry);
struct inode *ovl_lookup_linked(struct dentry *dentry);
int ovl_pin_if_linked(struct dentry *dentry);
void ovl_sweep_links(struct ovl_switch *sw);
void ovl_drop_links(struct ovl_switch *sw);

static inline bool ovl_dentry_is_gone(struct dentry *dentry)
{
	return test_bit(OVL_E_GONE, OVL_E_FLAGS(dentry));
}

/* mapping.c */
/* How long a holder of mmap_lock waits for what might need that lock */
#define OVL_FAULT_PATIENCE	(HZ / 10)

extern const struct address_space_operations ovl_switch_aops;
int ovl_cache_open(struct inode *inode, bool write);
void ovl_cache_close(struct inode *inode);
void ovl_cache_grow(struct inode *inode);
int ovl_cache_drain(struct ovl_switch *sw);
int ovl_change_begin(struct dentry *dentry, loff_t start, loff_t end);
void ovl_change_end(struct inode *inode, loff_t start, loff_t end);

/* fault.c */
int ovl_call_in_worker(int (*function)(void *), void *arg);
int ovl_switch_mmap(struct file *file, struct vm_area_struct *vma);

/* gated.c */
extern const struct super_operations ovl_switch_super_operations;
void ovl_switch_set_ops(struct inode *inode);

/* gated_file.c */
extern const struct file_operations ovl_gated_file_operations;
extern const struct file_operations ovl_gated_dir_operations;

/* What the files above use of the rest of overlayfs */
extern const struct super_operations ovl_super_operations;
extern const struct dentry_operations ovl_dentry_operations;
extern const struct inode_operations ovl_file_inode_operations;
extern const struct inode_operations ovl_symlink_inode_operations;
struct inode *ovl_alloc_inode(struct super_block *sb);
void ovl_free_inode(struct inode *inode);
void ovl_destroy_inode(struct inode *inode);
void ovl_put_super(struct super_block *sb);
int ovl_build_stack(struct super_block *sb, struct ovl_fs *ofs,
		    struct ovl_fs_context *ctx);
int ovl_get_workdir(struct super_block *sb, struct ovl_fs *ofs,
		    const struct path *upperpath, const struct path *workpath);
void ovl_check_root_xwhiteouts(struct dentry *root, struct ovl_entry *oe);
struct inode *ovl_lookup_name(struct dentry *dentry);
struct inode *__ovl_get_inode(struct super_block *sb,
			      struct ovl_inode_params *oip);
struct inode *ovl_find_inode(struct super_block *sb, struct inode *key);
int ovl_copy_up_name(struct dentry *dentry, int flags);
struct file *ovl_follow_realfile(struct file *file, bool may_open);
