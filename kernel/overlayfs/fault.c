// SPDX-License-Identifier: GPL-2.0-only
/*
 * mmap() and page faults in a switchable overlay.  Both hold mmap_lock, so they
 * never wait at the gate, and leave lookups and copy-up to a worker.
 */

#include <linux/backing-file.h>
#include <linux/file.h>
#include <linux/fs.h>
#include <linux/mm.h>
#include <linux/pagemap.h>
#include <linux/sched/signal.h>
#include <linux/xattr.h>
#include "overlayfs.h"

#define OVL_MMAP_TIMEOUT	(60 * HZ)

struct ovl_call {
	struct work_struct work;
	int (*function)(void *arg);
	void *arg;
	int result;
};

static void ovl_run_call(struct work_struct *work)
{
	struct ovl_call *call = container_of(work, struct ovl_call, work);

	call->result = call->function(call->arg);
}

/* Not in ovl_switch_wq, which a closed gate can fill with errands */
int ovl_call_in_worker(int (*function)(void *), void *arg)
{
	struct ovl_call call = { .function = function, .arg = arg };

	INIT_WORK_ONSTACK(&call.work, ovl_run_call);
	queue_work(system_unbound_wq, &call.work);
	flush_work(&call.work);
	destroy_work_on_stack(&call.work);
	return call.result;
}

enum ovl_need { OVL_NEED_REALFILE, OVL_NEED_READ, OVL_NEED_WRITE };

/* Work that a holder of mmap_lock cannot do, since it locks directories */
struct ovl_errand {
	struct work_struct work;
	struct file *file;
	enum ovl_need need;
	int err;
	/* The first to set this leaves the freeing to the other */
	int parted;
	struct completion done;
};

static int ovl_prepare(struct file *file, enum ovl_need need)
{
	OVL_PASS(pass);
	struct file *real;
	int err = ovl_enter(&pass, file_dentry(file));

	if (!err && need == OVL_NEED_WRITE)
		err = ovl_copy_up_with_data(file_dentry(file));
	if (err)
		return err;
	if (need != OVL_NEED_REALFILE)
		return ovl_cache_open(file_inode(file), need == OVL_NEED_WRITE);

	real = ovl_follow_realfile(file, true);
	if (IS_ERR(real))
		return PTR_ERR(real);
	fput(real);
	return filemap_write_and_wait(file->f_mapping);
}

static void ovl_free_errand(struct ovl_errand *errand)
{
	fput(errand->file);
	kfree(errand);
}

static void ovl_run_errand(struct work_struct *work)
{
	struct ovl_errand *errand = container_of(work, struct ovl_errand, work);

	errand->err = ovl_prepare(errand->file, errand->need);
	if (xchg(&errand->parted, true))
		ovl_free_errand(errand);
	else
		complete(&errand->done);
}

/* Returns 0 if it is worth trying again, which it also is after a timeout */
static int ovl_prepare_aside(struct file *file, enum ovl_need need)
{
	struct ovl_errand *errand = kzalloc(sizeof(*errand), GFP_KERNEL);
	int err;

	if (!errand)
		return -ENOMEM;

	errand->file = get_file(file);
	errand->need = need;
	init_completion(&errand->done);
	INIT_WORK(&errand->work, ovl_run_errand);
	queue_work(ovl_switch_wq, &errand->work);

	if (!wait_for_completion_timeout(&errand->done, OVL_FAULT_PATIENCE)) {
		if (!xchg(&errand->parted, true))
			return 0;
		wait_for_completion(&errand->done);
	}
	err = errand->err;
	ovl_free_errand(errand);
	return err;
}

/* Has the access fault again.  In the kernel, no signal would end that loop. */
static vm_fault_t ovl_fault_again(void)
{
	return fatal_signal_pending(current) ? VM_FAULT_SIGBUS : VM_FAULT_NOPAGE;
}

/* Returns 0 inside the gate */
static vm_fault_t ovl_fault_enter(struct ovl_pass *pass, struct file *file,
				  enum ovl_need need)
{
	struct ovl_inode *oi = OVL_I(file_inode(file));
	int err;

	if (ovl_try_enter(pass, file_inode(file)->i_sb)) {
		guard(spinlock)(&pass->sw->lock);
		if (oi->cache_file && (need != OVL_NEED_WRITE ||
				       oi->cache_file->f_mode & FMODE_WRITE))
			return 0;
	}
	ovl_leave(pass);

	err = ovl_prepare_aside(file, need);
	return err ? vmf_error(err) : ovl_fault_again();
}

static vm_fault_t ovl_fault(struct vm_fault *vmf)
{
	OVL_PASS(pass);

	return ovl_fault_enter(&pass, vmf->vma->vm_file, OVL_NEED_READ) ?:
	       filemap_fault(vmf);
}

static vm_fault_t ovl_page_mkwrite(struct vm_fault *vmf)
{
	OVL_PASS(pass);
	struct address_space *mapping = vmf->vma->vm_file->f_mapping;
	struct ovl_inode *oi = OVL_I(mapping->host);
	struct folio *folio = page_folio(vmf->page);
	vm_fault_t ret;

	ret = ovl_fault_enter(&pass, vmf->vma->vm_file, OVL_NEED_WRITE);
	if (ret)
		return ret;

	atomic_inc(&oi->dirtying);
	wait_var_event_timeout(&oi->changing, !atomic_read(&oi->changing),
			       OVL_FAULT_PATIENCE);
	filemap_invalidate_lock_shared(mapping);
	folio_lock(folio);
	if (folio->mapping == mapping && !atomic_read(&oi->changing)) {
		folio_mark_dirty(folio);
		ret = VM_FAULT_LOCKED;
	} else {
		folio_unlock(folio);
		ret = ovl_fault_again();
	}
	filemap_invalidate_unlock_shared(mapping);
	if (atomic_dec_and_test(&oi->dirtying))
		wake_up_var(&oi->dirtying);

	return ret;
}

static const struct vm_operations_struct ovl_shared_vm_ops = {
	.fault		= ovl_fault,
	.page_mkwrite	= ovl_page_mkwrite,
};

/* Returns 1 if the descriptor has yet to follow a switch or a copy-up */
static int ovl_mmap_private(struct file *file, struct vm_area_struct *vma)
{
	OVL_PASS(pass);
	struct backing_file_ctx ctx = { .user_file = file };
	struct file *real;
	int err;

	if (!ovl_try_enter(&pass, file_inode(file)->i_sb) ||
	    !ovl_inode_is_current(file_inode(file)))
		return 1;

	real = ovl_follow_realfile(file, false);
	if (!real)
		return 1;

	ctx.cred = ovl_creds(file_inode(file)->i_sb);
	err = backing_file_mmap(real, vma, &ctx);
	fput(real);
	return err;
}

int ovl_switch_mmap(struct file *file, struct vm_area_struct *vma)
{
	unsigned long deadline = jiffies + OVL_MMAP_TIMEOUT;
	int err = 0;

	if (vma->vm_flags & VM_MAYSHARE) {
		vma->vm_ops = &ovl_shared_vm_ops;
		return 0;
	}

	if (mapping_tagged(file->f_mapping, PAGECACHE_TAG_DIRTY))
		err = ovl_prepare_aside(file, OVL_NEED_REALFILE);
	while (!err && (err = ovl_mmap_private(file, vma)) > 0) {
		if (fatal_signal_pending(current) || time_after(jiffies, deadline))
			return -EAGAIN;
		err = ovl_prepare_aside(file, OVL_NEED_REALFILE);
	}
	return err;
}
