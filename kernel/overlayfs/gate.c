// SPDX-License-Identifier: GPL-2.0-only
/*
 * The gate that operations pass through, and that a switch closes.
 */

#include <linux/fs.h>
#include <linux/xattr.h>
#include "overlayfs.h"

#define OVL_FIRST_PATIENCE	msecs_to_jiffies(8)
#define OVL_GATE_TIMEOUT	(10 * HZ)

/* Operations nest, and a page fault can come in the midst of any */
static bool ovl_is_inside(struct ovl_switch *sw)
{
	struct ovl_pass *pass;

	list_for_each_entry(pass, &sw->passes, list) {
		if (pass->task == current)
			return true;
	}
	return false;
}

bool ovl_try_enter(struct ovl_pass *pass, struct super_block *sb)
{
	struct ovl_switch *sw = ovl_switch_of(sb);

	guard(spinlock)(&sw->lock);
	if (sw->closed && !ovl_is_inside(sw))
		return false;

	pass->sw = sw;
	pass->task = current;
	list_add(&pass->list, &sw->passes);
	return true;
}

/* Does nothing on an overlay that is not switchable */
int ovl_enter_sb(struct ovl_pass *pass, struct super_block *sb)
{
	if (!ovl_switchable(sb))
		return 0;

	if (wait_event_killable(ovl_switch_of(sb)->gate_wait,
				ovl_try_enter(pass, sb)))
		return -EINTR;
	return 0;
}

void ovl_leave(struct ovl_pass *pass)
{
	struct ovl_switch *sw = pass->sw;

	if (!sw)
		return;

	pass->sw = NULL;
	guard(spinlock)(&sw->lock);
	list_del(&pass->list);
	if (sw->closed && list_empty(&sw->passes))
		wake_up_all(&sw->gate_wait);
}

static bool ovl_shut_gate(struct ovl_switch *sw)
{
	guard(spinlock)(&sw->lock);
	sw->closed = true;
	return list_empty(&sw->passes);
}

void ovl_open_gate(struct ovl_switch *sw)
{
	scoped_guard(spinlock, &sw->lock)
		sw->closed = false;
	wake_up_all(&sw->gate_wait);
}

/*
 * The VFS calls some operations with i_rwsem or mmap_lock held, and others take
 * those locks themselves.  So a task inside may be waiting for one that the
 * gate keeps out.  The gate therefore opens again if it does not empty in time.
 */
int ovl_close_gate(struct ovl_switch *sw)
{
	unsigned long patience, spent = 0;
	long left;

	/* Short attempts get past such a knot, and long ones past slow calls */
	for (; spent < OVL_GATE_TIMEOUT; spent += patience) {
		patience = OVL_FIRST_PATIENCE + spent / 4;
		left = wait_event_killable_timeout(sw->gate_wait,
						   ovl_shut_gate(sw), patience);
		if (left > 0)
			return 0;

		ovl_open_gate(sw);
		if (left < 0)
			return -EINTR;
		schedule_timeout_killable(1);
	}
	return -EBUSY;
}
