// SPDX-License-Identifier: GPL-2.0-only
/*
 * Shared mappings in a switchable overlay.
 *
 * Overlayfs maps the pages of the real file, and a mapping cannot be moved to
 * another file.  So shared mappings use the overlay inode's own page cache here.
 * A switch writes that back and empties it, and the first store after it copies
 * the file up.  Private mappings use the real file, and keep it.
 *
 * The real file stays the authority.  Whoever changes it first writes the range
 * back, and afterwards drops it.  No page can be dirtied in between.
 */

#include <linux/delay.h>
#include <linux/file.h>
#include <linux/fs.h>
#include <linux/mm.h>
#include <linux/pagemap.h>
#include <linux/sched/mm.h>
#include <linux/sched/signal.h>
#include <linux/uio.h>
#include <linux/writeback.h>
#include <linux/xattr.h>
#include "overlayfs.h"

/* It is NULL from a switch until the inode has been refreshed */
static struct file *ovl_get_cache_file(struct inode *inode)
{
	struct file *file;

	guard(spinlock)(&ovl_switch_of(inode->i_sb)->lock);
	file = OVL_I(inode)->cache_file;
	return file ? get_file(file) : NULL;
}

static void ovl_set_cache_file(struct inode *inode, struct file *file)
{
	struct ovl_switch *sw = ovl_switch_of(inode->i_sb);
	struct ovl_inode *oi = OVL_I(inode);

	spin_lock(&sw->lock);
	if (file && !oi->cache_file)
		list_add(&oi->cached, &sw->cached);
	else if (!file && oi->cache_file)
		list_del(&oi->cached);
	swap(oi->cache_file, file);
	spin_unlock(&sw->lock);

	if (file)
		fput(file);
}

/* Opens the real file that the cache reads and writes.  Copy up to write. */
int ovl_cache_open(struct inode *inode, bool write)
{
	struct inode *real;
	struct file *file;
	struct path path;

	guard(mutex)(&OVL_I(inode)->lock);
	real = ovl_i_path_real(inode, &path);
	file = OVL_I(inode)->cache_file;
	if (file && file_inode(file) == real &&
	    (!write || file->f_mode & FMODE_WRITE))
		return 0;

	file = dentry_open(&path, (write ? O_RDWR : O_RDONLY) | O_LARGEFILE |
			   O_NOATIME, ovl_creds(inode->i_sb));
	if (IS_ERR(file))
		return PTR_ERR(file);

	ovl_set_cache_file(inode, file);
	return 0;
}

void ovl_cache_close(struct inode *inode)
{
	if (OVL_I(inode)->cache_file)
		ovl_set_cache_file(inode, NULL);
}

static struct inode *ovl_next_cached(struct ovl_switch *sw)
{
	struct ovl_inode *oi;

	for (;;) {
		scoped_guard(spinlock, &sw->lock) {
			oi = list_first_entry_or_null(&sw->cached,
						      struct ovl_inode, cached);
			if (!oi)
				return NULL;
			if (igrab(&oi->vfs_inode))
				return &oi->vfs_inode;
		}
		/* It is being evicted, and a page may still be on its way */
		fsleep(100);
	}
}

/* The gate is closed, so no page can be read in or dirtied */
int ovl_cache_drain(struct ovl_switch *sw)
{
	struct inode *inode;
	int err = 0;

	while (!err && (inode = ovl_next_cached(sw))) {
		err = filemap_write_and_wait(inode->i_mapping) ?:
		      invalidate_inode_pages2(inode->i_mapping);
		if (!err)
			ovl_cache_close(inode);
		iput(inode);
	}
	return err;
}

/* Copies the file up.  Unless this fails, call ovl_change_end() afterwards. */
int ovl_change_begin(struct dentry *dentry, loff_t start, loff_t end)
{
	struct inode *inode = d_inode(dentry);
	struct ovl_inode *oi = OVL_I(inode);
	int err = ovl_copy_up_with_data(dentry);

	if (!err && READ_ONCE(oi->cache_file))
		err = ovl_cache_open(inode, false);
	if (err)
		return err;

	/* A stream of writes must not starve the mappings */
	wait_var_event_timeout(&oi->dirtying, !atomic_read(&oi->dirtying),
			       OVL_FAULT_PATIENCE);
	filemap_invalidate_lock(inode->i_mapping);
	atomic_inc(&oi->changing);
	filemap_invalidate_unlock(inode->i_mapping);

	err = filemap_write_and_wait_range(inode->i_mapping, start, end);
	if (err)
		ovl_change_end(inode, 0, -1);
	return err;
}

/* Comes before a larger size is shown: the last page has zeros for what is new */
void ovl_cache_grow(struct inode *inode)
{
	loff_t size = i_size_read(inode);

	/* As in ovl_change_end() */
	smp_mb();
	if (inode->i_mapping->nrpages &&
	    size < i_size_read(ovl_inode_real(inode)))
		invalidate_inode_pages2_range(inode->i_mapping,
					      size >> PAGE_SHIFT,
					      size >> PAGE_SHIFT);
}

void ovl_change_end(struct inode *inode, loff_t start, loff_t end)
{
	/* A folio is added before it is read: it is seen here, or is new */
	smp_mb();
	if (start <= end && inode->i_mapping->nrpages)
		invalidate_inode_pages2_range(inode->i_mapping,
					      start >> PAGE_SHIFT,
					      end >> PAGE_SHIFT);
	if (atomic_dec_and_test(&OVL_I(inode)->changing))
		wake_up_var(&OVL_I(inode)->changing);
}

/*
 * The fault may come from a write to the real file, which holds the lock that
 * XFS takes to read.  So its page cache is used, if it has one to use.
 */
static ssize_t ovl_read_real(struct file *real, struct folio *folio)
{
	struct address_space *mapping = real->f_mapping;
	loff_t pos = folio_pos(folio);
	struct folio *source;
	struct iov_iter iter;
	struct bio_vec bvec;
	ssize_t len;

	if (!mapping->a_ops->read_folio || mapping->a_ops == &ovl_switch_aops) {
		bvec_set_folio(&bvec, folio, PAGE_SIZE, 0);
		iov_iter_bvec(&iter, ITER_DEST, &bvec, 1, PAGE_SIZE);
		return vfs_iter_read(real, &iter, &pos, 0);
	}

	filemap_invalidate_lock_shared(mapping);
	len = clamp_t(loff_t, i_size_read(mapping->host) - pos, 0, PAGE_SIZE);
	source = len ? read_mapping_folio(mapping, folio->index, real) : NULL;
	if (!IS_ERR_OR_NULL(source)) {
		memcpy_page(&folio->page, 0,
			    folio_file_page(source, folio->index), 0, len);
		folio_put(source);
	}
	filemap_invalidate_unlock_shared(mapping);

	return IS_ERR(source) ? PTR_ERR(source) : len;
}

static int ovl_read_folio(struct file *file, struct folio *folio)
{
	struct file *real = ovl_get_cache_file(folio->mapping->host);
	const struct cred *old_cred;
	ssize_t len = -EIO;

	if (real) {
		old_cred = override_creds(real->f_cred);
		len = ovl_read_real(real, folio);
		revert_creds(old_cred);
		fput(real);
	}
	if (len >= 0)
		folio_zero_segment(folio, len, PAGE_SIZE);
	flush_dcache_folio(folio);
	folio_end_read(folio, len >= 0);

	return len < 0 ? len : 0;
}

struct ovl_writeback {
	struct file *real;
	struct folio *folio;
	size_t len;
};

static int ovl_write_real(void *arg)
{
	struct ovl_writeback *wb = arg;
	const struct cred *old_cred = override_creds(wb->real->f_cred);
	unsigned int nofs = memalloc_nofs_save();
	loff_t pos = folio_pos(wb->folio);
	struct iov_iter iter;
	struct bio_vec bvec;
	ssize_t ret;

	bvec_set_folio(&bvec, wb->folio, wb->len, 0);
	iov_iter_bvec(&iter, ITER_SOURCE, &bvec, 1, wb->len);
	ret = vfs_iter_write(wb->real, &iter, &pos, 0);
	memalloc_nofs_restore(nofs);
	revert_creds(old_cred);

	return ret < 0 ? ret : ret < wb->len ? -ENOSPC : 0;
}

/* The task that happens to write back may be dying, or have a limit on sizes */
static int ovl_write_for_anyone(struct ovl_writeback *wb)
{
	if (rlimit(RLIMIT_FSIZE) == RLIM_INFINITY) {
		int err = ovl_write_real(wb);

		if (!err || !fatal_signal_pending(current))
			return err;
	}
	return ovl_call_in_worker(ovl_write_real, wb);
}

/* Runs outside the gate: a switch waits until no page is dirty */
static int ovl_write_folio(struct folio *folio, struct writeback_control *wbc,
			   void *data)
{
	struct address_space *mapping = folio->mapping;
	loff_t left = i_size_read(mapping->host) - folio_pos(folio);
	struct ovl_writeback wb = {
		.real = ovl_get_cache_file(mapping->host),
		.folio = folio,
		.len = clamp_t(loff_t, left, 0, PAGE_SIZE),
	};
	int err = -EIO;

	/* A writer of the real file may be faulting on this folio */
	folio_start_writeback(folio);
	folio_unlock(folio);
	if (wb.real) {
		err = ovl_write_for_anyone(&wb);
		fput(wb.real);
	}
	/* No space was reserved at the store, so the page waits for some */
	if (err == -ENOSPC || err == -EDQUOT || err == -ENOMEM) {
		folio_redirty_for_writepage(wbc, folio);
		/* For syncfs(), which takes no result from here */
		errseq_set(&mapping->host->i_sb->s_wb_err, err);
	} else {
		mapping_set_error(mapping, err);
	}
	folio_end_writeback(folio);

	return err;
}

static int ovl_writepages(struct address_space *mapping,
			  struct writeback_control *wbc)
{
	return write_cache_pages(mapping, wbc, ovl_write_folio, NULL);
}

const struct address_space_operations ovl_switch_aops = {
	.read_folio	= ovl_read_folio,
	.writepages	= ovl_writepages,
	.dirty_folio	= filemap_dirty_folio,
	.migrate_folio	= filemap_migrate_folio,
	.direct_IO	= noop_direct_IO,
};
