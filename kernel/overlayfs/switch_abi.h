/* SPDX-License-Identifier: GPL-2.0-only WITH Linux-syscall-note */
/*
 * The ioctls of an overlay that was mounted with the option "switchable".
 * Both take a descriptor of the overlay's root directory.
 */
#ifndef _OVL_SWITCH_ABI_H
#define _OVL_SWITCH_ABI_H

#include <linux/ioctl.h>
#include <linux/types.h>

/**
 * struct ovl_switch_args - a whole stack of layers
 * @flags:	must be zero
 * @nr_lower:	the number of lower directories, from 1 to 500
 * @upper_fd:	the upper directory
 * @work_fd:	the work directory
 * @lower_fds:	the address of an array of __s32, the topmost layer first
 */
struct ovl_switch_args {
	__u32 flags;
	__u32 nr_lower;
	__s32 upper_fd;
	__s32 work_fd;
	__aligned_u64 lower_fds;
};

/* How many switches there have been */
#define OVL_IOC_GENERATION	_IOR('O', 0x80, __u64)
#define OVL_IOC_SWITCH		_IOW('O', 0x81, struct ovl_switch_args)

#endif
