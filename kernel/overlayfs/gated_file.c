// SPDX-License-Identifier: GPL-2.0-only
/*
 * The operations on open files of a switchable overlay.  A file is copied up
 * when it is first changed in a generation, and not when it is opened.
 */

#include <linux/fs.h>
#include <linux/file.h>
#include <linux/pagemap.h>
#include <linux/pipe_fs_i.h>
#include <linux/splice.h>
#include <linux/uio.h>
#include <linux/xattr.h>
#include "overlayfs.h"

#define ovl_file_op	(&ovl_file_operations)
#define ovl_dir_op	(&ovl_dir_operations)

/* The result of @call, which may change any part of the real file */
#define ovl_gated_change(file, call) ({					\
	OVL_PASS(pass);							\
	loff_t __ret = ovl_enter(&pass, file_dentry(file)) ?:		\
		ovl_change_begin(file_dentry(file), 0, LLONG_MAX);	\
									\
	if (!__ret) {							\
		__ret = (call);						\
		ovl_change_end(file_inode(file), 0, LLONG_MAX);		\
	}								\
	__ret;								\
})

static int ovl_gated_open(struct inode *inode, struct file *file)
{
	return ovl_gated(file_dentry(file), ovl_file_op->open(inode, file));
}

/* Overlay inodes are dropped at once, dirty pages and all */
static int ovl_gated_release(struct inode *inode, struct file *file)
{
	if (file->f_mode & FMODE_WRITE)
		filemap_fdatawrite(file->f_mapping);
	return ovl_file_op->release(inode, file);
}

static loff_t ovl_gated_llseek(struct file *file, loff_t offset, int whence)
{
	OVL_PASS(pass);
	int err = ovl_enter(&pass, file_dentry(file));

	if (!err && (whence == SEEK_DATA || whence == SEEK_HOLE))
		err = filemap_write_and_wait(file->f_mapping);
	return err ?: ovl_file_op->llseek(file, offset, whence);
}

/* A folio that is found before an append must not get the size after it */
static size_t ovl_clamp_to_size(struct file *file, loff_t pos, size_t len)
{
	return clamp_t(loff_t, i_size_read(file_inode(file)) - pos, 0, len);
}

/* This holds no lock of the real file, should the buffer map that file */
static ssize_t ovl_read_cached(struct kiocb *iocb, struct iov_iter *iter)
{
	struct file *file = iocb->ki_filp;
	size_t beyond = iov_iter_count(iter);
	ssize_t ret;

	iov_iter_truncate(iter, ovl_clamp_to_size(file, iocb->ki_pos, beyond));
	beyond -= iov_iter_count(iter);
	ret = ovl_cache_open(file_inode(file), false) ?:
	      filemap_read(iocb, iter, 0);
	iov_iter_reexpand(iter, iov_iter_count(iter) + beyond);

	return ret;
}

static ssize_t ovl_gated_read_iter(struct kiocb *iocb, struct iov_iter *iter)
{
	OVL_PASS(pass);
	struct file *file = iocb->ki_filp;
	int err = ovl_enter(&pass, file_dentry(file));

	if (err)
		return err;
	if (!file->f_mapping->nrpages && !mapping_mapped(file->f_mapping))
		return ovl_file_op->read_iter(iocb, iter);

	return ovl_read_cached(iocb, iter);
}

static ssize_t ovl_gated_write_iter(struct kiocb *iocb, struct iov_iter *iter)
{
	OVL_PASS(pass);
	struct file *file = iocb->ki_filp;
	struct inode *inode = file_inode(file);
	loff_t start = iocb->ki_pos, end;
	struct kiocb sync;
	ssize_t ret;

	if (!iov_iter_count(iter))
		return 0;

	ret = ovl_enter(&pass, file_dentry(file));
	if (ret)
		return ret;

	end = start + iov_iter_count(iter) - 1;
	/* Until the inode is locked, the end of the file can move either way */
	if ((iocb->ki_flags & IOCB_APPEND) || (file->f_flags & O_APPEND)) {
		start = 0;
		end = LLONG_MAX;
	}
	ret = ovl_change_begin(file_dentry(file), start, end);
	if (ret)
		return ret;

	/* A fault on a shared mapping may wait for the real file's lock */
	if (mapping_mapped(inode->i_mapping))
		fault_in_iov_iter_readable(iter, iov_iter_count(iter));

	/* A write that finished later could land in a sealed layer */
	init_sync_kiocb(&sync, file);
	sync.ki_flags = iocb->ki_flags & (IOCB_APPEND | IOCB_DIRECT |
					  IOCB_DSYNC | IOCB_SYNC);
	sync.ki_pos = iocb->ki_pos;
	ret = ovl_file_op->write_iter(&sync, iter);
	iocb->ki_pos = sync.ki_pos;
	if (ret > 0)
		start = sync.ki_pos - ret;
	ovl_change_end(inode, start, end);

	return ret;
}

static int ovl_gated_fsync(struct file *file, loff_t start, loff_t end,
			   int datasync)
{
	return ovl_gated(file_dentry(file),
			 file_write_and_wait_range(file, start, end) ?:
			 ovl_file_op->fsync(file, start, end, datasync));
}

static long ovl_gated_fallocate(struct file *file, int mode, loff_t offset,
				loff_t len)
{
	return ovl_gated_change(file,
				ovl_file_op->fallocate(file, mode, offset, len));
}

static int ovl_gated_fadvise(struct file *file, loff_t offset, loff_t len,
			     int advice)
{
	return ovl_gated(file_dentry(file),
			 ovl_file_op->fadvise(file, offset, len, advice));
}

static ssize_t ovl_gated_splice_read(struct file *in, loff_t *ppos,
				     struct pipe_inode_info *pipe, size_t len,
				     unsigned int flags)
{
	OVL_PASS(pass);
	int err = ovl_enter(&pass, file_dentry(in));

	if (err)
		return err;
	if (!READ_ONCE(OVL_I(file_inode(in))->cache_file))
		return ovl_file_op->splice_read(in, ppos, pipe, len, flags);

	/* The pipe is locked, so nothing may be written back */
	len = ovl_clamp_to_size(in, *ppos, len);
	return len ? filemap_splice_read(in, ppos, pipe, len, flags) : 0;
}

static int ovl_copy_up_call(void *dentry)
{
	return ovl_copy_up_with_data(dentry);
}

static ssize_t ovl_splice_at_once(struct pipe_inode_info *pipe,
				  struct file *out, loff_t *ppos, size_t len,
				  unsigned int flags)
{
	OVL_PASS(outer);
	int err = ovl_enter(&outer, file_dentry(out));

	/* sendfile() has filled the task's own pipe, which copy-up would use */
	if (!err && pipe == current->splice_pipe &&
	    !ovl_inode_upper(file_inode(out)))
		err = ovl_call_in_worker(ovl_copy_up_call, file_dentry(out));

	return err ?: ovl_gated_change(out, ovl_file_op->splice_write(pipe, out,
					ppos, len, flags | SPLICE_F_NONBLOCK));
}

static bool ovl_pipe_is_ready(struct pipe_inode_info *pipe)
{
	return !pipe_empty(READ_ONCE(pipe->head), READ_ONCE(pipe->tail)) ||
	       !READ_ONCE(pipe->writers);
}

static ssize_t ovl_gated_splice_write(struct pipe_inode_info *pipe,
				      struct file *out, loff_t *ppos,
				      size_t len, unsigned int flags)
{
	ssize_t ret;

	/* An empty pipe is waited for outside the gate, or no switch could end */
	for (;;) {
		ret = ovl_splice_at_once(pipe, out, ppos, len, flags);
		if (ret != -EAGAIN || (flags & SPLICE_F_NONBLOCK))
			return ret;
		if (wait_event_interruptible(pipe->rd_wait,
					     ovl_pipe_is_ready(pipe)))
			return -ERESTARTSYS;
	}
}

static ssize_t ovl_gated_copy_file_range(struct file *in, loff_t pos_in,
					 struct file *out, loff_t pos_out,
					 size_t len, unsigned int flags)
{
	OVL_PASS(source);

	return ovl_enter(&source, file_dentry(in)) ?:
	       filemap_write_and_wait(in->f_mapping) ?:
	       ovl_gated_change(out, ovl_file_op->copy_file_range(in, pos_in,
						out, pos_out, len, flags));
}

static loff_t ovl_gated_remap_file_range(struct file *in, loff_t pos_in,
					 struct file *out, loff_t pos_out,
					 loff_t len, unsigned int flags)
{
	OVL_PASS(source);

	/* It would have to copy up what it is asked to share */
	if (flags & REMAP_FILE_DEDUP)
		return -EOPNOTSUPP;

	return ovl_enter(&source, file_dentry(in)) ?:
	       filemap_write_and_wait(in->f_mapping) ?:
	       ovl_gated_change(out, ovl_file_op->remap_file_range(in, pos_in,
						out, pos_out, len, flags));
}

const struct file_operations ovl_gated_file_operations = {
	.open		= ovl_gated_open,
	.release	= ovl_gated_release,
	.llseek		= ovl_gated_llseek,
	.read_iter	= ovl_gated_read_iter,
	.write_iter	= ovl_gated_write_iter,
	.fsync		= ovl_gated_fsync,
	.mmap		= ovl_switch_mmap,
	.fallocate	= ovl_gated_fallocate,
	.fadvise	= ovl_gated_fadvise,
	.splice_read	= ovl_gated_splice_read,
	.splice_write	= ovl_gated_splice_write,

	.copy_file_range	= ovl_gated_copy_file_range,
	.remap_file_range	= ovl_gated_remap_file_range,
};

static int ovl_gated_dir_open(struct inode *inode, struct file *file)
{
	return ovl_gated(file_dentry(file), ovl_dir_op->open(inode, file));
}

static int ovl_gated_iterate(struct file *file, struct dir_context *ctx)
{
	struct dentry *dentry = file_dentry(file);

	return ovl_gated(dentry, ovl_dentry_is_gone(dentry) ? -ENOENT :
				 ovl_dir_op->iterate_shared(file, ctx));
}

/* The real directory that was opened with the file may be sealed by now */
static int ovl_sync_upper_dir(struct dentry *dentry, int datasync)
{
	int err = ovl_sync_status(OVL_FS(dentry->d_sb));
	struct file *upper;
	struct path path;

	ovl_path_upper(dentry, &path);
	if (err <= 0 || !path.dentry)
		return min(err, 0);

	upper = dentry_open(&path, O_RDONLY, ovl_creds(dentry->d_sb));
	if (IS_ERR(upper))
		return PTR_ERR(upper);

	err = vfs_fsync(upper, datasync);
	fput(upper);
	return err;
}

static int ovl_gated_dir_fsync(struct file *file, loff_t start, loff_t end,
			       int datasync)
{
	return ovl_gated(file_dentry(file),
			 ovl_sync_upper_dir(file_dentry(file), datasync));
}

/* These two use only the cache of names */
static loff_t ovl_switch_dir_llseek(struct file *file, loff_t offset, int whence)
{
	return ovl_dir_op->llseek(file, offset, whence);
}

static int ovl_switch_dir_release(struct inode *inode, struct file *file)
{
	return ovl_dir_op->release(inode, file);
}

const struct file_operations ovl_gated_dir_operations = {
	.read		= generic_read_dir,
	.open		= ovl_gated_dir_open,
	.iterate_shared	= ovl_gated_iterate,
	.llseek		= ovl_switch_dir_llseek,
	.fsync		= ovl_gated_dir_fsync,
	.release	= ovl_switch_dir_release,
	.unlocked_ioctl	= ovl_switch_ioctl,
	.compat_ioctl	= compat_ptr_ioctl,
};
